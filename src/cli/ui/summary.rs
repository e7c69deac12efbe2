//! A command's findings in words, with like changes folded together and destructive ones set apart.

use std::collections::HashMap;
use std::hash::Hash;

use console::Style;

use super::Text;
use super::text::{counted, listed};
use crate::config::MASTERS;
use crate::engine::{Action, Change, Detail};
use crate::runner::{Intent, Summary, SummaryEntry};
use crate::schedule::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Create,
    Harmless,
    Disruptive,
    Destructive,
}

/// Units of one group that change alike.
pub struct Fold<'a> {
    pub section: Section,
    entries: Vec<&'a SummaryEntry>,
}

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Create => "To create",
            Self::Harmless => "To change, disturbing no node",
            Self::Disruptive => "To change, taking nodes out of service in turn",
            Self::Destructive => "Destructive",
        }
    }

    fn of(entry: &SummaryEntry) -> Self {
        match (entry.proposal.class(), entry.intent) {
            (Some(Class::Destructive), _) => Self::Destructive,
            (_, Intent::Create) => Self::Create,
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
            Section::Harmless | Section::Disruptive => Style::new().yellow(),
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
        }
    }
    if !summary.deferred.is_empty() {
        text.heading("Deferred until the base's outputs have changed:");
        text.line(format!("  {}", listed(&summary.deferred)));
    }
    summary.warnings.iter().for_each(|warning| text.styled(Style::new().yellow(), format!("Warning: {warning}")));
    text
}

/// By section, and within one in the cluster's order.
pub fn fold(summary: &Summary) -> Vec<Fold<'_>> {
    let groups = grouped(&summary.entries, |entry| shape(entry)).into_iter();
    let mut folds: Vec<_> = groups.map(|entries| Fold { section: Section::of(entries[0]), entries }).collect();
    folds.sort_by_key(|fold| fold.section);
    folds
}

/// Those that have the same key together, in the order in which each key first comes.
pub fn grouped<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// The same for units that change alike.
fn shape(entry: &SummaryEntry) -> String {
    let section = Section::of(entry);
    let changes = entry.proposal.changes.iter().filter(|_| section != Section::Create).map(|(change, _)| {
        let names: Vec<_> = change.attributes.iter().map(|attribute| &attribute.name).collect();
        (&change.address, change.action, change.drifted, change.reason, names)
    });
    let group = entry.node.as_ref().map(|node| (&node.group, &node.machine_type));
    format!("{:?}", (section, group, entry.intent, entry.proposal.left_over, changes.collect::<Vec<_>>()))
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

    pub fn changes(&self) -> Vec<String> {
        let first = self.entries[0];
        let changes = &first.proposal.changes;
        let mut lines: Vec<_> = match (self.section, first.intent) {
            (Section::Create, _) if first.node.is_some() => Vec::new(),
            (Section::Create, _) => {
                vec![counted(changes.iter().filter(|(change, _)| change.action.creates()).count(), "resource")]
            }
            (_, Intent::Delete) => vec![format!(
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
        let why = match (change.action, change.drifted) {
            (Action::Create, true) => ", because it was deleted outside hullctl (drift)".to_owned(),
            _ if change.clears_a_remnant() => ", which a failed creation has left".to_owned(),
            (Action::Replace, _) if reasons.is_empty() => ", as asked for or along with another resource".to_owned(),
            _ if reasons.is_empty() => String::new(),
            (_, true) => format!(", because it was changed outside hullctl (drift): {}", reasons.join(", ")),
            (_, false) => format!(", because {}", reasons.join(", ")),
        };
        format!("{} {}{why}", change.action, change.address)
    }
}
