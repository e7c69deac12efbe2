//! Changing etcd's members, through its JSON gateway on a master.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Installer;
use super::probe::Masters;
use super::script::{CALL_ETCD, LEAVE, STOP_SERVING};
use crate::error::{Code, Coded, OrCode, Refusal};
use crate::schedule::{may_pause, may_remove};

/// etcd refuses a change of its members until all have been connected for some seconds.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);

/// Why a master goes out of service.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// A kubelet of a new version restarts all static Pods at once, which takes some seconds.
    KubeletRestart,
    MachineStop,
    /// Its machine is replaced or deleted.
    ForGood,
}

impl Installer {
    async fn call_etcd(&self, master: &str, call: &str, body: Value) -> Result<Value> {
        let values = vec![("CALL", call.to_owned()), ("BODY", body.to_string())];
        let answer = CALL_ETCD.run(&*self.access.connect(master).await?, &values, Duration::from_secs(30)).await?;
        let answer: Value = serde_json::from_slice(&answer).context("etcd's answer is not JSON")?;
        match answer["message"].as_str() {
            Some(message) => bail!("{message}"),
            None => Ok(answer),
        }
    }

    /// Does nothing if etcd has no such member, and refuses if the quorum would not survive.
    pub(super) async fn remove_member(&self, id: &str) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_PATIENCE;
        loop {
            match self.try_to_remove(id, &self.access.probe_masters().await).await {
                Err(error) if Instant::now() < deadline && Code::of(&error) != Code::LockLost => {
                    tracing::debug!("{error:#}");
                    sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome.context("can't remove a member from etcd").or_code(Code::Kubernetes),
            }
        }
    }

    async fn try_to_remove(&self, id: &str, masters: &Masters) -> Result<()> {
        let members = masters.members.as_ref().context("etcd has no quorum")?;
        let Some(member) = members.iter().find(|member| member.id == id) else { return Ok(()) };
        let other = masters.voting().find(|master| member.master.as_ref() != Some(master));
        let Some(other) = other.filter(|_| may_remove(members, id)) else {
            return Err(Coded::from(Refusal::NoQuorum { node: member.name.clone() }).into());
        };
        self.lock()?.confirm().await?;
        self.call_etcd(other, "cluster/member/remove", json!({"ID": id})).await.map(drop)
    }

    /// Saves the others an election, which they hold if this fails.
    pub(super) async fn move_leadership_from(&self, master: &str, masters: &Masters) {
        let successor = masters.voting().filter(|other| *other != master).find_map(|other| masters.member_of(other));
        if let Some(successor) = successor.filter(|_| masters.member_of(master).is_some_and(|own| own.is_healthy)) {
            // Any member but the leader refuses.
            let moved =
                self.call_etcd(master, "maintenance/transfer-leadership", json!({"targetID": successor.id})).await;
            moved.err().into_iter().for_each(|error| tracing::debug!(unit = master, "{error:#}"));
        }
    }

    /// Takes a master out of service in an orderly way, unless it is the only one.
    pub(super) async fn withdraw(&self, master: &str, absence: Absence) -> Result<()> {
        let is_going = absence == Absence::ForGood;
        let _one_at_a_time = self.membership.lock().await;
        let masters = self.access.probe_masters().await;
        if masters.probes.keys().all(|other| other == master) {
            return Ok(());
        }
        let no_quorum = || Err(Coded::from(Refusal::NoQuorum { node: master.to_owned() }).into());
        let Some(members) = &masters.members else {
            // Unless it is known to have none, it may have the last copy of the data.
            let is_blank = masters.probe(master).is_some_and(|probe| !probe.has_etcd_data);
            return if is_going && !is_blank { no_quorum() } else { Ok(()) };
        };
        let Some(member) = masters.member_of(master) else { return Ok(()) };
        // Of two members, neither may stop; but one may leave, and join again.
        let leaves = is_going || !may_pause(members, &member.id);
        if leaves && absence == Absence::KubeletRestart {
            return Ok(());
        }
        if leaves && !may_remove(members, &member.id) {
            return no_quorum();
        }
        let answers = masters.probe(master).is_some();
        self.access.avoid(master, true);
        if answers {
            self.run(master, STOP_SERVING, Vec::new()).await?;
            self.move_leadership_from(master, &masters).await;
        }
        if leaves {
            self.progress(master, "leaving etcd");
            self.remove_member(&member.id).await?;
        }
        if leaves && answers {
            self.run(master, LEAVE, Vec::new()).await?;
        }
        Ok(())
    }
}
