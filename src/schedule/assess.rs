//! The one assessment of a unit: from its facts and its plan, what is to be done to it and how it is.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Class, KUBELET, KUBERNETES_NODE, Proposal, ProviderRules, Refusal};
use crate::engine::{Action, Attribute, Change, Changes, Detail, PlanValue, Reason, State};
use crate::files::digest;
use crate::store::{NodeAction, StoredUnit};

/// All that is known of a unit without a plan.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub unit: &'a str,
    pub is_node: bool,
    pub wanted: bool,
    pub stored: &'a StoredUnit,
    /// The stored state, or the one that it is to start from.
    pub state: Option<&'a State>,
    /// It is leaving its zone.
    pub moves: bool,
    /// It is an extra node for a roll.
    pub surge: bool,
    pub hooks: HookUse,
    pub rules: &'a ProviderRules,
    /// Changes that hullctl makes without the engine.
    pub own_changes: &'a [Change],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookUse {
    None,
    /// The cluster has hooks, and this command doesn't run them.
    Skipped,
    Run,
}

/// What planning has told.
#[derive(Clone, Copy)]
pub enum Finding<'a> {
    NotPlanned,
    Failed,
    Planned(&'a Changes),
    /// What it builds on isn't there yet. These are the changes that can be told without that.
    Provisional(&'a Changes),
}

/// What a plan means for its unit.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    /// The changes, as they are shown and approved.
    pub proposal: Proposal,
    /// Whether the unit is created, changed or deleted.
    pub action: UnitAction,
    /// What hooks are told of the changes; `None` if the machine runs on undisturbed.
    pub(crate) disturbance: Option<NodeAction>,
    /// It is taken out of service only for its kubelet, and its machine is left alone.
    pub(crate) keeps_running: bool,
    /// In order.
    pub(crate) steps: Vec<Work>,
    pub(crate) health: Health,
    /// It has been in service, as far as anybody can tell.
    pub(crate) exists: bool,
    /// The cloud's word for the state of a machine that is off.
    pub(crate) off: Option<String>,
    /// Why its plan must not be applied.
    pub refusal: Option<Refusal>,
}

/// What happens to a unit as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnitAction {
    /// It is made, or its creation is finished.
    Create,
    /// It exists, and stays.
    #[default]
    Change,
    /// It is deleted.
    Delete,
}

/// One step of the work on a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Switching on a machine that is off.
    Start,
    /// Pending hooks, with any harmless change.
    Finish,
    Create,
    /// A change that disturbs nothing, or only bringing the record up to date.
    Update,
    Disrupt,
    Remove,
}

/// How a node is, as far as can be told without asking it; from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Up,
    /// An earlier change to it failed, or it has not been seen ready since.
    Doubtful,
    /// It can't be planned, so nothing tells.
    Unknown,
    /// Its machine is off or gone.
    Down,
}

pub fn assess(facts: Facts, finding: Finding) -> Assessment {
    let none = Changes::default();
    let changes = if let Finding::Planned(changes) | Finding::Provisional(changes) = finding { changes } else { &none };
    let (exists, off) = (facts.exists(), facts.off(changes));
    let of_machine = facts.disturbance(changes);
    let keeps_running = of_machine.is_none() && off.is_none() && facts.own_changes.iter().any(is_of_kubelet);
    let disturbance = of_machine.or(keeps_running.then_some(NodeAction::Update));
    let starts = off.is_some() && facts.wanted && disturbance.is_none();
    let is_provisional = matches!(finding, Finding::Provisional(_));
    let mut proposal = facts.propose(changes, off.as_ref().filter(|_| starts));
    (proposal.unplanned, proposal.provisional) = (is_provisional && !exists, is_provisional && exists);
    Assessment {
        proposal,
        action: match (facts.wanted, exists) {
            (false, _) => UnitAction::Delete,
            (true, false) => UnitAction::Create,
            (true, true) => UnitAction::Change,
        },
        steps: facts.steps(disturbance, starts),
        health: facts.health(finding, changes, off.is_some()),
        refusal: changes.resources.iter().find_map(|change| facts.rules.check_growth(change).err()),
        off: off.map(|(_, state)| state),
        disturbance,
        keeps_running,
        exists,
    }
}

