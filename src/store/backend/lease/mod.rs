//! The lock of a shared store: a record that its holder keeps renewing, and that others may take once it has run out.
//!
//! The holder times its lease on its own clocks and gives up when it ends. Others compare the record with the store's
//! clock and wait a little longer. So no two machines have to agree on the time.

mod heartbeat;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::heartbeat::{HeldLease, Moment};
use super::{Attempt, Conflict, Holder, Version};

const TTL_VARIABLE: &str = "HULLCTL_LOCK_TTL";
const DEFAULT_TTL: Duration = Duration::from_secs(60);
const LONGEST_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// How often a step is tried again when the record changes under it.
const ROUNDS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub holder: Holder,
    /// Unique to one taking of the lock.
    pub token: String,
    pub renewed: Timestamp,
    pub ttl_seconds: u32,
}

pub enum Content {
    Free,
    Taken(Record),
    Unreadable,
}

/// Where one cluster's record is kept.
#[async_trait]
pub trait Slot: Send + Sync {
    async fn read(&self) -> Result<(Content, Option<Version>)>;

    /// Fails with [`Conflict`] unless the slot is at `expected`.
    async fn write(&self, record: &Record, expected: Option<&Version>) -> Result<Version>;

    /// Fails with [`Conflict`] if the slot holds another version.
    async fn clear(&self, expected: &Version) -> Result<()>;

    /// The store's own time, to the second, if it tells it. Only asked after a read.
    async fn clock(&self) -> Result<Option<Timestamp>>;
}

/// `HULLCTL_LOCK_TTL`, or a minute.
pub fn configured_ttl() -> Result<Duration> {
    parse_ttl(&std::env::var_os(TTL_VARIABLE).unwrap_or_default().to_string_lossy())
}

fn parse_ttl(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text) {
        _ if text.is_empty() => Ok(DEFAULT_TTL),
        Ok(ttl) if (Duration::from_secs(1)..=LONGEST_TTL).contains(&ttl) => Ok(ttl),
        _ => bail!("{TTL_VARIABLE} is `{text}`; give a time between 1s and 24h, such as 90s"),
    }
}

pub async fn try_lock(slot: impl Slot + 'static, holder: &Holder, ttl: Duration) -> Result<Attempt> {
    let ttl_seconds = ttl.min(LONGEST_TTL).as_secs_f64().ceil().max(1.0) as u32;
    for _ in 0..ROUNDS {
        let (content, expected) = slot.read().await?;
        let began = Moment::now();
        let clock = slot.clock().await?;
        let took_over = match content.record()? {
            Some(other) if other.is_live(clock) => return Ok(Attempt::Held(other.holder)),
            expired => expired.map(|other| other.holder),
        };
        let (token, renewed) = (uuid::Uuid::new_v4().to_string(), clock.unwrap_or_else(Timestamp::now));
        let record = Record { holder: holder.clone(), token, renewed, ttl_seconds };
        let version = match slot.write(&record, expected.as_ref()).await {
            Ok(version) => version,
            // The write may have arrived although its answer didn't.
            Err(error) => match version_if_ours(&slot, &record).await {
                Ok(Some(version)) => version,
                _ if error.is::<Conflict>() => continue,
                _ => return Err(error),
            },
        };
        return Ok(Attempt::Acquired(HeldLease { slot: Arc::new(slot), record, version }.keep(began, took_over)));
    }
    bail!("the lock keeps changing hands; try again")
}

pub async fn holder(slot: impl Slot) -> Result<Option<Holder>> {
    let Some(record) = slot.read().await?.0.record()? else { return Ok(None) };
    Ok(record.is_live(slot.clock().await?).then_some(record.holder))
}

pub async fn break_lock(slot: impl Slot) -> Result<Option<Holder>> {
    let mut target: Option<Record> = None;
    for _ in 0..ROUNDS {
        let (record, version) = match slot.read().await? {
            (Content::Free, _) | (_, None) => return Ok(None),
            (content, Some(version)) => (content.record().unwrap_or_default(), version),
        };
        if let (Some(meant), Some(found)) = (&target, &record) {
            ensure!(meant.token == found.token, "the lock has just been taken by {}", found.holder);
        }
        target = record;
        match slot.clear(&version).await {
            Err(error) if error.is::<Conflict>() => continue,
            outcome => return outcome.map(|()| target.map(|record| record.holder)),
        }
    }
    bail!("the lock's holder keeps renewing it; stop that process")
}

async fn version_if_ours(slot: &impl Slot, ours: &Record) -> Result<Option<Version>> {
    let (content, version) = slot.read().await?;
    Ok(version.filter(|_| matches!(content, Content::Taken(found) if found.token == ours.token)))
}

impl Content {
    fn record(self) -> Result<Option<Record>> {
        match self {
            Self::Free => Ok(None),
            Self::Taken(record) => Ok(Some(record)),
            Self::Unreadable => bail!("the lock is unreadable; if no run is going on, remove it with `hullctl unlock`"),
        }
    }
}

impl Record {
    fn ttl(&self) -> Duration {
        Duration::from_secs(self.ttl_seconds.into())
    }

    fn is_live(&self, store_clock: Option<Timestamp>) -> bool {
        // A second for the clock's coarseness, and a share for slow answers or, with only our own clock, for skew.
        let grace = Duration::from_secs(1) + self.ttl() / if store_clock.is_some() { 10 } else { 2 };
        let age = store_clock.unwrap_or_else(Timestamp::now).duration_since(self.renewed);
        age.as_secs_f64() <= (self.ttl() + grace).as_secs_f64()
    }
}

/// The time in an HTTP answer's `Date` header.
pub fn date_of(headers: &hyper::HeaderMap) -> Option<Timestamp> {
    let text = headers.get(hyper::header::DATE)?.to_str().ok()?;
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

#[cfg(test)]
mod tests;
