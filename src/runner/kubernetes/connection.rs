//! A client that follows its kubeconfig, which a hook may write or rewrite during a run.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;
use tokio::sync::Mutex;

use super::nodes::Nodes;

pub struct Connection {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    current: Mutex<Option<Connected>>,
}

struct Connected {
    contents: Vec<Option<Vec<u8>>>,
    nodes: Nodes,
}

impl Connection {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, current: Mutex::default() }
    }

    pub fn lacks_its_file(&self) -> bool {
        self.kubeconfig.as_ref().is_some_and(|path| !path.exists())
    }

    /// Fails only on the configuration: no request is sent.
    pub async fn nodes(&self) -> Result<Nodes> {
        let mut current = self.current.lock().await;
        let contents: Vec<_> = self.files().iter().map(|path| std::fs::read(path).ok()).collect();
        if let Some(connected) = current.as_ref().filter(|connected| connected.contents == contents) {
            return Ok(connected.nodes.clone());
        }
        let nodes = Nodes::new(self.connect().await?);
        *current = Some(Connected { contents, nodes: nodes.clone() });
        Ok(nodes)
    }

    async fn connect(&self) -> Result<Client> {
        if let Some(path) = self.kubeconfig.as_ref().filter(|_| self.lacks_its_file()) {
            bail!("the kubeconfig {} does not exist", path.display());
        }
        let mut config = crate::kubernetes::config(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        // kube would repeat for minutes the 429 by which a budget refuses an eviction, and hide the reason.
        config.default_retry = false;
        // The machine that serves the API may be the one that was just stopped.
        config.read_timeout = Some(Duration::from_secs(30));
        Client::try_from(config).context("can't make a Kubernetes client")
    }

    fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, std::env::var_os("KUBECONFIG")) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) if !paths.is_empty() => std::env::split_paths(&paths).collect(),
            (None, _) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }
}
