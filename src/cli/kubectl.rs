use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use super::foreground;
use super::global::App;
use crate::kubeadm::Access;

const CERTIFICATE_LIFE: Duration = Duration::from_hours(12);

/// Run kubectl on the cluster, through an SSH tunnel
#[derive(clap::Args)]
#[command(after_help = "\
It needs kubectl on PATH, and exits as that does. Give hullctl's own options before the word `kubectl`.

Examples:
  hullctl kubectl get nodes -o wide
  hullctl -f production.yaml kubectl apply -f app.yaml")]
pub struct Args {
    /// kubectl's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let session = app.reading_session().await?;
        let access = Access::open(&session.ledger, &session.driver.folders)?;
        let (kubeconfig, _tunnel) = match access.tunnelled_kubeconfig(CERTIFICATE_LIFE).await {
            Ok((kubeconfig, tunnel)) => (kubeconfig, Some(tunnel)),
            Err(error) => {
                tracing::warn!("Trying the API's own address, since there is no tunnel: {error:#}");
                (access.kubeconfig(CERTIFICATE_LIFE)?, None)
            }
        };
        let file = access.private_file(&kubeconfig.to_string())?;
        let mut command = Command::new("kubectl");
        crate::encryption::withhold_keys(&mut command);
        // Each tunnel has another port, and kubectl would keep a cache for each for ever.
        command.env("KUBECONFIG", file.path()).env("KUBECACHEDIR", file.path().with_extension("cache")).args(self.args);
        foreground::run(command).await
    }
}