fn is_of_kubelet(change: &Change) -> bool {
    change.resource_type == KUBELET
}

fn is_join(change: &Change) -> bool {
    change.resource_type == KUBERNETES_NODE && change.action == Action::Create
}

impl Assessment {
    /// Its machine is there, and is no part of the cluster.
    pub(crate) fn joins(&self) -> bool {
        self.proposal.planned_changes().any(is_join)
    }

    pub(crate) fn restarts_kubelet(&self) -> bool {
        self.proposal.planned_changes().any(is_of_kubelet)
    }

    /// Whether it can be applied with nobody watching: it disturbs, starts and deletes nothing.
    pub(crate) fn is_harmless(&self) -> bool {
        let Proposal { left_over, surge, .. } = self.proposal;
        self.action != UnitAction::Delete && self.proposal.class() <= Some(Class::Harmless) && !left_over && !surge
    }

    /// Whether this plan, made after the apply of `failed`, can't tell if the machine runs. An update that stops a
    /// machine, changes it and fails to start it leaves nothing to plan.
    pub(crate) fn leaves_doubt_after(&self, failed: &Self, rules: &ProviderRules) -> bool {
        let is_left = |address: &String| self.proposal.changes.iter().any(|(change, _)| change.address == *address);
        let mut updates = failed.proposal.changes.iter().filter(|(change, _)| change.action == Action::Update);
        failed.steps == [Work::Disrupt]
            && rules.power.is_none()
            && updates.any(|(change, _)| rules.disturbs(change) && !is_left(&change.address))
    }

    /// Whether all that disturbs its machine comes from values that are not known yet.
    pub(crate) fn is_disturbed_only_by_unknowns(&self, rules: &ProviderRules) -> bool {
        let is_unknown = |change: &Change, name: &str| change.after.get(name).has(|part| *part == PlanValue::Unknown);
        let only_follows = |change: &&Change| match &change.attributes[..] {
            [] => change.reason == Some(Reason::Triggered),
            attributes => attributes.iter().all(|attribute| is_unknown(change, &attribute.name)),
        };
        self.steps == [Work::Disrupt]
            && !self.restarts_kubelet()
            && self.disturbing_changes(rules).values().all(only_follows)
    }

    /// Its changes that disturb a machine, each under a digest of what it aims at, by which it is known again.
    pub(crate) fn disturbing_changes(&self, rules: &ProviderRules) -> BTreeMap<String, &Change> {
        let disturbs = |change: &&Change| {
            rules.disturbs(change) && change.reason != Some(Reason::Requested) && !is_of_kubelet(change)
        };
        let aim = |change: &Change| {
            let values: Vec<_> = change.attributes.iter().map(|one| (&one.name, change.after.get(&one.name))).collect();
            digest(json!([change.address, change.action, values]).to_string())
        };
        let changes = self.proposal.changes.iter().filter(|(_, class)| *class > Class::Harmless);
        changes.map(|(change, _)| change).filter(disturbs).map(|change| (aim(change), change)).collect()
    }
}

