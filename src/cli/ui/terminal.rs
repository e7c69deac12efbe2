//! The operator at a terminal, or the log that stands in for one.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use console::Term;
use dialoguer::Confirm;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tracing::Level;

use super::log::{self, LogFormat};
use super::questions::{self, Answer};
use super::text::{counted, listed, printable};
use super::{Text, diff};
use crate::runner::{Event, Operator, Phase, Question, Summary};
use crate::schedule::{Outcome, Topic};

/// More would scroll off the screen; the others appear as these finish.
const MOST_SPINNERS: usize = 15;
const TICK: Duration = Duration::from_millis(120);

/// What a command's flags say about its summaries and questions.
#[derive(Clone, Copy, Default)]
pub struct Preferences {
    /// The full diff comes with each summary.
    pub diff: bool,
    pub dismisses_destructive: bool,
}

pub struct Terminal {
    bars: Option<MultiProgress>,
    /// By unit; the bar of the plans has the empty name.
    shown: Mutex<HashMap<String, ProgressBar>>,
    quiet: bool,
    preferences: Mutex<Preferences>,
    /// The last one, which the questions are about.
    summary: Mutex<Summary>,
    /// What is said before the next question, such as a summary that `--quiet` has held back.
    withheld: Mutex<Text>,
    /// The terminal's mode while a prompt has changed it.
    mode: Mutex<Option<Termios>>,
}

impl Terminal {
    pub fn start(format: LogFormat, verbose: u8, quiet: bool) -> Result<Arc<Self>> {
        let level = match verbose {
            0 if quiet => Level::WARN,
            0 => Level::INFO,
            1 => Level::DEBUG,
            _ => Level::TRACE,
        };
        let draws = format == LogFormat::Text && !ProgressDrawTarget::stderr().is_hidden();
        let bars = draws.then(MultiProgress::new);
        log::start(format, level, bars.clone())?;
        let (shown, preferences, summary, withheld, mode) = Default::default();
        Ok(Arc::new(Self { bars, shown, quiet, preferences, summary, withheld, mode }))
    }

    pub fn prefer(&self, preferences: Preferences) {
        *lock(&self.preferences) = preferences;
    }

    pub fn preferences(&self) -> Preferences {
        *lock(&self.preferences)
    }

    pub fn can_ask(&self) -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && !log::is_json()
    }

    /// Yes or no; the default is no.
    pub async fn ask(&self, prompt: String) -> bool {
        self.prompt(move || {
            Confirm::new().with_prompt(printable(&prompt)).default(false).wait_for_newline(true).interact()
        })
        .await
    }

    /// Clears the progress, and leaves the terminal as it was found.
    pub fn close(&self) {
        lock(&self.shown).drain().for_each(|(_, bar)| bar.finish_and_clear());
        if let Some(mode) = lock(&self.mode).take() {
            let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &mode);
            let _ = Term::stderr().show_cursor();
            log::end_prompt_line();
        }
    }

    /// Asks again each time that the operator has had the diff of `units`.
    async fn ask_about(
        &self,
        units: &[String],
        read: impl Fn() -> dialoguer::Result<Answer> + Clone + Send + 'static,
    ) -> bool {
        loop {
            match self.prompt(read.clone()).await {
                Answer::ShowDiff => {
                    let mut asked = lock(&self.summary).clone();
                    asked.entries.retain(|entry| units.contains(&entry.proposal.unit));
                    *lock(&self.withheld) = diff::before_summary(&asked, true, &Term::stderr());
                }
                answer => return answer == Answer::Yes,
            }
        }
    }

    async fn prompt<T: Default + Send + 'static>(
        &self,
        interact: impl FnOnce() -> dialoguer::Result<T> + Send + 'static,
    ) -> T {
        *lock(&self.mode) = tcgetattr(std::io::stdin()).ok();
        // Spinners of other units would draw over the question.
        self.bars.iter().for_each(|bars| (_, ()) = (bars.clear(), bars.set_draw_target(ProgressDrawTarget::hidden())));
        std::mem::take(&mut *lock(&self.withheld)).say();
        log::set_in_prompt(true);
        let answer = tokio::task::spawn_blocking(interact).await;
        self.bars.iter().for_each(|bars| bars.set_draw_target(ProgressDrawTarget::stderr()));
        match answer {
            Ok(Ok(answer)) => {
                *lock(&self.mode) = None;
                log::set_in_prompt(false);
                answer
            }
            // Ctrl-C comes as this error, a moment before its signal.
            _ => (tokio::time::sleep(Duration::from_millis(200)).await, T::default()).1,
        }
    }

    fn show(&self, name: &str, bar: ProgressBar, template: &str) {
        if let Some(bars) = self.bars.as_ref().filter(|_| !self.quiet) {
            let bar = bars.add(bar.with_style(ProgressStyle::with_template(template).expect("the template is valid")));
            bar.enable_steady_tick(TICK);
            lock(&self.shown).insert(name.to_owned(), bar.with_prefix(name.to_owned()));
        }
    }

    fn hide(&self, name: &str) {
        lock(&self.shown).remove(name).into_iter().for_each(|bar| bar.finish_and_clear());
    }

    fn progress(&self, unit: &str, doing: &str) {
        if self.bars.is_none() {
            return tracing::info!(unit, "{unit}: {doing}");
        }
        let has_room = { lock(&self.shown).len() < MOST_SPINNERS };
        if has_room && !lock(&self.shown).contains_key(unit) {
            self.show(unit, ProgressBar::no_length(), "{spinner:.cyan} {prefix}: {wide_msg} {elapsed:.dim}");
        }
        lock(&self.shown).get(unit).into_iter().for_each(|bar| bar.set_message(printable(doing)));
    }

    fn show_summary(&self, found: Summary) {
        let text = diff::before_summary(&found, self.preferences().diff, &Term::stderr());
        *lock(&self.summary) = found;
        match &self.bars {
            _ if text.is_empty() => {}
            _ if self.quiet => *lock(&self.withheld) = text,
            _ if log::is_json() => tracing::info!("{}", text.plain().trim_end()),
            Some(bars) => bars.suspend(|| text.say()),
            None => text.say(),
        }
    }
}

