//! From units to what people are told of them: a summary before the question, and a report at the end.

use std::collections::BTreeMap;

use super::fleet::Fleet;
use super::planning::base_has_vanished;
use super::strays::Strays;
use super::unit::Unit;
use super::wanted::{Wanted, outdated_nodes};
use super::{ChangeReport, Options, Report, Status, UnitReport, UnitStatus};
use crate::runner::Summary;
use crate::schedule::{Outcome, Skip, approval_id, cautions, plan_id};

/// How many of the units that share a warning are named.
const NAMED: usize = 3;

pub(super) fn summary<'a>(units: impl Iterator<Item = &'a Unit>, warnings: Vec<String>) -> Summary {
    let mut summary = Summary { warnings, ..Summary::default() };
    for unit in units {
        let name = &unit.name;
        match (unit.proposal(), unit.status()) {
            (_, UnitStatus::Deferred) => summary.deferred.push(name.clone()),
            (_, UnitStatus::Busy) => summary.warnings.push(format!("{name} is being applied by another run.")),
            (Some(proposal), _) if proposal.class().is_some() || proposal.left_over => {
                summary.entries.push(unit.planner.summary_entry(&unit.assessment));
            }
            (Some(_), UnitStatus::Changed | UnitStatus::Abandoned) => {
                summary.warnings.push(format!("{name} has work left from an earlier run, which is finished first."));
            }
            _ => {}
        }
    }
    summary
}

/// Those of the plans, each once, with the units that it is about.
pub(super) fn plan_warnings<'a>(units: impl Iterator<Item = &'a Unit>) -> Vec<String> {
    const RECURS: &str = "its change comes back right after it is applied: the cloud doesn't keep it, or a value is new in \
                          every plan. The node is not disturbed for it again unless --only names it.";
    let mut named: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for unit in units {
        let own = unit.plan().into_iter().flat_map(|plan| &plan.warnings).map(String::as_str);
        for warning in own.chain(unit.recurs.then_some(RECURS)) {
            named.entry(warning.trim_start_matches("Warning: ")).or_default().push(&unit.name);
        }
    }
    let line = |(warning, mut units): (&str, Vec<&str>)| {
        units.dedup();
        let more = if units.len() > NAMED { format!(" and {} more", units.len() - NAMED) } else { String::new() };
        format!("{}{more}: {warning}", units[..units.len().min(NAMED)].join(", "))
    };
    named.into_iter().map(line).collect()
}

pub(super) fn report<'a>(
    units: impl Iterator<Item = &'a Unit> + Clone,
    warnings: Vec<String>,
    options: &Options,
) -> Report {
    // The base is looked at for every command, but is reported only if it was asked for or is in the way.
    let shown = units.filter(|unit| unit.selected || unit.node.is_none() && unit.error().is_some());
    let mut remaining = shown.clone().filter(|unit| unit.remains() != Status::InSync);
    Report {
        status: shown.clone().map(Unit::remains).max().unwrap_or(Status::InSync),
        units: shown.clone().map(|unit| unit_report(unit, options)).collect(),
        summary: summary(remaining.clone(), warnings.clone()),
        dismissed: remaining.all(|unit| unit.skip == Some(Skip::Dismissed) && unit.stored.pending_hooks().is_none()),
        has_acted: shown.clone().any(|unit| matches!(unit.result, Some(Err(_) | Ok(Outcome::Applied)))),
        warnings,
        ..Report::default()
    }
}

fn unit_report(unit: &Unit, options: &Options) -> UnitReport {
    let changes = unit.proposal().into_iter().flat_map(|proposal| &proposal.changes);
    UnitReport {
        name: unit.name.clone(),
        group: unit.node.as_ref().map(|node| node.group.clone()),
        status: unit.status(),
        outcome: unit.runner.is_some().then(|| unit.outcome()),
        changes: changes
            .map(|(change, _)| if options.diff { ChangeReport::with_values(change) } else { change.into() })
            .collect(),
        error: unit.error().cloned(),
        seconds: (unit.took.as_secs_f64() * 1000.0).round() / 1000.0,
    }
}

impl Fleet {
    /// About what is still to be done.
    pub fn warnings(&self, wanted: &Wanted, options: &Options) -> Vec<String> {
        let mut nodes = self.schedule_nodes(options);
        for (node, _) in
            nodes.iter_mut().zip(&self.nodes).filter(|(_, unit)| unit.is_done() || unit.proposal().is_none())
        {
            node.steps.clear();
        }
        let has_changes = self.selected().any(|unit| unit.class().is_some() && !unit.is_done());
        let mut warnings = cautions(&nodes, has_changes, !self.hooks.is_empty() || self.hooks.skipped);
        warnings.extend(wanted.cluster.warning().map(str::to_owned));
        warnings.extend(self.kubernetes.iter().flat_map(|unit| unit.warning.clone()));
        warnings.extend(plan_warnings(self.selected()));
        if base_has_vanished(&self.base) && !options.assume_absent {
            warnings.push("Every cloud resource of the base has vanished: the credentials are probably for another account or region.".to_owned());
        }
        warnings
    }

    pub fn report(&self, wanted: &Wanted, options: &Options, strays: &Strays) -> Report {
        let deletions = strays.proposals();
        let left = self.selected().filter(|unit| !unit.is_done() && !unit.is_spared(options));
        let proposals: Vec<_> =
            left.filter_map(Unit::proposal).chain(&deletions).chain(self.kubernetes_proposal()).collect();
        let mut outdated = outdated_nodes(&wanted.cluster, &wanted.ledger);
        outdated.retain(|name| options.selects(name, wanted.ledger.unit(name).node()));
        // An ID of what was only partly seen would match no later run.
        let is_whole = self.selected().all(|unit| unit.status() != UnitStatus::Unchecked);
        let mut report = Report {
            approval_id: approval_id(wanted.plan_key(), &proposals).filter(|_| is_whole),
            plan_id: plan_id(wanted.plan_key(), &proposals).filter(|_| is_whole),
            outdated,
            ..report(self.units(), self.warnings(wanted, options), options)
        };
        self.kubernetes.iter().for_each(|unit| unit.complete(&mut report));
        strays.complete(&mut report);
        report
    }
}
