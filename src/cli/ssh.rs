use anyhow::{Context, Result};

use super::foreground;
use super::global::App;
use crate::config::{BASE, shell_word, suggestion};
use crate::error::{Code, OrCode, fail};
use crate::kubeadm::{Access, checked_address, login_command};
use crate::operation::nodes_in_order;
use crate::store::Ledger;

/// Open a shell or run a command on a node, through the bastion
#[derive(clap::Args)]
#[command(after_help = "\
It exits as the command does, and passes each word on as it is: for a pipe, use `sh -c`. Where hullctl has installed
Kubernetes, it logs in as `hullctl` with the cluster's key. Elsewhere it uses your own keys and SSH settings.

Examples:
  hullctl ssh demo-master-0
  hullctl ssh demo-worker-1 -- sudo journalctl -u kubelet")]
pub struct Args {
    /// A node's name
    node: String,
    /// The command, after `--`
    #[arg(last = true)]
    command: Vec<String>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let session = app.reading_session().await?;
        let (ledger, node) = (&session.ledger, &self.node);
        let record = ledger.living_cluster()?;
        let nodes: Vec<_> = nodes_in_order(ledger).into_iter().map(|(name, ..)| name).collect();
        if !nodes.contains(node) {
            fail!(InvalidInput, "there is no node `{node}`. {}", suggestion(node, &nodes));
        }
        let connection = match record.kubernetes {
            Some(_) => Some(Access::open(ledger, &session.driver.folders)?.connect(node).await?),
            None => None,
        };
        let mut command = connection.as_ref().map_or_else(|| own_login(ledger, node), |open| Ok(open.command()))?;
        command.args(self.command.iter().map(|word| shell_word(word)));
        foreground::run(command).await
    }
}

fn own_login(ledger: &Ledger, node: &str) -> Result<tokio::process::Command> {
    let output = |unit: &str, name| {
        ledger.unit(unit).text_output(name).map(|text| checked_address(unit, name, text)).transpose()
    };
    let (bastion, user) = (output(BASE, "bastion_address")?, output(BASE, "ssh_user")?);
    let (internal, public) = (output(node, "internal_ip")?, output(node, "ssh_address")?);
    let address = if bastion.is_some() { internal.or(public) } else { public.or(internal) };
    let address = address.with_context(|| format!("{node} has neither the output `ssh_address` nor `internal_ip`"));
    Ok(login_command(user.as_deref(), bastion.as_deref(), &address.or_code(Code::Refused)?))
}
