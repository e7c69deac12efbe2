//! Whether a release can be downloaded, asked before any machine is made or touched for it.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::select_ok;

use crate::config::KubernetesSpec;
use crate::error::fail;
use crate::schedule::KubernetesVersion;

/// Nothing tells the machines' architecture yet, so either will do.
pub async fn check_downloads(spec: &KubernetesSpec, version: KubernetesVersion) -> Result<()> {
    crate::system::install_tls_provider();
    let client = reqwest::Client::builder().timeout(Duration::from_secs(30)).build()?;
    let ask = |architecture: &str| {
        let request = client.get(format!("{}/v{version}/bin/linux/{architecture}/kubeadm.sha256", spec.downloads));
        async { request.send().await?.error_for_status() }.boxed()
    };
    match select_ok(["arm64", "amd64"].map(ask)).await {
        Ok(_) => Ok(()),
        Err(error) if error.status().is_some_and(|status| status.is_client_error()) => fail!(
            InvalidInput,
            "{} has no Kubernetes {version}. Nothing was changed. Correct `kubernetes.version` or `kubernetes.downloads`.",
            spec.downloads
        ),
        Err(error) => fail!(
            Network,
            "can't download Kubernetes {version} from {}: {}. Nothing was changed. Check `kubernetes.downloads`.",
            spec.downloads,
            anyhow::Error::from(error).root_cause()
        ),
    }
}
