//! How a command ends: its report, its errors, and what to do next.

use anyhow::Result;
use console::{Style, Term};

use super::text::{counted, listed};
use super::{Text, log, markdown, print_bytes, print_json, summary};
use crate::cli::global::{App, Format, Global};
use crate::error::{Code, Coded};
use crate::operation::{Options, Report, Status, UnitStatus};
use crate::schedule::Outcome;

/// Prints the report of bootstrap, converge, check or destroy, and returns the exit code.
pub fn conclude(app: &App, command: &str, options: &Options, report: Result<Report>) -> Result<u8> {
    let report = report.unwrap_or_else(Report::of_error);
    app.terminal.close();
    let next = next_command(&app.global, command, options);
    let advice = advice(command, &next, &report);
    match app.global.output {
        Format::Markdown => print_bytes(markdown::render(command, &next, &report).as_bytes())?,
        Format::Json => {
            print_json(&report)?;
            advice.plain().lines().for_each(|line| tracing::info!("{line}"));
        }
        Format::Text => {
            let mut text = if command == "check" {
                summary::render(&report.summary).fitted(&Term::stdout())
            } else {
                Text::default()
            };
            tally(command, &report).into_iter().for_each(|line| text.heading(line));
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

/// One line on how the units stand.
pub fn tally(command: &str, report: &Report) -> Option<String> {
    let units = &report.units;
    let all = counted(units.len(), "unit");
    let parts = |counts: &[(usize, &str)]| {
        let some = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        some.collect::<Vec<_>>().join(", ")
    };
    let found = |status| units.iter().filter(|unit| unit.status == status).count();
    let ended = |outcome| units.iter().filter(|unit| unit.outcome == Some(outcome)).count();
    Some(match command {
        _ if units.is_empty() => return None,
        // A refusal's own message says that nothing was changed.
        _ if report.error.is_some() && ended(Outcome::NotStarted) + ended(Outcome::Unchanged) == units.len() => {
            return None;
        }
        _ if report.status == Status::InSync && found(UnitStatus::Ok) == units.len() => {
            format!("In sync: {all}, nothing to change.")
        }
        "check" => {
            let (ok, failed) = (found(UnitStatus::Ok), found(UnitStatus::Error));
            format!(
                "Of {all}: {}.",
                parts(&[(units.len() - ok - failed, "to change"), (failed, "failed"), (ok, "in sync")])
            )
        }
        "destroy" if report.status == Status::InSync => format!("Destroyed: {all}."),
        "bootstrap" if report.status == Status::InSync => format!("The cluster is complete: {all}."),
        _ => {
            let counts = [
                (ended(Outcome::Applied), "applied"),
                (ended(Outcome::Unchanged), "unchanged"),
                (ended(Outcome::Skipped), "skipped"),
                (ended(Outcome::Failed), "failed"),
                (ended(Outcome::NotStarted), "not started"),
            ];
            format!("Of {all}: {}.", parts(&counts))
        }
    })
}

/// The command that applies what a report has left, with the flags that chose it.
pub fn next_command(global: &Global, command: &str, options: &Options) -> String {
    let only = options.only.iter().map(|name| format!(" --only {name}"));
    let replace = options.replace.iter().map(|name| format!(" --replace {name}"));
    let switches = [(options.skip_hooks, " --skip-hooks"), (options.upgrade_plugins, " --upgrade-plugins")];
    let flags: String =
        only.chain(replace).chain(switches.iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_string())).collect();
    format!("{}{flags} --yes", global.command_line(if command == "check" { "converge" } else { command }))
}

/// The ID under which the operator can go on.
pub fn awaited_approval<'a>(command: &str, report: &'a Report) -> Option<&'a str> {
    let is_awaited = command == "check" || report.units.iter().any(|unit| unit.outcome == Some(Outcome::Skipped));
    report.approval_id.as_deref().filter(|_| is_awaited)
}

/// `next` is the [`next_command`].
pub fn advice(command: &str, next: &str, report: &Report) -> Text {
    let mut text = Text::default();
    report.notes.iter().for_each(|note| text.line(note));
    let mut text = text.fitted(&Term::stdout());
    if let Some(id) = awaited_approval(command, report) {
        text.line(format!("The destructive changes have the approval ID {id}."));
        text.line(format!("  to apply exactly these:  {next} --approve {id}"));
        text.line(format!("  to apply any:            {next} --allow-destructive"));
        text.line(format!("  to leave them, exit 0:   {next} --dismiss-destructive"));
    }
    text
}

/// Each error with the units that failed alike, and then the command's own.
pub fn errors(report: &Report) -> Vec<(Option<String>, &Coded)> {
    let alike = summary::grouped(report.failures(), |(_, error)| error.message.clone()).into_iter().map(|failures| {
        let (units, errors): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        (Some(listed(&units)), errors[0])
    });
    alike.chain(report.own_error().map(|error| (None, error))).collect()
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
