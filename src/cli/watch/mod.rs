mod metrics;
mod server;

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::task::AbortOnDropHandle;

use self::metrics::Metrics;
use super::flags::{Deadline, Fetching};
use super::global::App;
use super::ui::Rounds;
use crate::config::duration;
use crate::error::{Code, fail};
use crate::operation::{Options, Report, check, converge_checked};

/// Check at an interval, and serve the results as Prometheus metrics
#[derive(clap::Args)]
#[command(after_help = "\
Each round reads the file anew, and one that fails doesn't end the command.
It serves /metrics and /healthz, and runs until SIGINT or SIGTERM.

Examples:
  hullctl watch
  hullctl watch --interval 15m --converge --listen 0.0.0.0:9479")]
pub struct Args {
    /// The pause between one round and the next
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    interval: Duration,
    /// Apply harmless changes, which include new nodes; never one that disrupts or destroys
    #[arg(long)]
    converge: bool,
    /// Where to serve /metrics and /healthz
    #[arg(long, default_value = "127.0.0.1:9479", value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    fetching: Fetching,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        if app.global.files.iter().any(|file| file == Path::new("-")) {
            fail!(InvalidInput, "watch reads the file in each round, so it can't be standard input. Name it with -f.");
        }
        if self.interval.is_zero() {
            fail!(InvalidInput, "--interval must be more than zero, such as 30s or 5m");
        }
        let shutdown = app.shutdown()?;
        let (mut metrics, mut rounds) = (Metrics::new(self.interval), Rounds::default());
        let (page, served) = tokio::sync::watch::channel(metrics.page(None)?);
        let _server = AbortOnDropHandle::new(server::start(self.listen, served).await?);
        loop {
            let started = Instant::now();
            let report = self.round(app).await.unwrap_or_else(Report::of_error);
            app.terminal.close();
            let round = metrics.count(&report, started.elapsed());
            page.send_replace(metrics.page(Some(round))?);
            rounds.print(&app.global, &report)?;
            if shutdown.token().run_until_cancelled(tokio::time::sleep(self.interval)).await.is_none() {
                return Ok(0);
            }
        }
    }

    async fn round(&self, app: &App) -> Result<Report> {
        let (cluster, session) = app.cluster().await?;
        let session = self.fetching.on(self.deadline.on(session));
        let options = Options { yes: true, harmless_only: true, ..Options::default() };
        let checked = check(&session, &cluster, &options).await;
        if !(self.converge && checked.has_harmless_work) {
            return Ok(checked.report);
        }
        let mut found = checked.report.clone();
        let report = converge_checked(&session, &cluster, &options, checked).await;
        if report.error.as_ref().is_some_and(|error| error.code == Code::Locked) {
            found.notes.push("Another run holds the lock, so this round has applied nothing.".to_owned());
            return Ok(found);
        }
        Ok(report)
    }
}
