//! Images of this build of hullctl, on the node of the shared cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use super::kubernetes::load_image;
use super::testbed::required;

const MIRROR: &str = "/usr/share/terraform/plugins";

/// The name of an image that has what the Dockerfile's has: `hullctl` and `terraform` on PATH, the link `/terraformer`,
/// and a mirror with `plugins`, such as `hashicorp/null`. Each set of plugins costs seconds, once a process.
pub fn hullctl_image(plugins: &[&str]) -> String {
    image_with_engine("terraform", plugins)
}

pub fn image_with_engine(engine: &str, plugins: &[&str]) -> String {
    static LOADED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let name = format!("testbed.invalid/hullctl:{}-{}", std::process::id(), loaded.len());
    loaded.entry(format!("{engine} {plugins:?}")).or_insert_with(|| build(name, engine, plugins)).clone()
}

fn build(name: String, engine: &str, plugins: &[&str]) -> String {
    let settings = tempfile::tempdir().unwrap();
    std::fs::create_dir(settings.path().join("mirror")).unwrap();
    let only_the_mirror = format!("provider_installation {{\n  filesystem_mirror {{ path = \"{MIRROR}\" }}\n}}\n");
    std::fs::write(settings.path().join("rc"), only_the_mirror).unwrap();
    let (settings, tools) = (settings.path().display(), required("HULLCTL_TOOLS"));
    let mut files = vec![
        env!("CARGO_BIN_EXE_hullctl").to_owned(),
        engine.to_owned(),
        "/bin/hullctl@/terraformer".to_owned(),
        format!("{settings}/mirror={MIRROR}"),
        // The S3 client wants some roots, also for plain HTTP.
        format!("{}/ca.crt=/etc/ssl/certs/ca-certificates.crt", required("TESTBED_KUBERNETES")),
        // The home of a user whom the image doesn't know is `/`.
        format!("{settings}/rc=/.terraformrc"),
    ];
    let host = if engine == "tofu" { "registry.opentofu.org" } else { "registry.terraform.io" };
    let addresses = plugins.iter().map(|plugin| format!("{host}/{plugin}"));
    files.extend(addresses.map(|address| format!("{tools}/mirror/{address}={MIRROR}/{address}")));
    let files: Vec<_> = files.iter().map(String::as_str).collect();
    load_image(Path::new(&required("TESTBED_KUBERNETES")), &name, &files);
    name
}
