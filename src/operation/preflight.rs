//! Asking the cloud whether machines can be had, before any is deleted or stopped for them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::json;

use super::fleet::Fleet;
use super::unit::Unit;
use super::wanted::Wanted;
use crate::engine::{Action, Job};
use crate::runner::role;
use crate::schedule::Work;

/// Remembers what it has asked: each a group, a zone, and whether the machine is new.
#[derive(Default)]
pub(super) struct Preflight(BTreeSet<(String, Option<String>, bool)>);

impl Preflight {
    /// Plans the provider's `preflight` module once for each group that has a machine to make or to change.
    pub fn ask(&mut self, fleet: &Fleet, wanted: &Wanted) -> impl Future<Output = Result<()>> + use<> {
        let mut open: BTreeMap<_, (_, Vec<_>)> = BTreeMap::new();
        for unit in fleet.selected().filter(|_| wanted.cluster.preflight.is_some()) {
            let Some((node, is_new)) = unit.node.as_ref().zip(needs_new_machine(unit)) else { continue };
            if self.0.insert((node.group.clone(), node.zone.clone(), is_new)) {
                let entry = open.entry((&node.group, is_new)).or_insert_with(|| (unit.planner.clone(), Vec::new()));
                entry.1.extend(node.zone.clone());
            }
        }
        let each = open.into_iter().filter_map(|((name, new), (planner, zones))| {
            let (module, class) = (wanted.cluster.preflight.clone()?, &wanted.cluster.group(name)?.instance_class);
            let mut job = Job::new(&format!("preflight-{name}"), module, wanted.base_variables(), None);
            let machines =
                json!({"group": name, "role": role(name), "instanceClass": class, "zones": zones, "new": new});
            job.variables.insert("machines".to_owned(), machines);
            let problem = format!("the machines of the group `{name}` can't be had, so none is touched");
            Some(async move { planner.plan_job(&job).await.context(problem) })
        });
        let asked = try_join_all(each.collect::<Vec<_>>());
        async move { asked.await.map(drop) }
    }
}

/// `None` if it needs no machine that it doesn't have; false if it needs its own changed in place.
fn needs_new_machine(unit: &Unit) -> Option<bool> {
    let (assessment, rules) = (&unit.assessment, unit.planner.rules());
    let changes = assessment.proposal.changes.iter().map(|(change, _)| change);
    let mut own = changes.filter(|change| rules.machine.includes(&change.address) && rules.disturbs(change));
    match assessment.steps[..] {
        [Work::Create] if !unit.stored.holds_resources() => Some(true),
        [Work::Create | Work::Disrupt] if own.clone().any(|change| change.action.creates()) => Some(true),
        [Work::Create | Work::Disrupt] => own.any(|change| change.action == Action::Update).then_some(false),
        _ => None,
    }
}
