//! The rules for a cluster that hullctl installs: which versions may follow which, and what etcd's quorum allows.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Refusal;

/// The name under which changes to the cluster as a whole are shown. No node can have it.
pub const KUBERNETES: &str = "kubernetes";
/// The resource type of a Node: it is created when its machine joins, and updated to fit its template.
pub const KUBERNETES_NODE: &str = "kubernetes_node";
/// The resource type of a change for which a node is drained, and its kubelet restarted.
pub const KUBELET: &str = "kubelet";

/// A release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[doc(hidden)]
pub struct KubernetesVersion {
    pub minor: u32,
    pub patch: u32,
}

impl KubernetesVersion {
    pub const SUPPORTED_MINORS: RangeInclusive<u32> = 33..=34;
}

impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.trim().trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split_once('.'));
        let read =
            numbers.and_then(|(minor, patch)| Some(Self { minor: minor.parse().ok()?, patch: patch.parse().ok()? }));
        read.ok_or_else(|| format!("`{text}` is not a release of Kubernetes. Give all three numbers, such as 1.34.3."))
    }
}

impl TryFrom<String> for KubernetesVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<KubernetesVersion> for String {
    fn from(version: KubernetesVersion) -> Self {
        version.to_string()
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

/// Whether a cluster may go to `wanted`. All of its control plane has reached `current`, and a part may have `begun`.
#[doc(hidden)]
pub fn check_upgrade(
    current: KubernetesVersion,
    begun: Option<KubernetesVersion>,
    wanted: KubernetesVersion,
) -> Result<(), Refusal> {
    let newest = begun.unwrap_or(current);
    if wanted < newest {
        Err(Refusal::Downgrade { from: newest.to_string(), to: wanted.to_string() })
    } else if wanted.minor > current.minor + 1 {
        Err(Refusal::SkippedVersion { from: current.to_string(), to: wanted.to_string(), next: current.minor + 1 })
    } else {
        Ok(())
    }
}

/// One member of etcd.
#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct Member {
    pub id: String,
    /// Empty until it has started.
    pub name: String,
    /// The master that has its address, if any has.
    pub master: Option<String>,
    pub is_learner: bool,
    /// Its master has said so. A member that can't be asked counts as down for the others' sake, and never as dead.
    pub is_healthy: bool,
}

fn has_majority<'a>(voters: impl Iterator<Item = &'a Member> + Clone, is_up: impl Fn(&Member) -> bool) -> bool {
    2 * voters.clone().filter(|member| is_up(member)).count() > voters.count()
}

fn voters(members: &[Member]) -> impl Iterator<Item = &Member> + Clone {
    members.iter().filter(|member| !member.is_learner)
}

/// Whether etcd keeps its quorum while this member is away, and still counts.
#[doc(hidden)]
pub fn may_pause(members: &[Member], id: &str) -> bool {
    has_majority(voters(members), |member| member.is_healthy && member.id != id)
}

/// Whether etcd has a quorum to remove this member, and has one without it.
#[doc(hidden)]
pub fn may_remove(members: &[Member], id: &str) -> bool {
    let is_up = |member: &Member| member.is_healthy;
    has_majority(voters(members), is_up) && has_majority(voters(members).filter(|member| member.id != id), is_up)
}

/// What a master of a founded cluster knows of itself.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct MasterFacts {
    /// kubeadm has finished on this very machine.
    pub has_joined: bool,
    pub has_etcd_data: bool,
    /// The cluster has no other master.
    pub is_alone: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub enum MasterStep {
    /// It is a member in good standing.
    Stay,
    /// It was one, and etcd has no quorum to say whether it still is.
    AwaitQuorum,
    /// Start its control plane on the data that it has.
    Resume,
    /// Remove these members, and join with no data.
    Join { stale: Vec<String> },
    /// Only the other masters, or a backup, can bring etcd back.
    NoQuorum,
}

/// How `master` becomes a part of a founded cluster. `members` is `None` without a quorum. No step starts an empty etcd.
#[doc(hidden)]
pub fn master_step(master: &str, facts: MasterFacts, members: Option<&[Member]>) -> MasterStep {
    let is_whole = facts.has_joined && facts.has_etcd_data;
    let Some(members) = members else {
        return match facts {
            _ if is_whole => MasterStep::AwaitQuorum,
            MasterFacts { has_etcd_data: true, is_alone: true, .. } => MasterStep::Resume,
            _ => MasterStep::NoQuorum,
        };
    };
    let is_own = |member: &Member| member.master.as_deref() == Some(master);
    if is_whole && voters(members).any(is_own) {
        return MasterStep::Stay;
    }
    if facts.has_etcd_data && voters(members).all(is_own) {
        return MasterStep::Resume;
    }
    // etcd admits one learner at a time, so one that an interrupted join has left would block this one.
    let stale: Vec<_> = members.iter().filter(|member| is_own(member) || member.is_learner).collect();
    match stale.iter().all(|member| may_remove(members, &member.id)) {
        true => MasterStep::Join { stale: stale.into_iter().map(|member| member.id.clone()).collect() },
        false => MasterStep::NoQuorum,
    }
}
