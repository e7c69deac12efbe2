//! Where the hook gets its client from.

use std::path::PathBuf;

use anyhow::{Result, bail};
use async_trait::async_trait;
use kube::Client;
use tokio::sync::Mutex;

/// It is asked for each step, since the way to the API can change during a run.
#[async_trait]
pub trait ApiSource: Send + Sync {
    async fn client(&self) -> Result<Client>;

    /// Whether another hook may yet bring what it lacks.
    fn is_incomplete(&self) -> bool {
        false
    }
}

/// A client that follows its kubeconfig, which a hook may write or rewrite during a run.
pub struct KubeconfigFile {
    path: Option<PathBuf>,
    context: Option<String>,
    current: Mutex<Option<Connected>>,
}

struct Connected {
    contents: Vec<Option<Vec<u8>>>,
    client: Client,
}

impl KubeconfigFile {
    pub fn new(path: Option<PathBuf>, context: Option<String>) -> Self {
        Self { path, context, current: Mutex::default() }
    }

    fn files(&self) -> Vec<PathBuf> {
        match (&self.path, std::env::var_os("KUBECONFIG")) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) if !paths.is_empty() => std::env::split_paths(&paths).collect(),
            (None, _) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }
}

#[async_trait]
impl ApiSource for KubeconfigFile {
    /// Fails only on the configuration: no request is sent.
    async fn client(&self) -> Result<Client> {
        let mut current = self.current.lock().await;
        let contents: Vec<_> = self.files().iter().map(|path| std::fs::read(path).ok()).collect();
        if let Some(connected) = current.as_ref().filter(|connected| connected.contents == contents) {
            return Ok(connected.client.clone());
        }
        if let Some(path) = self.path.as_ref().filter(|_| self.is_incomplete()) {
            bail!("the kubeconfig {} does not exist", path.display());
        }
        let config = crate::kubernetes::config(self.path.as_deref(), self.context.as_deref()).await?;
        let client = crate::kubernetes::for_rolls(config)?;
        *current = Some(Connected { contents, client: client.clone() });
        Ok(client)
    }

    fn is_incomplete(&self) -> bool {
        self.path.as_ref().is_some_and(|path| !path.exists())
    }
}
