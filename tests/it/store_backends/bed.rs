//! An empty store of each kind, and what its tests share.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use hullctl::store::{Attempt, FolderStore, Holder, KubernetesStore, Lock, S3Store, Store};
use tempfile::TempDir;

use crate::support::proxy::Proxy;
use crate::support::stores::{create_bucket, create_namespace, proxied_kubeconfig};
use crate::support::testbed::Moto;

/// A lease that no test outlives.
pub const LONG: Duration = Duration::from_secs(600);
pub const KEY: &str = "demo/units/demo-worker-0/state.tfstate";
pub const SESSION_TOKEN: &str = "canary-session-token";

pub struct Bed {
    /// The folder, bucket or namespace.
    pub name: String,
    pub dir: TempDir,
    kind: Kind,
}

enum Kind {
    Folder,
    S3(Proxy, #[expect(dead_code, reason = "keeps the server running")] Arc<Moto>),
    Kubernetes(Proxy, Box<kube::Config>),
}

impl Bed {
    pub fn folder() -> Self {
        let dir = TempDir::new().unwrap();
        Self { name: dir.path().join("new/store").display().to_string(), dir, kind: Kind::Folder }
    }

    pub fn s3() -> Self {
        // Tests that overlap share a server, since starting one costs more than most of them.
        static RUNNING: Mutex<Weak<Moto>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        let moto = running.upgrade().unwrap_or_else(|| Arc::new(Moto::start()));
        *running = Arc::downgrade(&moto);
        Self {
            name: create_bucket(&moto),
            dir: TempDir::new().unwrap(),
            kind: Kind::S3(Proxy::to(moto.endpoint()), moto),
        }
    }

    pub async fn kubernetes() -> Self {
        let dir = TempDir::new().unwrap();
        let (proxy, kubeconfig) = proxied_kubeconfig(dir.path());
        let config = hullctl::kubernetes::config(Some(&kubeconfig), None).await.unwrap();
        Self { name: create_namespace(), dir, kind: Kind::Kubernetes(proxy, Box::new(config)) }
    }

    pub fn open(&self) -> Arc<dyn Store> {
        self.open_with(&self.name, LONG)
    }

    pub fn open_with(&self, name: &str, ttl: Duration) -> Arc<dyn Store> {
        match &self.kind {
            Kind::Folder => Arc::new(FolderStore::new(name)),
            Kind::S3(proxy, _) => Arc::new(S3Store::new(name, "env=test/a b", &aws(proxy.addr()), ttl).unwrap()),
            Kind::Kubernetes(_, config) => {
                Arc::new(KubernetesStore::new((**config).clone().try_into().unwrap(), name, ttl))
            }
        }
    }

    pub fn proxy(&self) -> &Proxy {
        match &self.kind {
            Kind::S3(proxy, _) | Kind::Kubernetes(proxy, _) => proxy,
            Kind::Folder => panic!("a folder has no proxy"),
        }
    }
}

pub fn aws(server: std::net::SocketAddr) -> SdkConfig {
    let credentials = Credentials::new("test", "test", Some(SESSION_TOKEN.into()), None, "test");
    SdkConfig::builder()
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .region(Region::new("us-east-1"))
        .endpoint_url(format!("http://{server}"))
        .build()
}

pub async fn try_lock(store: &Arc<dyn Store>, holder: &Holder) -> Result<Lock, Holder> {
    match store.clone().try_lock("demo", holder).await.unwrap() {
        Attempt::Acquired(lock) => Ok(lock),
        Attempt::Held(other) => Err(other),
    }
}

pub async fn lock(store: &Arc<dyn Store>) -> (Lock, Holder) {
    let holder = Holder::this_process("converge");
    (try_lock(store, &holder).await.unwrap(), holder)
}

pub async fn content(store: &Arc<dyn Store>, key: &str) -> Vec<u8> {
    store.get(key).await.unwrap().unwrap().bytes
}

pub fn complaint<T>(outcome: anyhow::Result<T>) -> String {
    format!("{:#}", outcome.err().expect("an error"))
}

pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub async fn until(condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("the condition never held");
}

/// The store that this process is to work on, if it was started by [`second_process`].
pub fn store_of_second_process() -> Option<String> {
    std::env::var("SECOND_PROCESS_STORE").ok()
}

/// Runs one test of `program` again, in an empty environment, to play another run's part.
pub fn second_process(program: &Path, test: &str, store: &str) -> Command {
    let mut command = Command::new(program);
    command.args([&format!("store_backends::{test}"), "--exact", "--include-ignored", "--nocapture"]);
    command.env_clear().env("SECOND_PROCESS_STORE", store).env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

pub fn this_program() -> std::path::PathBuf {
    std::env::current_exe().unwrap()
}

pub fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}
