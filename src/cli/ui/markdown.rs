//! A report as a pull-request comment. Whatever comes from a file, a cloud or a hook is set as code, in which nothing
//! is a link, a mention or markup.

use super::diff::{self, Diff};
use super::findings::{Invocation, OUTDATED, errors};
use super::summary::{DELETES_DATA, Fold, fold, remarks};
use super::text::{counted, listed, printable};
use crate::error::Coded;
use crate::operation::{Report, Status};

/// GitHub refuses a comment of more than 65,536 characters. These leave room for what the workflow adds.
const ROOM: usize = 62_000;
const ROOM_FOR_ERRORS: usize = 15_000;
const ROOM_FOR_NOTES: usize = 5_000;
const ROOM_FOR_CHANGES: usize = 35_000;
/// What a diff needs beside its title and lines.
const FRAME_OF_A_DIFF: usize = 300;
const LEAST_ROOM_FOR_A_DIFF: usize = 4_000;
const LONGEST_TEXT: usize = 1_500;

pub fn render(invocation: &Invocation, report: &Report) -> String {
    let (command, plan_id) = (invocation.command, invocation.offered_plan(report));
    let verdict = match report.status {
        Status::InSync if command == "destroy" => "done",
        Status::InSync => "in sync",
        Status::Changed => "changes to apply",
        Status::Destructive => "destructive changes need approval",
        Status::Error => "failed",
    };
    let mut blocks = vec![format!("### hullctl {command}: {verdict}")];
    blocks.extend(invocation.tally(report));
    if let Some(id) = plan_id {
        let apply = fenced(&format!("{} --approve {id}", invocation.next_command));
        blocks.push(format!("The plan ID is `{id}`. To apply exactly these changes:\n\n{apply}"));
        let approval = report.approval_id.iter();
        blocks.extend(approval.map(|id| format!("The destructive ones alone have the approval ID `{id}`.")));
    }
    blocks
        .extend(within(ROOM_FOR_ERRORS, errors(report).iter().map(|(units, error)| describe(units.as_deref(), error))));
    let summary = &report.summary;
    let warnings = summary.warnings.iter().map(|warning| format!("**Warning:** {}", code(warning)));
    let notes = report
        .notes
        .iter()
        .filter(|note| !summary.warnings.contains(note))
        .map(|note| format!("**Note:** {}", code(note)));
    blocks.extend(within(ROOM_FOR_NOTES, warnings.chain(notes)));
    let folds = fold(summary);
    blocks.extend(within(ROOM_FOR_CHANGES, changes(&folds)));
    blocks.extend(remarks(summary).iter().map(|(title, units)| format!("#### {title}\n\n{}", code(units))));
    if invocation.is_preview && !report.outdated.is_empty() {
        blocks.push(format!("{OUTDATED}: {}", code(&listed(&report.outdated))));
    }
    let used: usize = blocks.iter().map(|block| block.len() + 2).sum();
    blocks.extend(diffs(&folds, ROOM.saturating_sub(used)));
    // For a workflow to read. No text from elsewhere can be the last line.
    blocks.extend(plan_id.map(|id| format!("<!-- planId: {id} -->")));
    blocks.join("\n\n") + "\n"
}

/// The worst first. Each may take half of the room that is left, so that a long one doesn't crowd out the others.
fn diffs(folds: &[Fold], mut room: usize) -> Vec<String> {
    let mut diffs = diff::of(folds);
    diffs.sort_by_key(|diff| std::cmp::Reverse(diff.units.section));
    let mut blocks = Vec::from_iter((!diffs.is_empty()).then(|| "#### Diff".to_owned()));
    for (at, diff) in diffs.iter().enumerate() {
        if room < LEAST_ROOM_FOR_A_DIFF {
            blocks.push(left_out(diffs.len() - at, "more diff"));
            break;
        }
        let block = folded(diff, if at + 1 == diffs.len() { room } else { room / 2 });
        room = room.saturating_sub(block.len() + 2);
        blocks.push(block);
    }
    blocks
}

