//! The page of metrics. It is made anew after each round, so a unit that is gone leaves no series.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde::Serialize;

use crate::operation::{Report, Status, UnitReport, UnitStatus};
use crate::schedule::Outcome;

type Labels = Vec<(&'static str, String)>;

/// What outlasts a round.
pub struct Metrics {
    interval: Duration,
    started: Timestamp,
    last_success: Option<Timestamp>,
    runs: Counter,
    failures: Counter,
    applied: Counter,
}

pub struct Round<'a> {
    report: &'a Report,
    took: Duration,
    ended: Timestamp,
}

impl Metrics {
    pub fn new(interval: Duration) -> Self {
        let (runs, failures, applied) = Default::default();
        Self { interval, started: Timestamp::now(), last_success: None, runs, failures, applied }
    }

    pub fn count<'a>(&mut self, report: &'a Report, took: Duration) -> Round<'a> {
        let ended = Timestamp::now();
        self.runs.inc();
        self.applied.inc_by(report.units.iter().filter(|unit| was_applied(unit)).count() as u64);
        if report.status == Status::Error {
            self.failures.inc();
        } else {
            self.last_success = Some(ended);
        }
        Round { report, took, ended }
    }

    pub fn page(&self, last: Option<Round>) -> Result<Bytes> {
        let mut registry = Registry::with_prefix("hullctl");
        registry.register("runs", "Rounds that have ended", self.runs.clone());
        registry.register("run_failures", "Rounds that have ended in an error", self.failures.clone());
        registry.register("units_applied", "Units that were changed by --converge", self.applied.clone());
        gauge(&mut registry, "interval_seconds", "The pause between rounds", self.interval.as_secs_f64());
        gauge(&mut registry, "start_timestamp_seconds", "When the watch began", seconds(self.started));
        if let Some(when) = self.last_success {
            gauge(&mut registry, "last_success_timestamp_seconds", "When a round last succeeded", seconds(when));
        }
        last.into_iter().for_each(|round| round.register(&mut registry));
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry)?;
        Ok(page.into())
    }
}

impl Round<'_> {
    fn register(&self, registry: &mut Registry) {
        let Report { status, units, .. } = self.report;
        gauge(registry, "last_run_success", "1 if the last round had no error", (*status != Status::Error).into());
        gauge(registry, "last_run_timestamp_seconds", "When the last round ended", seconds(self.ended));
        gauge(registry, "last_run_duration_seconds", "How long the last round took", self.took.as_secs_f64());

        if let Some(expiry) = self.report.certificates_expire_at {
            let help = "When the first of the masters' certificates expires";
            gauge(registry, "certificate_expiry_timestamp_seconds", help, seconds(expiry));
        }

        let statuses = [Status::InSync, Status::Changed, Status::Destructive, Status::Error];
        let statuses = statuses.map(|one| (vec![("status", name(one))], (one == *status).into()));
        gauges(registry, "cluster_status", "1 for what remained after the last round", statuses);
        let labels =
            |unit: &UnitReport| vec![("unit", unit.name.clone()), ("group", unit.group.clone().unwrap_or_default())];
        let statuses = units.iter().map(|unit| ([labels(unit), vec![("status", name(remaining(unit)))]].concat(), 1.0));
        gauges(registry, "unit_status", "1 for each unit's status after the last round", statuses);
        let durations = units.iter().map(|unit| (labels(unit), unit.seconds));
        gauges(registry, "unit_duration_seconds", "How long each unit took in the last round", durations);
    }
}

/// A report has what was found, before the apply.
fn remaining(unit: &UnitReport) -> UnitStatus {
    match unit.error {
        Some(_) => UnitStatus::Error,
        None if was_applied(unit) => UnitStatus::Ok,
        None => unit.status,
    }
}

fn was_applied(unit: &UnitReport) -> bool {
    unit.outcome == Some(Outcome::Applied)
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: f64) {
    registry.register(name, help, ConstGauge::new(value));
}

fn gauges(registry: &mut Registry, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn seconds(when: Timestamp) -> f64 {
    when.as_duration().as_secs_f64()
}

/// As the JSON report spells it.
fn name(status: impl Serialize) -> String {
    serde_json::json!(status).as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Coded;

    #[test]
    fn the_certificates_expiry_has_the_name_that_its_alert_uses() {
        let report = Report { certificates_expire_at: Timestamp::from_second(1000).ok(), ..Report::default() };
        let mut metrics = Metrics::new(Duration::ZERO);
        let round = metrics.count(&report, Duration::ZERO);
        let page = String::from_utf8(metrics.page(Some(round)).unwrap().into()).unwrap();
        assert!(page.contains("\nhullctl_certificate_expiry_timestamp_seconds 1000"), "{page}");
    }

    #[test]
    fn a_unit_that_was_not_checked_has_a_status_of_its_own() {
        let unit = UnitReport { name: "a".into(), status: UnitStatus::Unchecked, ..UnitReport::default() };
        let report = Report { units: vec![unit], ..Report::of_error(Coded::interrupted().into()) };
        let mut metrics = Metrics::new(Duration::ZERO);
        let round = metrics.count(&report, Duration::ZERO);
        let page = String::from_utf8(metrics.page(Some(round)).unwrap().into()).unwrap();
        let statuses: Vec<_> = page.lines().filter(|line| line.starts_with("hullctl_unit_status")).collect();
        assert_eq!(statuses, [r#"hullctl_unit_status{unit="a",group="",status="unchecked"} 1.0"#]);
    }
}
