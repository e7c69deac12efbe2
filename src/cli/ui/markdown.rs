//! A report as a pull-request comment. Whatever comes from a file, a cloud or a hook is set as code, in which nothing
//! is a link, a mention or markup.

use super::conclusion::{awaited_approval, errors, tally};
use super::summary::{Fold, fold};
use super::text::{listed, printable};
use crate::error::Coded;
use crate::operation::{Report, Status};

/// GitHub refuses a comment of more than 65,536 characters. These leave room for what the workflow adds.
const ROOM_FOR_ERRORS: usize = 15_000;
const ROOM_FOR_NOTES: usize = 5_000;
const ROOM_FOR_CHANGES: usize = 35_000;
const LONGEST_TEXT: usize = 1_500;

/// `next` is the command that applies what the report has left.
pub fn render(command: &str, next: &str, report: &Report) -> String {
    let verdict = match report.status {
        Status::InSync if command == "destroy" => "done",
        Status::InSync => "in sync",
        Status::Changed => "changes to apply",
        Status::Destructive => "destructive changes need approval",
        Status::Error => "failed",
    };
    let mut blocks = vec![format!("### hullctl {command}: {verdict}")];
    blocks.extend(tally(command, report));
    if let Some(id) = awaited_approval(command, report) {
        let apply = fenced(&format!("{next} --approve {id}"));
        blocks.push(format!("The approval ID is `{id}`. To apply exactly these destructive changes:\n\n{apply}"));
    }
    blocks
        .extend(within(ROOM_FOR_ERRORS, errors(report).iter().map(|(units, error)| describe(units.as_deref(), error))));
    let summary = &report.summary;
    let warnings = summary.warnings.iter().map(|warning| format!("**Warning:** {}", code(warning)));
    let notes = report.notes.iter().map(|note| format!("**Note:** {}", code(note)));
    blocks.extend(within(ROOM_FOR_NOTES, warnings.chain(notes)));
    blocks.extend(within(ROOM_FOR_CHANGES, changes(&fold(summary))));
    if !summary.deferred.is_empty() {
        blocks.push(format!(
            "#### Deferred until the base's outputs have changed\n\n{}",
            code(&listed(&summary.deferred))
        ));
    }
    blocks.join("\n\n") + "\n"
}

/// The worst first, so that what doesn't fit is what matters least.
fn changes(folds: &[Fold]) -> Vec<String> {
    let mut blocks = Vec::new();
    for section in folds.chunk_by(|one, other| one.section == other.section).rev() {
        blocks.push(format!("#### {}", section[0].section.title()));
        for fold in section {
            let names = fold.names().map(|names| format!(": {}", code(&names))).unwrap_or_default();
            let lines = within(ROOM_FOR_CHANGES / 2, fold.changes().iter().map(|change| code(change)));
            let lines: String = lines.iter().map(|line| format!("\n  - {line}")).collect();
            blocks.push(format!("- **{}**{names}{lines}", code(&fold.subject())));
        }
    }
    blocks
}

fn describe(units: Option<&str>, error: &Coded) -> String {
    let place = units.map(|units| format!(" in {}", code(units))).unwrap_or_default();
    let hint = error.code.hint().map(|hint| format!("\n\n{hint}")).unwrap_or_default();
    format!("**Error**{place}:\n\n{}{hint}", fenced(&error.to_string()))
}

/// The first blocks that fit in so many bytes, and word of the others.
fn within(mut room: usize, blocks: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut blocks: Vec<_> = blocks.into_iter().collect();
    let fits = |block: &&String| room.checked_sub(block.len() + 5).map(|left| room = left).is_some();
    let shown = blocks.iter().take_while(fits).count();
    let hidden = blocks.split_off(shown).len();
    blocks
        .extend((hidden > 0).then(|| format!("**{hidden} more don't fit here.** `hullctl check -o json` lists all.")));
    blocks
}

fn code(text: &str) -> String {
    let text = shortened(text).replace('\n', " ");
    let (ticks, pad) = (ticks(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

fn fenced(text: &str) -> String {
    let text = shortened(text);
    let ticks = ticks(&text, 3);
    format!("{ticks}text\n{text}\n{ticks}")
}

/// More backticks than the text has in a row, so that it can't end the code.
fn ticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|letter| letter != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

fn shortened(text: &str) -> String {
    let text = printable(text);
    if text.len() <= LONGEST_TEXT { text } else { format!("{} …", &text[..text.floor_char_boundary(LONGEST_TEXT)]) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Action, Change};
    use crate::error::Code;
    use crate::operation::{UnitReport, UnitStatus};
    use crate::runner::{Intent, SummaryEntry};
    use crate::schedule::{Class, Proposal};

    #[test]
    fn text_cannot_end_the_code_that_holds_it() {
        assert_eq!(code("a`` @all\n# b\r"), "``` a`` @all # b\\r ```");
        assert_eq!(fenced("```\n<img>"), "````text\n```\n<img>\n````");
    }

    #[test]
    fn five_thousand_nodes_that_all_differ_fit_in_a_comment_with_the_worst_first() {
        let mut report = Report { approval_id: Some("0123456789abcdef".into()), ..Report::default() };
        for index in 0..5000 {
            let unit = format!("demo-worker-{index}");
            let (action, class) =
                if index == 4999 { (Action::Replace, Class::Destructive) } else { (Action::Update, Class::Harmless) };
            let change = Change::plain(format!("disk.data[{index}]"), action, vec!["größe".into()]);
            let proposal = Proposal { unit: unit.clone(), changes: vec![(change, class)], ..Proposal::default() };
            report.summary.entries.push(SummaryEntry { proposal, node: None, intent: Intent::Change });
            report.summary.warnings.push(format!("{unit} is being applied by another run."));
            let error = Some(Coded::new(Code::Engine, format!("{index} {}", "ü`".repeat(600))));
            let (status, changes) = (UnitStatus::Error, Vec::new());
            report.units.push(UnitReport {
                name: unit,
                group: None,
                status,
                outcome: None,
                changes,
                error,
                seconds: 0.0,
            });
        }
        let comment = render("check", "hullctl converge --yes", &report);
        assert!(comment.len() < 64_000, "{}", comment.len());
        for kept in ["--approve 0123456789abcdef", "replace disk.data[4999]", "more don't fit here"] {
            assert!(comment.contains(kept), "{kept}");
        }
    }
}