impl Facts<'_> {
    /// A state that no record accounts for may be that of a machine in service.
    fn exists(&self) -> bool {
        self.stored.is_complete() || self.stored.record.is_none() && self.state.is_some_and(|state| !state.is_empty())
    }

    fn is_in_service(&self) -> bool {
        self.is_node && self.exists()
    }

    /// The address and the state of a machine that is off.
    fn off(&self, changes: &Changes) -> Option<(String, String)> {
        let power = self.rules.power.as_ref().filter(|_| self.is_in_service())?;
        let mut machine = changes.observed.iter().filter(|(address, _)| self.rules.machine.includes(address));
        machine
            .find(|(_, state)| !power.running.contains(state))
            .map(|(address, state)| (address.clone(), state.clone()))
    }

    fn classify(&self, change: &Change) -> Class {
        let is_recovered = self.stored.record.as_ref().is_some_and(|record| record.recovered.contains(&change.address));
        match change.action {
            // The roll that it was made for was approved with its deletion.
            Action::Delete if self.surge && !self.wanted => Class::Disruptive,
            Action::Replace if !self.exists() && (change.clears_a_remnant() || is_recovered) => Class::Harmless,
            Action::Replace if is_recovered && change.clears_a_remnant() && !self.is_in_service() => Class::Harmless,
            Action::Replace | Action::Delete | Action::Forget | Action::Unknown => Class::Destructive,
            _ if !self.is_in_service() => Class::Harmless,
            _ if self.moves => Class::Destructive,
            _ if self.rules.disturbs(change) || self.rules.switches_on(change) => Class::Disruptive,
            _ => Class::Harmless,
        }
    }

    /// `to_start` is the address and the state of a machine that is to be started.
    fn propose(&self, changes: &Changes, to_start: Option<&(String, String)>) -> Proposal {
        let harmless = |change: &Change| (change.clone(), Class::Harmless);
        let mut listed: Vec<_> = changes.resources.iter().map(|one| (one.clone(), self.classify(one))).collect();
        match listed.iter_mut().find(|(change, _)| self.rules.switches_on(change)) {
            Some((change, _)) if change.attributes.len() == 1 => change.reason = Some(Reason::Off),
            Some(_) => {}
            None => listed.extend(to_start.map(|(address, state)| (self.start(address, state), Class::Disruptive))),
        }
        let mut outputs = changes.outputs.clone();
        if listed.is_empty() {
            listed.extend(std::mem::take(&mut outputs).iter().map(harmless));
        }
        let class = |own: &Change| match own.action {
            _ if is_of_kubelet(own) => Class::Disruptive,
            Action::Update | Action::Create => Class::Harmless,
            _ => Class::Destructive,
        };
        listed.extend(self.own_changes.iter().map(|own| (own.clone(), class(own))));
        let lost = changes.resources.iter().filter(|change| self.exists() && self.rules.loses_data(change));
        Proposal {
            unit: self.unit.to_owned(),
            changes: listed,
            outputs,
            loses_data: lost.map(|change| change.address.clone()).collect(),
            left_over: self.stored.is_left_over(),
            surge: self.surge,
            resumes: self.stored.has_failed_attempt(),
            ..Proposal::default()
        }
    }

    /// Starting a machine, told as the engine would tell it.
    fn start(&self, address: &str, state: &str) -> Change {
        let power = self.rules.power.as_ref().expect("only `power` tells that a machine is off");
        let (name, running) = (power.attribute.clone(), power.running.first().cloned().unwrap_or_default());
        let side = |state: &str| PlanValue::from(&json!({&name: state}));
        let detail = Detail { path: name.clone(), before: state.to_owned(), after: running.clone() };
        Change {
            attributes: vec![Attribute { name: name.clone(), detail: Some(detail) }],
            drifted: true,
            reason: Some(Reason::Off),
            before: side(state),
            after: side(&running),
            ..Change::plain(address.to_owned(), Action::Update, Vec::new())
        }
    }

    fn disturbance(&self, changes: &Changes) -> Option<NodeAction> {
        let disturbs = changes.resources.iter().any(|change| self.moves || self.rules.disturbs(change));
        match (self.wanted, self.exists()) {
            (false, _) => Some(NodeAction::Delete),
            (true, false) => Some(NodeAction::Create),
            (true, true) if self.is_node && disturbs => {
                Some(self.rules.machine.action(changes, self.stored.pending_hooks().map(|pending| pending.action)))
            }
            (true, true) => None,
        }
    }

    fn steps(&self, disturbance: Option<NodeAction>, starts: bool) -> Vec<Work> {
        match disturbance {
            Some(NodeAction::Delete) if self.stored.may_hold_resources() => vec![Work::Remove],
            Some(_) if self.wanted && self.exists() => vec![Work::Disrupt],
            Some(NodeAction::Create) => vec![Work::Create],
            // Waiting is a step of its own, since masters get ready only once enough of them run.
            _ if starts => vec![Work::Start, Work::Finish],
            _ if self.own_changes.iter().any(is_join) => vec![Work::Finish],
            _ if self.hooks == HookUse::Run && self.stored.pending_hooks().is_some() => vec![Work::Finish],
            _ => vec![Work::Update],
        }
    }

    fn health(&self, finding: Finding, changes: &Changes, is_off: bool) -> Health {
        let record = self.stored.record.as_ref();
        let is_planned = matches!(finding, Finding::Planned(_));
        let was_off = !is_planned && record.is_some_and(|record| record.off.is_some());
        let has_failed = record.is_some_and(|record| record.attempt.is_some() && !record.attempt_is_harmless);
        let is_gone = self.rules.machine.has_vanished(self.state, changes)
            || has_failed && self.rules.machine.is_missing(self.state);
        // An empty plan after a failed change proves nothing. A machine that is seen running does, if the change is
        // through or has not reached it.
        let awaits_change = |one: &Change| {
            self.rules.machine.includes(&one.address) && one.action != Action::Create && !one.clears_a_remnant()
        };
        let is_whole = self.disturbance(changes).is_none() || changes.resources.iter().any(awaits_change);
        let is_seen_running = is_planned && self.rules.power.is_some() && is_whole;
        let awaits_readiness = self.hooks != HookUse::None && record.is_some_and(|record| record.never_ready);
        match finding {
            _ if is_off || was_off || is_gone => Health::Down,
            Finding::Failed => Health::Unknown,
            _ if self.stored.check_usable(self.unit).is_err() => Health::Unknown,
            _ if has_failed && !is_seen_running || awaits_readiness => Health::Doubtful,
            _ if self.own_changes.iter().any(is_join) => Health::Doubtful,
            _ => Health::Up,
        }
    }
}

