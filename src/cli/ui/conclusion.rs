//! How a command ends: its report, its errors, and what to do next.

use anyhow::Result;
use console::{Style, Term};

use super::findings::{Invocation, OUTDATED, certificates, errors};
use super::text::listed;
use super::{Text, diff, log, markdown, print_bytes, print_json};
use crate::cli::global::{App, Format};
use crate::error::{Code, Coded, Refusal};
use crate::operation::{Options, Report, Status};

/// Prints the report of bootstrap, converge, check or destroy, and returns the exit code.
pub fn conclude(app: &App, command: &str, options: &Options, report: Result<Report>) -> Result<u8> {
    let mut report = report.unwrap_or_else(Report::of_error);
    app.terminal.close();
    let (invocation, shows_diff) = (Invocation::new(&app.global, command, options), app.terminal.preferences().diff);
    let advice = advice(&invocation, &report);
    match app.global.output {
        Format::Markdown => print_bytes(markdown::render(&invocation, &report).as_bytes())?,
        Format::Json => {
            // The values may be there only for a prompt's sake.
            for change in report.units.iter_mut().flat_map(|unit| &mut unit.changes).filter(|_| !shows_diff) {
                (change.before, change.after) = (None, None);
            }
            print_json(&report)?;
            advice.plain().lines().for_each(|line| tracing::info!("{line}"));
        }
        Format::Text => {
            let mut text = Text::default();
            // The other commands have shown their summary before they asked.
            if invocation.is_preview {
                text.append(diff::before_summary(&report.summary, shows_diff, &Term::stdout()));
            }
            invocation.tally(&report).into_iter().for_each(|line| text.heading(line));
            if let Some(expiry) = report.certificates_expire_at.filter(|_| invocation.is_preview) {
                text.line(certificates(expiry));
            }
            if command == "bootstrap" && report.status == Status::InSync && !report.units.is_empty() {
                text.line(format!("`{}` shows its nodes.", app.global.command_line("status")));
            }
            text.append(advice);
            text.print()?;
        }
    }
    print_errors(&report);
    Ok(report.exit_code())
}

/// The report's notes, and the ways to go on.
pub fn advice(invocation: &Invocation, report: &Report) -> Text {
    let mut text = Text::default();
    report.notes.iter().for_each(|note| text.line(note));
    if invocation.is_preview && !report.outdated.is_empty() {
        text.line(format!("{OUTDATED}: {}", listed(&report.outdated)));
    }
    let mut text = text.fitted(&Term::stdout());
    // This refusal comes before any summary, and an ID is offered only for what was shown.
    if matches!(report.error.as_ref().and_then(|error| error.refusal.as_deref()), Some(Refusal::StaleApproval { .. })) {
        return text;
    }
    let (Some(id), next) = (invocation.offered_plan(report), &invocation.next_command) else { return text };
    text.line(format!("These changes have the plan ID {id}."));
    text.line(format!("  to apply exactly these:  {next} --approve {id}"));
    if let Some(id) = &report.approval_id {
        text.line(format!("The destructive ones alone have the approval ID {id}."));
        text.line(format!("  to apply any:            {next} --allow-destructive"));
        text.line(format!("  to leave them, exit 0:   {next} --dismiss-destructive"));
    }
    text
}

pub fn print_errors(report: &Report) {
    errors(report).into_iter().for_each(|(units, error)| print_error(units.as_deref(), error));
}

/// Help, or what is wrong with the command line.
pub fn print_usage(error: &clap::Error) {
    if error.use_stderr() && log::start_if_json_is_asked_for() {
        let message = error.to_string();
        print_error(None, &Coded::new(Code::InvalidInput, message.trim_start_matches("error: ").trim_end()));
    } else {
        let _ = error.print();
    }
}

pub fn print_error(units: Option<&str>, error: &Coded) {
    if log::is_json() {
        return tracing::error!(
            unit = units,
            code = serde_json::json!(error.code).as_str(),
            hint = error.code.hint(),
            "{error}"
        );
    }
    let told = error.to_string();
    let (mut text, red) = (Text::default(), Style::new().red().bold());
    match units {
        Some(units) => {
            text.styled(red, format!("error in {units}:"));
            told.lines().for_each(|line| text.line(format!("  {line}")));
        }
        None => {
            let mut lines = told.lines();
            text.styled(red, format!("error: {}", lines.next().unwrap_or_default()));
            lines.for_each(|line| text.line(format!("  {line}")));
        }
    }
    error.code.hint().into_iter().for_each(|hint| text.styled(Style::new().cyan(), format!("hint: {hint}")));
    text.fitted(&Term::stderr()).say();
}
