//! Empty buckets and namespaces, for tests of the shared stores.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::proxy::Proxy;
use super::testbed::{Moto, kubeconfig};

/// Returns the new bucket's name.
pub fn create_bucket(moto: &Moto) -> String {
    let name = unique_name();
    put_object(moto, &name, "");
    name
}

/// `path` is `BUCKET/KEY`, or the name of a bucket to create.
pub fn put_object(moto: &Moto, path: &str, content: &str) {
    let mut put = Command::new("curl");
    put.args(["-fsS", "--noproxy", "*", "-X", "PUT", "-H", "Content-Type: text/plain", "--data-binary", content]);
    run(put.arg(format!("{}/{path}", moto.endpoint())));
}

/// Returns the new namespace's name.
pub fn create_namespace() -> String {
    let name = unique_name();
    kubectl(&["create", "namespace", &name]);
    name
}

/// Runs kubectl as the administrator of the shared API server, and returns its output.
pub fn kubectl(args: &[&str]) -> String {
    let cache = kubeconfig().with_file_name("kubectl-cache");
    run(Command::new("kubectl").arg("--kubeconfig").arg(kubeconfig()).arg("--cache-dir").arg(cache).args(args))
}

/// The URL of the shared API server.
pub fn api_server() -> String {
    let text = std::fs::read_to_string(kubeconfig()).unwrap();
    text.split('"').find(|word| word.starts_with("https://")).unwrap().to_owned()
}

/// A proxy before the shared API server, and a kubeconfig in `dir` that goes through it.
pub fn proxied_kubeconfig(dir: &Path) -> (Proxy, PathBuf) {
    let text = std::fs::read_to_string(kubeconfig()).unwrap();
    let server = &api_server();
    let (proxy, path) = (Proxy::to(server), dir.join("kubeconfig"));
    std::fs::write(&path, text.replace(server, &format!("https://{}", proxy.addr()))).unwrap();
    (proxy, path)
}

pub fn unique_name() -> String {
    format!("store-{}", uuid::Uuid::new_v4().simple())
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
