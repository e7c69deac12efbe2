//! The IDs by which a reviewer approves changes, and what each covers.

use std::collections::BTreeSet;

use serde_json::json;

use super::within::{Secrets, covers, is_within};
use super::{Proposal, Refusal};
use crate::engine::{Action, Change, PlanValue};
use crate::files::digest;
use crate::store::{Approval, Fingerprint};

const PLAN_PREFIX: &str = "plan-";

/// What ties IDs to one cluster.
#[derive(Clone, Copy)]
pub struct PlanKey<'a> {
    pub uuid: &'a str,
    /// Keeps a plan's ID from confirming a guess at a secret. `None` until the store has the cluster.
    pub secret: Option<&'a str>,
}

fn fingerprints(proposals: &[&Proposal]) -> BTreeSet<Fingerprint> {
    let each = proposals.iter().flat_map(|one| one.destructive_changes().map(|change| one.fingerprint(change)));
    each.collect()
}

/// The same on every computer for the same destructive changes to the same cluster; `None` if there are none.
pub fn approval_id(key: PlanKey, proposals: &[&Proposal]) -> Option<String> {
    let changes = fingerprints(proposals);
    (!changes.is_empty()).then(|| digest(json!([key.uuid, changes]).to_string())[..16].to_owned())
}

/// The same on every computer for the same changes with the same values; `None` if there are none.
pub fn plan_id(key: PlanKey, proposals: &[&Proposal]) -> Option<String> {
    let pinned = |change: &Change| {
        let names: Vec<_> = change.attributes.iter().map(|attribute| &attribute.name).collect();
        let values = match change.action {
            // The values of a cluster that doesn't exist yet hold a uuid, which each run draws anew.
            _ if key.secret.is_none() => Vec::new(),
            Action::Update if !names.is_empty() => names.iter().map(|name| change.after.get(name)).collect(),
            _ if change.is_output() => vec![&change.after],
            Action::Delete | Action::Forget | Action::Move | Action::Import => Vec::new(),
            _ => vec![&change.after],
        };
        let object = (change.action != Action::Create).then_some(&change.identity);
        json!([change.address, change.action, object, names, values as Vec<&PlanValue>])
    };
    let mut units: Vec<_> = proposals.iter().filter(|proposal| proposal.class().is_some() && !proposal.surge).collect();
    units.sort_by_key(|proposal| &proposal.unit);
    let each = units.iter().map(|proposal| {
        let planned = proposal.planned_changes().map(pinned);
        json!([proposal.unit, proposal.definition, planned.collect::<Vec<_>>()])
    });
    let all = json!([key.secret, each.collect::<Vec<_>>()]);
    (!units.is_empty()).then(|| format!("{PLAN_PREFIX}{}", &digest(all.to_string())[..24]))
}

/// What `--approve ID` covers: the changes if they have that ID, or are what a run under it left.
pub fn match_approval(
    id: &str,
    key: PlanKey,
    proposals: &[&Proposal],
    earlier: Option<&Approval>,
) -> Result<Approval, Refusal> {
    let id = id.trim().to_lowercase();
    let is_left = |earlier: &&Approval| earlier.id == id && proposals.iter().all(|one| allows(earlier, one));
    if let Some(earlier) = earlier.filter(is_left) {
        return Ok(earlier.clone());
    }
    let is_plan = is_plan_id(&id);
    let current = if is_plan { plan_id(key, proposals) } else { approval_id(key, proposals) };
    // While nodes may change further, having nothing to approve so far proves nothing.
    if current.as_ref().map_or_else(|| proposals.iter().any(|one| one.provisional), |current| *current != id) {
        return Err(Refusal::StaleApproval { given: id, is_plan, current });
    }
    let is_covered =
        |one: &&&Proposal| if is_plan { one.class().is_some() } else { one.destructive_changes().count() > 0 };
    let units = proposals.iter().filter(is_covered).map(|one| one.approved()).collect();
    Ok(Approval { id, changes: fingerprints(proposals), units })
}

pub(super) fn is_plan_id(id: &str) -> bool {
    id.starts_with(PLAN_PREFIX)
}

/// Whether an approval covers all that it speaks of in a proposal: every change, or the destructive ones.
pub(super) fn allows(approval: &Approval, proposal: &Proposal) -> bool {
    let own = approval.units.iter().find(|approved| approved.unit == proposal.unit);
    if is_plan_id(&approval.id) {
        return proposal.class().is_none() || proposal.surge || own.is_some_and(|approved| covers(approved, proposal));
    }
    let shown = own.map_or(&[][..], |approved| &approved.changes);
    let pinned = shown.iter().filter(|one| approval.changes.contains(&proposal.fingerprint(one)));
    proposal.destructive_changes().all(|change| {
        approval.changes.contains(&proposal.fingerprint(change))
            || pinned.clone().any(|approved| is_within(change, approved, Secrets::Ignored))
    })
}
