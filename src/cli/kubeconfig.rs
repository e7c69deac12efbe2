use std::time::Duration;

use anyhow::Result;

use super::global::{App, Format};
use super::ui::{print_bytes, print_json};
use crate::config::duration;
use crate::error::fail;
use crate::kubeadm::Access;

/// Print an administrator's kubeconfig with a short-lived certificate
#[derive(clap::Args)]
#[command(after_help = "\
It names the API's own address. Where that is private, use `hullctl kubectl`.

Examples:
  (umask 077 && hullctl kubeconfig > admin.conf)
  hullctl kubeconfig --ttl 30m")]
pub struct Args {
    /// How long the certificate lasts. It can't be revoked
    #[arg(long, default_value = "12h", value_name = "DURATION", value_parser = duration)]
    ttl: Duration,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        if self.ttl.is_zero() {
            fail!(InvalidInput, "--ttl must be more than zero, such as 30m or 12h");
        }
        let session = app.reading_session().await?;
        let kubeconfig = Access::open(&session.ledger, &session.driver.folders)?.kubeconfig(self.ttl)?;
        match app.global.output {
            Format::Json => print_json(&kubeconfig)?,
            _ => print_bytes(serde_yaml::to_string(&kubeconfig)?.as_bytes())?,
        }
        Ok(0)
    }
}
