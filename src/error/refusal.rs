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
}

fn listed(names: &[String]) -> String {
    format!("{} {}", names.join(", "), if names.len() == 1 { "is" } else { "are" })
}

impl From<Refusal> for Coded {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NobodyToAsk | Refusal::NobodyToConfirmDestroy | Refusal::StaleApproval { .. } => {
                Code::ApprovalRequired
            }
            Refusal::MastersNotReady { .. } | Refusal::TooManyUnavailable { .. } => Code::NotReady,
            _ => Code::Refused,
        };
        Self { code, message: refusal.to_string(), log: None, refusal: Some(Box::new(refusal)) }
    }
}
