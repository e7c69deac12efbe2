//! The wording of the question whether to apply, and the reading of its answer.

use std::fmt;

use dialoguer::Input;
use dialoguer::theme::Theme;

use super::summary::Section;
use super::text::{counted, listed, printable};
use crate::runner::Summary;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Answer {
    Yes,
    #[default]
    No,
    ShowDiff,
}

/// The first question, and what to say before it if `units` are not all that the summary has shown.
pub fn about_changes(summary: &Summary, units: &[String], dismisses_destructive: bool) -> (Option<String>, String) {
    let destructive = summary.entries.iter().filter(|entry| Section::of(entry) == Section::Destructive);
    let others = destructive.filter(|entry| !units.contains(&entry.proposal.unit)).count();
    if others == 0 {
        return (None, format!("Apply the changes to {}?", counted(units.len(), "unit")));
    }
    let fate = if dismisses_destructive { "are left" } else { "get a second question, after a yes to this one" };
    let notice = format!("The destructive changes to {} {fate}.", counted(others, "unit"));
    let which = if units.len() <= 2 { listed(units) } else { format!("the other {} units", units.len()) };
    (Some(notice), format!("Apply the changes to {which}?"))
}

/// The default is no.
pub fn yes_no_or_diff(question: &str) -> dialoguer::Result<Answer> {
    loop {
        let input = Input::<String>::with_theme(&YesNoOrDiff).with_prompt(printable(question)).allow_empty(true);
        match input.interact()?.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Answer::Yes),
            "" | "n" | "no" => return Ok(Answer::No),
            "d" | "diff" | "?" => return Ok(Answer::ShowDiff),
            _ => {}
        }
    }
}

/// Only `?` asks for the diff here: `d` could be the prefix.
pub fn typed_prefix(prefix: &str) -> dialoguer::Result<Answer> {
    let prompt = format!("To destroy all of this (? shows the diff), type the cluster's prefix, {prefix}");
    Ok(match Input::<String>::new().with_prompt(prompt).allow_empty(true).interact()?.trim() {
        typed if typed == prefix => Answer::Yes,
        "?" => Answer::ShowDiff,
        _ => Answer::No,
    })
}

pub fn types(prompt: &str, expected: &str) -> dialoguer::Result<bool> {
    Ok(Input::<String>::new().with_prompt(prompt).allow_empty(true).interact()?.trim() == expected)
}

struct YesNoOrDiff;

impl Theme for YesNoOrDiff {
    fn format_input_prompt(&self, f: &mut dyn fmt::Write, prompt: &str, _: Option<&str>) -> fmt::Result {
        write!(f, "{prompt} (d shows the diff) [y/N] ")
    }

    fn format_input_prompt_selection(&self, f: &mut dyn fmt::Write, prompt: &str, answer: &str) -> fmt::Result {
        write!(f, "{prompt} {}", if answer.is_empty() { "no" } else { answer })
    }
}
