//! Reaches a Kubernetes API server as kubectl would.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for [`config`]. Sends no request.
pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Client> {
    Client::try_from(config(kubeconfig, context).await?).context("can't set up the Kubernetes client")
}

/// Reads the given file, else `KUBECONFIG` or `~/.kube/config`, else the service account of this Pod.
///
/// A file that is broken or lacks the context is an error: falling back could reach another cluster.
pub async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config> {
    crate::system::install_tls_provider();
    let mut config = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => select(file, context).await?,
        Err(error) if kubeconfig.is_none() && context.is_none() && is_absent(&error) => {
            Config::incluster().map_err(|_| {
                anyhow!("found no kubeconfig, and this is not a Pod with a service account; set KUBECONFIG")
            })?
        }
        // The parser quotes the file, which holds credentials.
        Err(KubeconfigError::Parse(_)) => {
            let name = kubeconfig.map_or("in KUBECONFIG or ~/.kube/config".into(), Path::to_string_lossy);
            return Err(anyhow!("the kubeconfig {name} is malformed; `kubectl config view` shows where"));
        }
        Err(error) => return Err(anyhow!("{error}")),
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.drop_env.get_or_insert_default().extend(crate::encryption::KEY_VARIABLES.map(String::from));
    }
    Ok(config)
}

async fn select(file: Kubeconfig, context: Option<&str>) -> Result<Config> {
    let known = file.contexts.iter().map(|named| named.name.as_str()).collect::<Vec<_>>().join(", ");
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(|error| match error {
        KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context `{name}`; it has: {known}"),
        KubeconfigError::CurrentContextNotSet => anyhow!("the kubeconfig has no current context; name one of: {known}"),
        other => anyhow!("can't use the kubeconfig: {other}"),
    })
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

/// A client for a kubeconfig of hullctl's own, whose server is on loopback and so behind no proxy.
pub(crate) async fn tunnelled(kubeconfig: serde_json::Value) -> Result<Client> {
    crate::system::install_tls_provider();
    let mut config = select(serde_json::from_value(kubeconfig)?, None).await?;
    (config.proxy_url, config.connect_timeout) = (None, Some(CONNECT_TIMEOUT));
    for_rolls(config)
}

/// A client for a cluster whose machines are being changed.
pub(crate) fn for_rolls(mut config: Config) -> Result<Client> {
    // kube would repeat for minutes the 429 by which a budget refuses an eviction, and hide the reason.
    config.default_retry = false;
    // The machine that serves the API may be the one that was just stopped.
    config.read_timeout = Some(Duration::from_secs(30));
    Client::try_from(config).context("can't make a Kubernetes client")
}
