use serde::Serialize;

use super::{Code, Coded};

/// Why hullctl won't go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Refusal {
    /// Changes need an approval, and the run is unattended.
    #[error("there are changes, and no terminal to ask on. Nothing was changed. Pass --yes to approve them.")]
    NobodyToAsk,
    /// A destroy needs a confirmation, and the run is unattended.
    #[error(
        "destroy deletes the whole cluster, and there is no terminal to confirm that on. Nothing was deleted. Pass --yes \
         if you mean it."
    )]
    NobodyToConfirmDestroy,
    /// The changes are no longer those that an ID was made for.
    #[error(
        "the {} ID {given}. Nothing was changed. Review them with `hullctl check`{}.",
        if *.is_plan { "changes are not those of the plan" } else { "destructive changes are not those of the approval" },
        .current.as_ref().map(|id| format!("; their ID is now {id}")).unwrap_or_default()
    )]
    StaleApproval {
        /// The ID that was passed.
        given: String,
        /// Whether that is a plan's ID, and not an approval's.
        is_plan: bool,
        /// The ID of today's changes, if there are any.
        current: Option<String>,
    },
    /// A size that can only grow, such as a disk's, would become smaller.
    #[error("{attribute} can't shrink from {from} to {to}. Set its size back to at least {from}.")]
    Shrinks {
        /// The attribute that holds the size.
        attribute: String,
        /// The size as it is.
        from: String,
        /// The size that is asked for.
        to: String,
    },
    /// The file changes a value that is fixed for the cluster's life.
    #[error(
        "the cluster was built with the {key} `{recorded}`, which can't be changed to `{given}`. Set it back, or build a \
         new cluster under another prefix."
    )]
    Permanent {
        /// The value's key in the file.
        key: String,
        /// What the cluster was built with.
        recorded: String,
        /// What the file says now.
        given: String,
    },
    /// The cluster has `protect: true`, and can't be destroyed.
    #[error(
        "the cluster is protected. To destroy it, take `protect: true` out of the cluster file and run `hullctl \
         converge` first."
    )]
    Protected,
    /// The file drops a zone that still has a node.
    #[error(
        "the zone {zone} still holds {node}, so it can't leave `zones`. Keep it there, limit each group's own `zones` \
         to the others, converge to move the nodes, and then remove it."
    )]
    ZoneInUse {
        /// The zone that is dropped.
        zone: String,
        /// One of the nodes in it.
        node: String,
    },
    /// A master can't be taken out of service while others are not ready.
    #[error(
        "{node} is left alone while {} not ready: the control plane could lose its quorum. Repair or replace that \
         first: `hullctl converge --replace NODE`.",
        listed(.unready)
    )]
    MastersNotReady {
        /// The master that was to be changed.
        node: String,
        /// The masters that are not ready.
        unready: Vec<String>,
    },
    /// Taking a node out of service would exceed its group's `maxUnavailable`.
    #[error(
        "{node} is left alone while {} not ready, since the group's maxUnavailable is {limit}. Repair or replace that \
         first: `hullctl converge --replace NODE`.",
        listed(.unready)
    )]
    TooManyUnavailable {
        /// The node that was to be changed.
        node: String,
        /// The group's nodes that are not ready.
        unready: Vec<String>,
        /// The group's `maxUnavailable`.
        limit: usize,
    },
    /// The cloud shows none of the base's resources.
    #[error(
        "every cloud resource of the base has vanished, so the credentials are probably for another account or \
         region. Nothing was changed. Check them; if the resources really are gone, pass --assume-absent."
    )]
    BaseVanished,
    /// The account has a cluster with this prefix that the store doesn't hold.
    #[error(
        "the account already has a cluster `{prefix}`, with the uuid {uuid}, which the store {store} doesn't hold. Nothing \
         was changed. To work on that cluster, point `state.store` or --state at its store, or `hullctl state push` its \
         states. To build a second one, give it another prefix. If it is abandoned, delete what carries that uuid."
    )]
    ClusterExists {
        /// The prefix that both have.
        prefix: String,
        /// The other cluster's uuid.
        uuid: String,
        /// The URL of this run's store.
        store: String,
    },
    /// The file asks for an older version of Kubernetes.
    #[error(
        "Kubernetes can't go back from {from} to {to}. Nothing was changed. Set `kubernetes.version` to {from} or later."
    )]
    Downgrade {
        /// The cluster's version.
        from: String,
        /// The file's version.
        to: String,
    },
    /// The file asks for an upgrade by more than one minor version.
    #[error(
        "Kubernetes can't go from {from} to {to}, which skips a minor version. Nothing was changed. Converge to a \
         release of 1.{next} first."
    )]
    SkippedVersion {
        /// The cluster's version.
        from: String,
        /// The file's version.
        to: String,
        /// The minor version that must come first.
        next: u32,
    },
    /// etcd has no quorum, or would have none without a master.
    #[error(
        "etcd has no quorum that {node} could do without or join, and hullctl never starts an empty cluster over an old \
         one. If masters are only off or out of reach, bring them back and run the command again. If most of them are \
         lost, run `hullctl etcd restore FILE`."
    )]
    NoQuorum {
        /// The master that was to join or leave.
        node: String,
    },
    /// The file adds or removes `kubernetes.version` after the bootstrap.
    #[error(
        "the cluster was built {} `kubernetes.version`, so that key can't be {}. Set the file back, or build a new \
         cluster under another prefix.",
        if *.is_installed { "with" } else { "without" },
        if *.is_installed { "removed" } else { "added" }
    )]
    InstallChanged {
        /// Whether the cluster was built with that key.
        is_installed: bool,
    },
    /// The address at which nodes reach the Kubernetes API would change.
    #[error(
        "this would add, remove or change the base's output `{output}`, at which every node reaches the API. Nothing \
         was changed. Set the file back; note that a load balancer is replaced when a zone is removed or its scheme changes."
    )]
    ApiAddressChanged {
        /// The base's output that holds it.
        output: String,
    },
    /// There would be several masters, and no address that they share.
    #[error(
        "several masters need one address for their API, and the base has no output `api_address`. Nothing was \
         changed. Keep to one master; or, for a new cluster, give it a load balancer (`settings.apiLoadBalancer`)."
    )]
    NoApiAddress,
    /// Replacing the only master would lose the cluster.
    #[error(
        "{node} is the only master, and with its machine it would lose {lost}. Nothing was changed. A lone master can be \
         replaced only if it keeps a data volume and its address, or while it is ready behind an `api_address`."
    )]
    LoneMasterWouldBeLost {
        /// The master.
        node: String,
        /// What would go with its machine, in words.
        lost: String,
    },
    /// A shared store would hold Kubernetes' keys in plain text.
    #[error(
        "the store {store} would hold the keys to the whole Kubernetes cluster in plain text. Set \
         `state.encryption.recipients`; or, if only the cluster's administrators can read it, `state.encryption: none`."
    )]
    UnencryptedKeys {
        /// The store's URL.
        store: String,
    },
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
