//! What a machine says of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;

use super::Access;
use super::script::PROBE;
use super::ssh::Connection;
use crate::error::Coded;
use crate::schedule::Member;

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Probe {
    /// kubeadm has finished on this machine.
    pub has_joined: bool,
    pub has_etcd_data: bool,
    /// The stamp of the version and the configuration that its control plane has.
    pub control_plane: String,
    /// When the first of its certificates expires.
    pub expires: Option<Timestamp>,
    pub serves_api: bool,
    /// There only if its etcd member votes, and has a quorum.
    etcd: Option<MemberList>,
}

#[derive(Clone, Deserialize)]
struct MemberList {
    header: Header,
    members: Vec<ListedMember>,
}

#[derive(Clone, Deserialize)]
struct Header {
    cluster_id: String,
    member_id: String,
}

#[derive(Clone, Deserialize)]
struct ListedMember {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    name: String,
    #[serde(rename = "peerURLs", default)]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

/// Every master's probe at one moment.
#[derive(Clone, Default)]
pub struct Masters {
    pub probes: BTreeMap<String, Result<Probe, Coded>>,
    /// etcd's; `None` if no master that answers has a quorum.
    pub members: Option<Vec<Member>>,
}

impl Probe {
    pub async fn of(connection: &Connection) -> Result<Self> {
        let answer = PROBE.run(connection, &Vec::new(), PROBE_TIMEOUT).await?;
        Ok(Self::parse(&String::from_utf8_lossy(&answer)))
    }

    fn parse(answer: &str) -> Self {
        let values =
            |name: &'static str| answer.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '));
        let expiry = |text: &str| {
            let time = jiff::civil::DateTime::strptime("%b %e %H:%M:%S %Y GMT", text).ok()?;
            jiff::tz::Offset::UTC.to_timestamp(time).ok()
        };
        Self {
            has_joined: values("joined").next().is_some(),
            has_etcd_data: values("etcd_data").next().is_some(),
            control_plane: values("control_plane").collect(),
            expires: values("expires").filter_map(expiry).min(),
            serves_api: values("api").next().is_some(),
            etcd: values("members").find_map(|list| serde_json::from_str(list).ok()),
        }
    }

    /// Why this master can't be counted on, if it can't.
    pub fn problem(&self) -> Option<&'static str> {
        match self {
            Self { has_joined: false, .. } => Some("it has not joined the cluster"),
            Self { etcd: None, .. } => Some("its etcd member is down, or has no quorum"),
            Self { serves_api: false, .. } => Some("its API server is not ready"),
            _ => None,
        }
    }
}

impl Masters {
    pub fn probe(&self, master: &str) -> Option<&Probe> {
        self.probes.get(master)?.as_ref().ok()
    }

    /// Those whose etcd members have a quorum.
    pub fn voting(&self) -> impl Iterator<Item = &String> {
        self.probes.keys().filter(|master| self.probe(master).is_some_and(|probe| probe.etcd.is_some()))
    }

    pub fn member_of(&self, master: &str) -> Option<&Member> {
        self.members.iter().flatten().find(|member| member.master.as_deref() == Some(master))
    }

    /// Those that can't be counted on.
    pub fn unready(&self) -> Vec<String> {
        let is_unready = |master: &&String| self.probe(master).is_none_or(|probe| probe.problem().is_some());
        self.probes.keys().filter(is_unready).cloned().collect()
    }
}

impl Access {
    pub(super) async fn probe(&self, node: &str) -> Result<Probe> {
        let probed = async { Probe::of(&*self.connect(node).await?).await }.await;
        probed.inspect_err(|_| self.disconnect(node))
    }

    pub(super) async fn probe_masters(&self) -> Masters {
        let each = self.masters().into_iter().map(|master| async move {
            let probe = self.probe(&master).await.map_err(|error| Coded::from(&error));
            (master, probe)
        });
        let probes: BTreeMap<_, _> = join_all(each).await.into_iter().collect();
        let lists = || probes.iter().filter_map(|(master, probe)| Some((master, probe.as_ref().ok()?.etcd.as_ref()?)));
        let member = |listed: &ListedMember| {
            let answering = lists().find(|(_, list)| list.header.member_id == listed.id).map(|(master, _)| master);
            let by_address =
                probes.keys().find(|master| self.peer_url(master).is_ok_and(|url| listed.peer_urls.contains(&url)));
            // A new machine may have another address than the one whose member is left.
            let by_name = probes.keys().find(|master| self.node_name(master) == listed.name);
            Member {
                id: listed.id.clone(),
                name: listed.name.clone(),
                master: answering.or(by_address).or(by_name).cloned(),
                is_learner: listed.is_learner,
                is_healthy: answering.is_some(),
            }
        };
        // Masters that belong to different clusters have no quorum that could be trusted.
        let is_of_all =
            |(_, one): &(_, &MemberList)| lists().all(|(_, other)| other.header.cluster_id == one.header.cluster_id);
        let members = lists().next().filter(is_of_all).map(|(_, list)| list.members.iter().map(member).collect());
        Masters { probes, members }
    }

    pub(super) fn peer_url(&self, master: &str) -> Result<String> {
        Ok(format!("https://{}:2380", self.required_address(master, "internal_ip")?))
    }

    /// What a node is called in Kubernetes.
    pub(super) fn node_name(&self, node: &str) -> String {
        self.ledger.unit(node).text_output("node_name").unwrap_or_else(|| node.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_the_first_expiry_and_no_members_from_an_error() {
        let probe = Probe::parse(
            "joined yes\nexpires Nov 14 08:00:00 2028 GMT\nexpires Jan  4 13:00:00 2028 GMT\napi yes\n\
             members {\"error\": \"etcdserver: rpc not supported for learner\"}\n",
        );
        assert_eq!(probe.expires, "2028-01-04T13:00:00Z".parse().ok());
        assert_eq!(probe.problem(), Some("its etcd member is down, or has no quorum"));
    }
}
