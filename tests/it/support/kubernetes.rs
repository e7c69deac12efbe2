//! A Kubernetes of a test's own, for what would disturb the shared one.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::testbed::repository;

pub struct Kubernetes {
    dir: TempDir,
}

impl Kubernetes {
    /// An API server with no controllers.
    pub fn start() -> Self {
        Self::up(&[])
    }

    /// With controllers and the one real Node, `127.0.0.1`.
    pub fn start_with_pods() -> Self {
        Self::up(&["--pods"])
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("kubeconfig")
    }

    pub async fn client(&self) -> kube::Client {
        hullctl::kubernetes::connect(Some(&self.kubeconfig()), None).await.unwrap()
    }

    fn up(options: &[&str]) -> Self {
        let cluster = Self { dir: TempDir::new().unwrap() };
        assert!(script("up", cluster.dir(), options), "Kubernetes did not start");
        cluster
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        script("down", self.dir(), &[]);
    }
}

/// Builds an image from `files`, the first being its entrypoint, on the node of the cluster in `dir`.
pub fn load_image(dir: &Path, name: &str, files: &[&str]) {
    assert!(script("image", dir, &[&[name], files].concat()), "the image {name} was not built");
}

/// Asks until `condition` holds, and fails only after far longer than a loaded machine needs.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let holds = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(180), holds).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

fn script(verb: &str, dir: &Path, arguments: &[&str]) -> bool {
    let mut command = Command::new(repository().join("scripts/testbeds/kubernetes-cluster"));
    command.arg(verb).arg(dir).args(arguments).stdout(Stdio::null()).status().is_ok_and(|status| status.success())
}