#[cfg(test)]
mod tests {
    use Health::{Doubtful, Down, Unknown, Up};
    use Work::{Create, Disrupt, Finish, Remove, Start, Update};

    use super::*;
    use crate::config::Power;
    use crate::schedule::Machine;
    use crate::store::{Inputs, PendingHooks, UnitRecord};

    /// Each word of `case` adds a fact or a change.
    fn assessed(case: &str) -> Assessment {
        let has = |word| case.split_whitespace().any(|one| one == word);
        let instances = Vec::from_iter((!has("deleted") && !has("new")).then(|| json!({"attributes": {"id": "1"}})));
        let resource = json!({"mode": "managed", "type": "vm", "name": "a", "instances": instances});
        let state = State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap();
        let inputs = Inputs { module: String::new(), variables: Default::default() };
        let pending =
            PendingHooks { action: NodeAction::Update, resources: String::new(), outputs: Default::default() };
        let record = UnitRecord {
            attempt: (has("failed") || has("failed-harmlessly")).then(|| inputs.clone()),
            attempt_is_harmless: has("failed-harmlessly"),
            never_ready: has("pending"),
            pending_hooks: has("pending").then_some(pending),
            off: has("was-off").then(|| "off".to_owned()),
            ..UnitRecord::new(None, inputs, !has("new") && !has("unfinished"))
        };
        let stored = StoredUnit { record: Some(record), state: Some(state), ..StoredUnit::default() };
        let rules = ProviderRules {
            machine: Machine(vec!["vm.a".into()]),
            harmless: vec!["tags".into()],
            power: (!has("blind")).then(|| Power { attribute: "power".into(), running: vec!["on".into()] }),
            ..ProviderRules::default()
        };
        let planned = [
            ("tag", Action::Update, "tags"),
            ("resize", Action::Update, "size"),
            ("switch", Action::Update, "power"),
            ("replace", Action::Replace, "image"),
            ("create", Action::Create, ""),
            ("delete", Action::Delete, ""),
        ];
        let change = |&(_, action, name): &(_, _, &str)| Change {
            reason: has("tainted").then_some(Reason::Tainted),
            ..Change::plain("vm.a".into(), action, vec![name.into()])
        };
        let changes = Changes {
            resources: planned.iter().filter(|(word, ..)| has(word)).map(change).collect(),
            vanished: has("vanished").then(|| "vm.a".to_owned()).into_iter().collect(),
            observed: [("vm.a".to_owned(), if has("off") { "off" } else { "on" }.to_owned())].into(),
            ..Changes::default()
        };
        let own = [("kubelet", KUBELET, Action::Update), ("unjoined", KUBERNETES_NODE, Action::Create)].into_iter();
        let own = own
            .filter(|(word, ..)| has(word))
            .map(|(_, kind, action)| Change::plain(format!("{kind}.a"), action, vec![]));
        let own_changes: Vec<_> = own.collect();
        let facts = Facts {
            unit: "node",
            is_node: !has("base"),
            wanted: !has("delete"),
            stored: &stored,
            state: stored.state.as_ref(),
            moves: has("moves"),
            surge: has("extra"),
            hooks: if has("hooks") { HookUse::Run } else { HookUse::None },
            rules: &rules,
            own_changes: &own_changes,
        };
        let finding = match () {
            _ if has("unplannable") => Finding::Failed,
            _ if has("unselected") => Finding::NotPlanned,
            _ => Finding::Planned(&changes),
        };
        assess(facts, finding)
    }

