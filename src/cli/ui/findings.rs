//! What a report comes to, in the words that every format shares.

use super::text::{counted, grouped, listed};
use crate::cli::global::Global;
use crate::config::shell_word;
use crate::error::{Code, Coded};
use crate::operation::{Options, Report, Status, UnitStatus};
use crate::schedule::Outcome;

/// The command that made a report.
pub struct Invocation<'a> {
    pub command: &'a str,
    /// It only looks: a check, or a dry run.
    pub is_preview: bool,
    /// The command line that applies what the report has left, with the flags that chose it.
    pub next_command: String,
}

impl<'a> Invocation<'a> {
    pub fn new(global: &Global, command: &'a str, options: &Options) -> Self {
        let mut next_command = global.command_line(if command == "check" { "converge" } else { command });
        for (flag, names) in [("--only", &options.only), ("--replace", &options.replace), ("--remove", &options.remove)]
        {
            next_command.extend(names.iter().map(|name| format!(" {flag} {}", shell_word(name))));
        }
        let switches = [
            (" --skip-hooks", options.skip_hooks),
            (" --skip-inventory", options.skip_inventory),
            (" --upgrade-plugins", options.upgrade_plugins),
            (" --stored-templates", options.stored_templates),
        ];
        next_command.extend(switches.iter().filter(|(_, on)| *on).map(|(flag, _)| *flag));
        Self { command, is_preview: command == "check" || options.dry_run, next_command: next_command + " --yes" }
    }

    /// One line on how the units stand, and on any strays.
    pub fn tally(&self, report: &Report) -> Option<String> {
        let deleted = report.strays.iter().filter(|stray| stray.deleted).count();
        let of_strays = [(deleted, "Deleted"), (report.strays.len() - deleted, "In the cloud and in no state")];
        let of_strays = of_strays.iter().filter(|(count, _)| *count > 0);
        let of_strays = of_strays.map(|(count, what)| format!("{what}: {}.", counted(*count, "stray")));
        let sentences: Vec<_> = self.tally_of_units(report).into_iter().chain(of_strays).collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    fn tally_of_units(&self, report: &Report) -> Option<String> {
        let units = &report.units;
        let all = counted(units.len(), "unit");
        let of_all = |counts: &[(usize, &str)]| {
            let some = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
            format!("Of {all}: {}.", some.collect::<Vec<_>>().join(", "))
        };
        let found = |status| units.iter().filter(|unit| unit.status == status).count();
        let ended = |outcome| units.iter().filter(|unit| unit.outcome == Some(outcome)).count();
        Some(match self.command {
            _ if units.is_empty() => return None,
            // A refusal's own message says that nothing was changed.
            _ if report.error.is_some() && ended(Outcome::NotStarted) + ended(Outcome::Unchanged) == units.len() => {
                return None;
            }
            _ if report.status == Status::InSync && found(UnitStatus::Ok) == units.len() => {
                format!("In sync: {all}, nothing to change.")
            }
            _ if self.is_preview => {
                let [failed, busy, ok, unchecked] =
                    [UnitStatus::Error, UnitStatus::Busy, UnitStatus::Ok, UnitStatus::Unchecked].map(found);
                of_all(&[
                    (units.len() - failed - busy - ok - unchecked, "to change"),
                    (failed, "failed"),
                    (busy, "being applied"),
                    (ok, "in sync"),
                    (unchecked, "not checked"),
                ])
            }
            "destroy" if report.status == Status::InSync => format!("Destroyed: {all}."),
            "bootstrap" if report.status == Status::InSync => format!("The cluster is complete: {all}."),
            _ => of_all(&[
                (ended(Outcome::Applied), "applied"),
                (ended(Outcome::Unchanged), "unchanged"),
                (ended(Outcome::Skipped), "skipped"),
                (ended(Outcome::Failed), "failed"),
                (ended(Outcome::NotStarted), "not started"),
            ]),
        })
    }

    /// The plan ID, if the changes that it pins wait for the operator.
    pub fn offered_plan<'r>(&self, report: &'r Report) -> Option<&'r str> {
        let is_refused = report.error.as_ref().is_some_and(|error| error.code == Code::ApprovalRequired);
        let has_skipped = report.units.iter().any(|unit| unit.outcome == Some(Outcome::Skipped))
            || report.strays.iter().any(|stray| !stray.deleted && stray.kept.is_none());
        report.plan_id.as_deref().filter(|_| self.is_preview || is_refused || has_skipped)
    }
}

/// Goes before the names of [`Report::outdated`].
pub const OUTDATED: &str = "Made with an older cloud config (`converge --replace outdated` makes them anew)";

/// When the first of the masters' certificates expires.
pub fn certificates(expiry: jiff::Timestamp) -> String {
    let day = expiry.strftime("%F");
    match expiry.duration_since(jiff::Timestamp::now()) {
        left if left.is_negative() => format!("The certificates expired on {day}."),
        left => format!("The certificates expire on {day}, in {}.", counted(left.as_hours() as usize / 24, "day")),
    }
}

/// Each error with the units that failed alike, and then the command's own.
pub fn errors(report: &Report) -> Vec<(Option<String>, &Coded)> {
    let alike = grouped(report.failures(), |(_, error)| error.message.clone()).into_iter().map(|failures| {
        let (units, errors): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        (Some(listed(&units)), errors[0])
    });
    alike.chain(report.own_error().map(|error| (None, error))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::UnitReport;

    #[test]
    fn a_unit_that_was_not_checked_is_neither_in_sync_nor_to_change() {
        let statuses = [UnitStatus::Ok, UnitStatus::Changed, UnitStatus::Unchecked, UnitStatus::Unchecked];
        let units = statuses.map(|status| UnitReport { status, ..UnitReport::default() }).into();
        let report = Report { units, ..Report::of_error(Coded::interrupted().into()) };
        let check = Invocation { command: "check", is_preview: true, next_command: String::new() };
        assert_eq!(check.tally(&report).unwrap(), "Of 4 units: 1 to change, 1 in sync, 2 not checked.");
    }
}
