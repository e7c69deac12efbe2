//! The full diff: each attribute's old and new value, once for all the nodes that change alike.

mod lines;
#[cfg(test)]
mod tests;

use console::{Style, Term};

use self::lines::{Line, Sign};
use super::Text;
use super::summary::{self, Fold};
use super::text::{grouped, listed};
use crate::engine::UNKNOWN;
use crate::runner::{Summary, SummaryEntry};

const OWN_NAME: &str = "<node>";

/// Of units whose diffs differ in nothing but values.
pub struct Diff<'a> {
    pub units: Fold<'a>,
    lines: Vec<Line>,
}

/// In the order of the folds.
pub fn of<'a>(folds: &[Fold<'a>]) -> Vec<Diff<'a>> {
    let mut diffs = Vec::new();
    for fold in folds {
        let each = fold.entries.iter().map(|entry| (*entry, unit_lines(entry))).filter(|(_, lines)| !lines.is_empty());
        for alike in grouped(each, |(_, lines)| lines.iter().map(|line| line.frame.clone()).collect::<Vec<_>>()) {
            let (entries, lines): (Vec<_>, Vec<_>) = alike.into_iter().unzip();
            let names: Vec<_> = entries.iter().map(|entry| entry.proposal.unit.as_str()).collect();
            diffs.push(Diff { lines: merged(&names, &lines), units: Fold { section: fold.section, entries } });
        }
    }
    diffs
}

/// The summary, after the diff if that is wanted. Only the summary is fitted: spaces within values must stay.
pub fn before_summary(found: &Summary, shows_diff: bool, screen: &Term) -> Text {
    let mut text = if shows_diff { render(&summary::fold(found)) } else { Text::default() };
    text.append(summary::render(found).fitted(screen));
    text
}

fn render(folds: &[Fold]) -> Text {
    let mut text = Text::default();
    for Diff { units, lines } in of(folds) {
        text.heading(format!(
            "{}{}:",
            units.subject(),
            units.names().map(|all| format!(" ({all})")).unwrap_or_default()
        ));
        for line in lines {
            let (sign, style) = match line.frame.sign {
                Sign::Heading => ("", Style::new().bold()),
                Sign::Comment => ("  ", Style::new().dim()),
                Sign::Same => ("  ", Style::new()),
                Sign::Add => ("+ ", Style::new().green()),
                Sign::Remove => ("- ", Style::new().red()),
                Sign::Change => ("~ ", Style::new().yellow()),
            };
            let style = if line.frame.forces_replacement { Style::new().red().bold() } else { style };
            let indent = " ".repeat((4 * line.frame.depth).max(2));
            text.styled(style, format!("{indent}{sign}{}", line.text()));
        }
        text.line("");
    }
    text
}

impl Diff<'_> {
    /// With the signs in the first column, where a highlighter of diffs looks for them.
    pub fn patch_lines(&self) -> impl Iterator<Item = String> {
        self.lines.iter().map(|line| {
            let sign = match line.frame.sign {
                Sign::Heading => return format!("@@ {} @@", line.text()),
                Sign::Comment | Sign::Same => ' ',
                Sign::Add => '+',
                Sign::Remove => '-',
                Sign::Change => '!',
            };
            format!("{sign} {}{}", "  ".repeat(line.frame.depth), line.text())
        })
    }
}

fn unit_lines(entry: &SummaryEntry) -> Vec<Line> {
    if entry.proposal.unplanned && entry.proposal.changes.is_empty() {
        return vec![Line::plain(Sign::Comment, 0, "# known only once what it builds on exists".to_owned())];
    }
    let changes = entry.proposal.changes.iter().map(|(change, _)| change);
    changes.chain(&entry.proposal.outputs).flat_map(lines::of_change).collect()
}

/// One diff for units whose lines have the same frames. Every value in which they differ is still told: below its
/// line if it says what a unit becomes, and otherwise, as with the IDs of old machines, at the end.
fn merged(units: &[&str], each: &[Vec<Line>]) -> Vec<Line> {
    let (mut lines, mut own_values, mut uses_name) = (Vec::new(), OwnValues::default(), false);
    for (at, first) in each[0].iter().enumerate() {
        let all = || units.iter().copied().zip(each.iter().map(|lines| &lines[at]));
        let old = common(all().map(|(unit, line)| (unit, &line.old)), &mut uses_name);
        let new = common(all().map(|(unit, line)| (unit, &line.new)), &mut uses_name);
        let frame = first.frame.clone();
        match (old, new) {
            (Some(old), Some(new)) => lines.push(Line { frame, old, new }),
            (None, Some(new)) if !frame.forces_replacement && new.as_deref().is_none_or(|new| new == UNKNOWN) => {
                let values = all().map(|(_, line)| line.old.as_deref().unwrap_or_default()).collect();
                lines.push(Line { old: Some(own_values.placeholder(&frame.label, values)), new, frame });
            }
            _ => {
                let depth = frame.depth + 1;
                lines.push(Line { frame, old: None, new: Some("(differs by node)".to_owned()) });
                for alike in grouped(all(), |(_, line)| line.values()) {
                    let names: Vec<_> = alike.iter().map(|(unit, _)| *unit).collect();
                    let told = format!("{}: {}", names.join(", "), alike[0].1.values());
                    lines.push(Line::plain(first.frame.sign, depth, told));
                }
            }
        }
    }
    if uses_name || !own_values.0.is_empty() {
        lines.push(Line::plain(Sign::Heading, 0, "each node's own values".to_owned()));
    }
    lines
        .extend(uses_name.then(|| Line::plain(Sign::Comment, 1, format!("{OWN_NAME} is its name: {}", listed(units)))));
    lines.extend(own_values.lines(units));
    lines
}

/// The value that all the units have, but perhaps for their names within it.
fn common<'a>(
    values: impl Iterator<Item = (&'a str, &'a Option<String>)>,
    uses_name: &mut bool,
) -> Option<Option<String>> {
    fn agreed(mut values: impl Iterator<Item = Option<String>>) -> Option<Option<String>> {
        values.next().filter(|first| values.all(|other| other == *first))
    }
    let values: Vec<_> = values.collect();
    agreed(values.iter().map(|(_, value)| (*value).clone())).or_else(|| {
        let nameless = values.iter().map(|(unit, value)| value.as_ref().map(|value| value.replace(unit, OWN_NAME)));
        agreed(nameless).inspect(|_| *uses_name = true)
    })
}

/// By placeholder, the value of each unit.
#[derive(Default)]
struct OwnValues<'a>(Vec<(String, Vec<&'a str>)>);

impl<'a> OwnValues<'a> {
    /// It is named after the first attribute that has these values.
    fn placeholder(&mut self, label: &str, values: Vec<&'a str>) -> String {
        if let Some((known, _)) = self.0.iter().find(|(_, known)| *known == values) {
            return known.clone();
        }
        let name = label.strip_suffix(" = ").unwrap_or("value");
        let (mut placeholder, mut number) = (format!("<{name}>"), 1);
        while placeholder == OWN_NAME || self.0.iter().any(|(taken, _)| *taken == placeholder) {
            number += 1;
            placeholder = format!("<{name} {number}>");
        }
        self.0.push((placeholder.clone(), values));
        placeholder
    }

    fn lines(&self, units: &[&str]) -> impl Iterator<Item = Line> {
        units.iter().enumerate().filter(|_| !self.0.is_empty()).map(|(at, unit)| {
            let values: Vec<_> = self.0.iter().map(|(name, values)| format!("{name} {}", values[at])).collect();
            Line::plain(Sign::Comment, 1, format!("{unit}: {}", values.join(", ")))
        })
    }
}