#[async_trait]
impl Operator for Terminal {
    fn notify(&self, event: Event) {
        match event {
            Event::Planning(0) => {}
            Event::Planning(units) if self.bars.is_none() => tracing::info!("Planning {}.", counted(units, "unit")),
            Event::Planning(units) => {
                self.show("", ProgressBar::new(units as u64), "{spinner:.cyan} Planning {pos}/{len} {bar:30.cyan/dim}")
            }
            Event::Planned => {
                let bar = lock(&self.shown).get("").cloned();
                if bar.is_some_and(|bar| (bar.inc(1), Some(bar.position()) == bar.length()).1) {
                    self.hide("");
                }
            }
            Event::Summary(found) => self.show_summary(found),
            Event::Progress { unit, doing } => self.progress(&unit, &doing),
            Event::Finished { unit, outcome, error, took } => {
                self.hide(&unit);
                match (outcome, error) {
                    (_, Some(error)) => {
                        tracing::warn!(unit, "{unit} failed: {}", error.message.lines().next().unwrap_or_default())
                    }
                    (Outcome::Applied, _) => tracing::info!(unit, "{unit}: done in {:.1} s", took.as_secs_f64()),
                    (Outcome::Skipped, _) => {
                        tracing::info!(unit, "{unit}: skipped, since its plan has gone beyond what was approved")
                    }
                    _ => {}
                }
            }
        }
    }

    fn is_present(&self) -> bool {
        self.can_ask()
    }

    async fn confirm(&self, question: Question) -> bool {
        let prompt = match question {
            Question::Apply { phase: Phase::Destroy, prefix, units, .. } => {
                return self.ask_about(&units, move || questions::typed_prefix(&prefix)).await;
            }
            Question::Apply { topic: Topic::LeftOverState, units, .. } => {
                format!(
                    "The store has left-over state that the cluster's record doesn't account for: {}. Use it?",
                    listed(&units)
                )
            }
            Question::Apply { topic: Topic::Changes, units, .. } => {
                let dismisses = self.preferences().dismisses_destructive;
                let (notice, question) = questions::about_changes(&lock(&self.summary), &units, dismisses);
                notice.into_iter().for_each(|notice| lock(&self.withheld).line(notice));
                return self.ask_about(&units, move || questions::yes_no_or_diff(&question)).await;
            }
            Question::Apply { topic: Topic::DestructiveChanges, units, .. } => {
                let question = format!("Apply the destructive changes to {}?", counted(units.len(), "unit"));
                return self.ask_about(&units, move || questions::yes_no_or_diff(&question)).await;
            }
            Question::Restore { prefix, taken_at } => {
                let prompt = format!(
                    "To undo all that Kubernetes has stored since {taken_at:.0}, type the cluster's prefix, {prefix}"
                );
                return self.prompt(move || questions::types(&prompt, &prefix)).await;
            }
            Question::RollBack => {
                "The bootstrap failed, and can be resumed. Roll back instead, and destroy what it has made?".to_owned()
            }
            Question::ReplaceState { unit, forgotten } => {
                format!("Replace the state of {unit}, and forget {}?", counted(forgotten.len(), "resource"))
            }
            Question::FetchEngine { version } => format!("No engine is on PATH. Download OpenTofu {version}?"),
        };
        self.ask(prompt).await
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
