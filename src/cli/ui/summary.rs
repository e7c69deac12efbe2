//! A command's findings in words, with like changes folded together and destructive ones set apart.

use console::Style;

use super::Text;
use super::text::{counted, grouped, listed};
use crate::config::MASTERS;
use crate::engine::{Action, Change, Detail, Reason};
use crate::runner::{Summary, SummaryEntry};
use crate::schedule::{Class, KUBERNETES, KUBERNETES_NODE, Proposal, UnitAction};

/// Goes before [`Fold::lost_data`].
pub const DELETES_DATA: &str = "This deletes data for good: all that is stored on";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Create,
    Harmless,
    Start,
    Disruptive,
    Destructive,
}

/// Units of one group that change alike.
pub struct Fold<'a> {
    pub section: Section,
    pub entries: Vec<&'a SummaryEntry>,
}

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Create => "To create",
            Self::Harmless => "To change, disturbing no node",
            Self::Start => "To start, since their machines are off",
            Self::Disruptive => "To change, taking nodes out of service in turn",
            Self::Destructive => "Destructive",
        }
    }

    pub fn of(entry: &SummaryEntry) -> Self {
        match (entry.proposal.class(), entry.action) {
            (Some(Class::Destructive), _) => Self::Destructive,
            (_, UnitAction::Create) => Self::Create,
            _ if entry.starts => Self::Start,
            (Some(Class::Disruptive), _) => Self::Disruptive,
            _ => Self::Harmless,
        }
    }
}

pub fn render(summary: &Summary) -> Text {
    let mut text = Text::default();
    for folds in fold(summary).chunk_by(|one, other| one.section == other.section) {
        let section = folds[0].section;
        let style = match section {
            Section::Create => Style::new().green(),
            Section::Harmless | Section::Start | Section::Disruptive => Style::new().yellow(),
            Section::Destructive => Style::new().red(),
        };
        text.styled(style.bold(), format!("{}:", section.title()));
        for fold in folds {
            let (changes, names) = (fold.changes(), fold.names());
            if let (Some(name), [], [_]) = (&names, &changes[..], &fold.entries[..]) {
                text.line(format!("  {} ({name})", fold.subject()));
                continue;
            }
            match &changes[..] {
                [only] => text.line(format!("  {}: {only}", fold.subject())),
                several => {
                    text.line(format!("  {}{}", fold.subject(), if several.is_empty() { "" } else { ":" }));
                    several.iter().for_each(|change| text.line(format!("    {change}")));
                }
            }
            names.into_iter().for_each(|names| text.styled(Style::new().dim(), format!("    ({names})")));
            if let Some(addresses) = fold.lost_data() {
                text.styled(Style::new().red().bold(), format!("    {DELETES_DATA} {addresses}."));
            }
        }
    }
    for (title, units) in remarks(summary) {
        text.heading(format!("{title}:"));
        text.line(format!("  {units}"));
    }
    summary.warnings.iter().for_each(|warning| text.styled(Style::new().yellow(), format!("Warning: {warning}")));
    text
}

/// What holds for some of the units besides their changes, each with their names.
pub fn remarks(summary: &Summary) -> Vec<(&'static str, String)> {
    let those = |holds: fn(&Proposal) -> bool| {
        let proposals = summary.entries.iter().map(|entry| &entry.proposal);
        proposals.filter(|proposal| holds(proposal)).map(|proposal| proposal.unit.clone()).collect::<Vec<_>>()
    };
    let remarks = [
        ("Extra nodes, which are deleted when their group has rolled", those(|one| one.surge)),
        ("Changed by new templates, not by the cluster file", those(|one| one.from_new_templates)),
        ("May change further, once the base's new outputs are known", those(|one| one.provisional)),
        ("Deferred until the base's outputs have changed", summary.deferred.clone()),
    ];
    remarks.into_iter().filter(|(_, units)| !units.is_empty()).map(|(title, units)| (title, listed(&units))).collect()
}