fn folded(diff: &Diff, room: usize) -> String {
    let names = diff.units.names().map(|names| format!(": {}", html_code(&names))).unwrap_or_default();
    let title = format!("<summary>{}{names}</summary>", html_code(&diff.units.subject()));
    let mut room = room.saturating_sub(title.len() + FRAME_OF_A_DIFF);
    let mut lines: Vec<_> = diff.patch_lines().map(|line| printable(&line).replace('\n', " ")).collect();
    let ticks = ticks(&lines.concat(), 3);
    room = room.saturating_sub(2 * ticks.len());
    let shown = lines.iter().take_while(|line| room.checked_sub(line.len() + 1).map(|left| room = left).is_some());
    let hidden = lines.split_off(shown.count()).len();
    let code = if lines.is_empty() { String::new() } else { format!("{ticks}diff\n{}\n{ticks}\n\n", lines.join("\n")) };
    let cut = if hidden > 0 { format!("\n\n{}", left_out(hidden, "more line")) } else { String::new() };
    format!("<details>{title}\n\n{code}</details>{cut}")
}

fn left_out(count: usize, noun: &str) -> String {
    format!("**No room here for {}.** `--diff` shows all.", counted(count, noun))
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
            let lost = fold.lost_data().map(|lost| format!("\n  - **{DELETES_DATA}** {}.", code(&lost)));
            let lines = lines + &lost.unwrap_or_default();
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

/// Within HTML, backticks mean nothing.
fn html_code(text: &str) -> String {
    format!("<code>{}</code>", shortened(text).replace('&', "&amp;").replace('<', "&lt;").replace('\n', " "))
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
    use crate::cli::ui::summary::tests::entry;
    use crate::engine::{Action, Change, PlanValue};
    use crate::error::Code;
    use crate::operation::{UnitReport, UnitStatus};

    fn comment(report: &Report) -> String {
        render(
            &Invocation { command: "check", is_preview: true, next_command: "hullctl converge --yes".into() },
            report,
        )
    }

    fn setting(address: String, action: Action, value: &str) -> Change {
        let after = PlanValue::from(&serde_json::json!({"größe": value}));
        Change { before: PlanValue::NULL, after, ..Change::plain(address, action, vec!["größe".into()]) }
    }

    #[test]
    fn a_long_diff_is_cut_outside_its_fold_and_leaves_room_for_the_next() {
        let mut report = Report::default();
        let values = ["```\n</details>\u{7}\n".repeat(9000), "`".repeat(70_000), "short".to_owned()];
        let changes =
            values.iter().enumerate().map(|(at, value)| entry(at, setting(format!("a.b{at}"), Action::Update, value)));
        report.summary.entries.extend(changes);
        let comment = comment(&report);
        assert!(comment.len() < 64_000, "{}", comment.len());
        for kept in
            ["````diff\n@@ update a.b0 @@", "+     </details>\\u{7}\n", "</details>\n\n**No room here for", "\"short\""]
        {
            assert!(comment.contains(kept), "{kept}");
        }
    }

    #[test]
    fn text_cannot_end_the_code_that_holds_it() {
        assert_eq!(code("a`` @all\n# b\r"), "``` a`` @all # b\\r ```");
        assert_eq!(html_code("</code>\n\n&lt;"), "<code>&lt;/code>  &amp;lt;</code>");
        assert_eq!(fenced("```\n<img>"), "````text\n```\n<img>\n````");
    }

    #[test]
    fn five_thousand_nodes_that_all_differ_fit_in_a_comment_with_the_worst_first() {
        let mut report = Report { plan_id: Some("0123456789abcdef".into()), ..Report::default() };
        for index in 0..5000 {
            let unit = format!("demo-worker-{index}");
            let action = if index == 4999 { Action::Replace } else { Action::Update };
            report.summary.entries.push(entry(index, setting(format!("disk.data[{index}]"), action, "1")));
            report.summary.warnings.push(format!("{unit} is being applied by another run."));
            let error = Some(Coded::new(Code::Engine, format!("{index} {}", "ü`".repeat(600))));
            report.units.push(UnitReport { name: unit, status: UnitStatus::Error, error, ..UnitReport::default() });
        }
        let comment = comment(&report);
        assert!(comment.len() < 64_000, "{}", comment.len());
        for kept in [
            "--approve 0123456789abcdef",
            "replace disk.data[4999]",
            "more don't fit here",
            "@@ replace disk.data[4999]",
            "more diffs",
        ] {
            assert!(comment.contains(kept), "{kept}");
        }
    }
}
