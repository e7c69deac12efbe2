//! What `watch` prints after each round.

use anyhow::Result;

use super::conclusion::{advice, print_errors};
use super::findings::Invocation;
use super::{Text, print_bytes, summary};
use crate::cli::global::{Format, Global};
use crate::operation::{Options, Report};

#[derive(Default)]
pub struct Rounds {
    /// The last round's findings, which are not repeated.
    told: String,
}

impl Rounds {
    pub fn print(&mut self, global: &Global, report: &Report) -> Result<()> {
        if global.output == Format::Json {
            print_bytes(format!("{}\n", serde_json::to_string(report)?).as_bytes())?;
        } else {
            self.text(global, report).print()?;
        }
        print_errors(report);
        Ok(())
    }

    fn text(&mut self, global: &Global, report: &Report) -> Text {
        let command = if report.units.iter().any(|unit| unit.outcome.is_some()) { "converge" } else { "check" };
        let invocation = Invocation::new(global, command, &Options::default());
        let tally = invocation.tally(report).unwrap_or_else(|| "The round has failed.".to_owned());
        let mut text = Text::default();
        text.heading(format!("{:.0} {tally}", jiff::Timestamp::now()));
        let mut findings = summary::render(&report.summary).fitted(&console::Term::stdout());
        findings.append(advice(&invocation, report));
        if std::mem::replace(&mut self.told, findings.plain()) != self.told {
            text.append(findings);
        }
        text
    }
}