/// By section, and within one in the cluster's order.
pub fn fold(summary: &Summary) -> Vec<Fold<'_>> {
    let has_work = |entry: &&SummaryEntry| entry.proposal.class().is_some() || entry.proposal.left_over;
    let groups = grouped(summary.entries.iter().filter(has_work), |entry| shape(entry)).into_iter();
    let mut folds: Vec<_> = groups.map(|entries| Fold { section: Section::of(entries[0]), entries }).collect();
    folds.sort_by_key(|fold| fold.section);
    folds
}

/// The same for units that change alike.
fn shape(entry: &SummaryEntry) -> String {
    let section = Section::of(entry);
    let changes = entry.proposal.changes.iter().filter(|_| section != Section::Create).map(|(change, _)| {
        let names: Vec<_> = change.attributes.iter().map(|attribute| &attribute.name).collect();
        (&change.address, change.action, change.drifted, change.reason, names)
    });
    let group = entry.node.as_ref().map(|node| (&node.group, &node.machine_type)).ok_or(&entry.proposal.unit);
    let Proposal { left_over, loses_data, .. } = &entry.proposal;
    format!("{:?}", (section, group, entry.action, left_over, loses_data, changes.collect::<Vec<_>>()))
}

impl Fold<'_> {
    /// "17 workers", or the one unit's name.
    pub fn subject(&self) -> String {
        let first = self.entries[0];
        let Some(node) = first.node.as_ref().filter(|_| self.entries.len() > 1 || self.section == Section::Create)
        else {
            return first.proposal.unit.clone();
        };
        let mut subject = counted(self.entries.len(), if node.group == MASTERS { "master" } else { "worker" });
        if ![MASTERS, "worker", "workers"].contains(&node.group.as_str()) {
            subject += &format!(" in the group {}", node.group);
        }
        if let Some(machine_type) = node.machine_type.as_ref().filter(|_| self.section == Section::Create) {
            subject += &format!(" of type {machine_type}");
        }
        subject
    }

    /// The units' names, unless the subject is that.
    pub fn names(&self) -> Option<String> {
        let names: Vec<_> = self.entries.iter().map(|entry| &entry.proposal.unit).collect();
        (self.subject() != *names[0]).then(|| listed(&names))
    }

    /// The resources that hold data, and that each of the units loses.
    pub fn lost_data(&self) -> Option<String> {
        Some(&self.entries[0].proposal.loses_data).filter(|lost| !lost.is_empty()).map(|lost| listed(lost))
    }

    pub fn changes(&self) -> Vec<String> {
        let first = self.entries[0];
        let changes = &first.proposal.changes;
        let mut lines: Vec<_> = match (self.section, first.action) {
            (Section::Create, _) if first.node.is_some() => Vec::new(),
            (Section::Create, _) if first.proposal.unit == KUBERNETES => {
                let versions =
                    changes.iter().flat_map(|(change, _)| &change.attributes).filter_map(|one| one.detail.as_ref());
                versions.map(|version| format!("version {}", version.after)).collect()
            }
            (Section::Create, _) => {
                vec![counted(changes.iter().filter(|(change, _)| change.action.creates()).count(), "resource")]
            }
            (_, UnitAction::Delete) => vec![format!(
                "delete {}",
                listed(&changes.iter().map(|(change, _)| &change.address).collect::<Vec<_>>())
            )],
            _ => changes.iter().enumerate().map(|(index, (change, _))| self.describe(index, change)).collect(),
        };
        lines.extend(
            first
                .proposal
                .left_over
                .then(|| "use a left-over state, which the cluster's record doesn't account for".to_owned()),
        );
        lines
    }

    fn describe(&self, index: usize, change: &Change) -> String {
        // Values are told only where all of the fold's units have the same.
        let is_common =
            |attribute| self.entries.iter().all(|entry| entry.proposal.changes[index].0.attributes.contains(attribute));
        let reasons: Vec<_> = change
            .attributes
            .iter()
            .map(|attribute| match attribute.detail.as_ref().filter(|_| is_common(attribute)) {
                Some(Detail { path, before, after }) if change.drifted => {
                    format!("{path} is {before} and should be {after}")
                }
                Some(Detail { path, before, after }) => format!("{path} changed from {before} to {after}"),
                None if change.drifted => format!("{} differs", attribute.name),
                None => format!("{} changed", attribute.name),
            })
            .collect();
        if change.reason == Some(Reason::Off) {
            return format!("start {} (drift): {}", change.address, reasons.join(", "));
        }
        if change.resource_type == KUBERNETES_NODE && change.action == Action::Create {
            return "join the cluster".to_owned();
        }
        let why = match (change.reason, change.drifted) {
            (_, true) if change.action == Action::Create => "because it was deleted outside hullctl (drift)".to_owned(),
            (Some(Reason::Tainted), _) => "which a failed creation has left".to_owned(),
            (Some(Reason::Deposed), _) => "the old one that an unfinished replacement has left".to_owned(),
            (Some(Reason::Requested), _) if reasons.is_empty() => "as asked for with --replace".to_owned(),
            (Some(Reason::Triggered), _) if reasons.is_empty() => {
                "because a resource in its replace_triggered_by changes".to_owned()
            }
            _ if reasons.is_empty() => return format!("{} {}", change.action, change.address),
            (_, true) => format!("because it was changed outside hullctl (drift): {}", reasons.join(", ")),
            (_, false) => format!("because {}", reasons.join(", ")),
        };
        format!("{} {}, {why}", change.action, change.address)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::store::NodeRecord;

    /// A worker that has one change.
    pub fn entry(index: usize, change: Change) -> SummaryEntry {
        let class = if change.action == Action::Update { Class::Harmless } else { Class::Destructive };
        let (unit, changes) = (format!("demo-worker-{index}"), vec![(change, class)]);
        let node = NodeRecord { group: "worker".into(), index: index as u32, ..NodeRecord::default() };
        SummaryEntry {
            proposal: Proposal { unit, changes, ..Proposal::default() },
            node: Some(node),
            action: UnitAction::Change,
            starts: false,
        }
    }

    #[test]
    fn a_summary_says_why_a_resource_goes_and_what_else_holds_for_its_unit() {
        let reasons = [Reason::Requested, Reason::Triggered, Reason::Tainted, Reason::Deposed].into_iter().enumerate();
        let each = reasons.map(|(index, reason)| {
            let action = if reason == Reason::Deposed { Action::Delete } else { Action::Replace };
            entry(index, Change { reason: Some(reason), ..Change::plain("disk.data".into(), action, Vec::new()) })
        });
        let mut entries: Vec<_> = each.collect();
        entries[0].proposal.loses_data = vec!["disk.data".into()];
        entries[1].proposal.from_new_templates = true;
        entries[2].proposal.provisional = true;
        let mut start = Change::plain("server.one".into(), Action::Update, vec!["power".into()]);
        start.attributes[0].detail = Some(Detail { path: "power".into(), before: "off".into(), after: "on".into() });
        let start = Change { reason: Some(Reason::Off), drifted: true, ..start };
        entries.push(SummaryEntry { starts: true, ..entry(4, start) });
        insta::assert_snapshot!(render(&Summary { entries, ..Summary::default() }).plain(), @r#"
        To start, since their machines are off:
          demo-worker-4: start server.one (drift): power is off and should be on
        Destructive:
          demo-worker-0: replace disk.data, as asked for with --replace
            This deletes data for good: all that is stored on disk.data.
          demo-worker-1: replace disk.data, because a resource in its replace_triggered_by changes
          demo-worker-2: replace disk.data, which a failed creation has left
          demo-worker-3: delete disk.data, the old one that an unfinished replacement has left
        Changed by new templates, not by the cluster file:
          demo-worker-1
        May change further, once the base's new outputs are known:
          demo-worker-2
        "#);
    }
}
