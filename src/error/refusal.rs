use serde::Serialize;

use super::{Code, Coded};

/// Why hullctl won't go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Refusal {
    #[error("there are changes, and no terminal to ask on. Nothing was changed. Pass --yes to approve them.")]
    NobodyToAsk,
    #[error(
        "destroy deletes the whole cluster, and there is no terminal to confirm that on. Nothing was deleted. Pass --yes \
         if you mean it."
    )]
    NobodyToConfirmDestroy,
    #[error(
        "the {} ID {given}. Nothing was changed. Review them with `hullctl check`{}.",
        if *.is_plan { "changes are not those of the plan" } else { "destructive changes are not those of the approval" },
        .current.as_ref().map(|id| format!("; their ID is now {id}")).unwrap_or_default()
    )]
    StaleApproval { given: String, is_plan: bool, current: Option<String> },
    #[error("{attribute} can't shrink from {from} to {to}. Set its size back to at least {from}.")]
    Shrinks { attribute: String, from: String, to: String },
    #[error(
        "the cluster was built with the {key} `{recorded}`, which can't be changed to `{given}`. Set it back, or build a \
         new cluster under another prefix."
    )]
    Permanent { key: String, recorded: String, given: String },
    #[error(
        "the cluster is protected. To destroy it, take `protect: true` out of the cluster file and run `hullctl \
         converge` first."
    )]
    Protected,
    #[error(
        "the zone {zone} still holds {node}, so it can't leave `zones`. Keep it there, limit each group's own `zones` \
         to the others, converge to move the nodes, and then remove it."
    )]
    ZoneInUse { zone: String, node: String },
    #[error(
        "{node} is left alone while {} not ready: the control plane could lose its quorum. Repair or replace that \
         first: `hullctl converge --replace NODE`.",
        listed(.unready)
    )]
    MastersNotReady { node: String, unready: Vec<String> },
    #[error(
        "{node} is left alone while {} not ready, since the group's maxUnavailable is {limit}. Repair or replace that \
         first: `hullctl converge --replace NODE`.",
        listed(.unready)
    )]
    TooManyUnavailable { node: String, unready: Vec<String>, limit: usize },
    #[error(
        "every cloud resource of the base has vanished, so the credentials are probably for another account or \
         region. Nothing was changed. Check them; if the resources really are gone, pass --assume-absent."
    )]
    BaseVanished,
    #[error(
        "the account already has a cluster `{prefix}`, with the uuid {uuid}, which the store {store} doesn't hold. Nothing \
         was changed. To work on that cluster, point `state.store` or --state at its store, or `hullctl state push` its \
         states. To build a second one, give it another prefix. If it is abandoned, delete what carries that uuid."
    )]
    ClusterExists { prefix: String, uuid: String, store: String },
    #[error(
        "Kubernetes can't go back from {from} to {to}. Nothing was changed. Set `kubernetes.version` to {from} or later."
    )]
    Downgrade { from: String, to: String },
    #[error(
        "Kubernetes can't go from {from} to {to}, which skips a minor version. Nothing was changed. Converge to a \
         release of 1.{next} first."
    )]
    SkippedVersion { from: String, to: String, next: u32 },
    #[error(
        "etcd has no quorum that {node} could do without or join, and hullctl never starts an empty cluster over an old \
         one. If masters are only off or out of reach, bring them back and run the command again. If most of them are \
         lost, run `hullctl etcd restore FILE`."
    )]
    NoQuorum { node: String },
    #[error(
        "the cluster was built {} `kubernetes.version`, so that key can't be {}. Set the file back, or build a new \
         cluster under another prefix.",
        if *.is_installed { "with" } else { "without" },
        if *.is_installed { "removed" } else { "added" }
    )]
    InstallChanged { is_installed: bool },
    #[error(
        "this would add, remove or change the base's output `{output}`, at which every node reaches the API. Nothing \
         was changed. Set the file back; note that a load balancer is replaced when a zone is removed or its scheme changes."
    )]
    ApiAddressChanged { output: String },
    #[error(
        "several masters need one address for their API, and the base has no output `api_address`. Nothing was \
         changed. Keep to one master; or, for a new cluster, give it a load balancer (`settings.apiLoadBalancer`)."
    )]
    NoApiAddress,
    #[error(
        "{node} is the only master, and with its machine it would lose {lost}. Nothing was changed. A lone master can be \
         replaced only if it keeps a data volume and its address, or while it is ready behind an `api_address`."
    )]
    LoneMasterWouldBeLost { node: String, lost: String },
    #[error(
        "the store {store} would hold the keys to the whole Kubernetes cluster in plain text. Set \
         `state.encryption.recipients`; or, if only the cluster's administrators can read it, `state.encryption: none`."
    )]
    UnencryptedKeys { store: String },
}

fn listed(names: &[String]) -> String {
    match names {
        [] => "its group's extra node is".to_owned(),
        [one] => format!("{one} is"),
        several => format!("{} are", several.join(", ")),
    }
}

impl From<Refusal> for Coded {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NobodyToAsk | Refusal::NobodyToConfirmDestroy | Refusal::StaleApproval { .. } => {
                Code::ApprovalRequired
            }
            Refusal::MastersNotReady { .. } | Refusal::TooManyUnavailable { .. } | Refusal::NoQuorum { .. } => {
                Code::NotReady
            }
            _ => Code::Refused,
        };
        Self { code, message: refusal.to_string(), log: None, refusal: Some(Box::new(refusal)) }
    }
}