    #[test]
    fn facts_and_a_plan_give_the_class_the_steps_and_the_health() {
        let [harmless, disruptive, destructive] = [Class::Harmless, Class::Disruptive, Class::Destructive].map(Some);
        for (case, class, steps, health) in [
            ("", None, &[Update][..], Up),
            ("tag", harmless, &[Update], Up),
            ("tag moves", destructive, &[Disrupt], Up),
            ("resize", disruptive, &[Disrupt], Up),
            ("resize base", harmless, &[Update], Up),
            ("replace", destructive, &[Disrupt], Up),
            ("replace tainted", destructive, &[Disrupt], Up),
            ("replace tainted unfinished", harmless, &[Create], Up),
            ("replace unfinished", destructive, &[Create], Up),
            ("create new", harmless, &[Create], Up),
            ("create vanished", disruptive, &[Disrupt], Down),
            ("create deleted failed", disruptive, &[Disrupt], Down),
            ("delete", destructive, &[Remove], Up),
            ("off", disruptive, &[Start, Finish], Down),
            ("off tag", disruptive, &[Start, Finish], Down),
            ("off switch", disruptive, &[Start, Finish], Down),
            ("off failed", disruptive, &[Start, Finish], Down),
            ("off replace", destructive, &[Disrupt], Down),
            ("off delete", destructive, &[Remove], Down),
            ("was-off", None, &[Update], Up),
            ("was-off unselected", None, &[Update], Down),
            ("failed", None, &[Update], Up),
            ("failed blind", None, &[Update], Doubtful),
            ("failed blind tag", harmless, &[Update], Doubtful),
            ("failed unselected", None, &[Update], Doubtful),
            ("failed resize", disruptive, &[Disrupt], Up),
            ("failed resize blind", disruptive, &[Disrupt], Doubtful),
            ("failed replace tainted", destructive, &[Disrupt], Doubtful),
            ("failed-harmlessly blind tag", harmless, &[Update], Up),
            ("pending hooks", None, &[Finish], Doubtful),
            ("pending", None, &[Update], Up),
            ("kubelet", disruptive, &[Disrupt], Up),
            ("kubelet off", disruptive, &[Start, Finish], Down),
            ("unjoined", harmless, &[Finish], Doubtful),
            ("delete extra", disruptive, &[Remove], Up),
            ("unplannable", None, &[Update], Unknown),
        ] {
            let found = assessed(case);
            assert_eq!((found.proposal.class(), &found.steps[..], found.health), (class, steps, health), "{case}");
        }
    }
}
