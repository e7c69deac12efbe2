//! Earlier versions of each unit.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::layout::{STATE, decode, name};
use super::{Ledger, LockedLedger, PastVersion, UnitRecord};
use crate::config::is_dns_label;
use crate::engine::State;
use crate::error::fail;

/// The reason with which a unit is kept before it is deleted.
pub const DELETION: &str = "delete";
const VERSIONS_KEPT: usize = 20;

impl Ledger {
    /// Oldest first; `None` for a version that is damaged.
    #[doc(hidden)]
    pub async fn history(&self, unit: &str) -> Result<Vec<(u64, Option<PastVersion>)>> {
        let files = self.objects.read_all(&format!("history/{unit}/")).await?.into_iter();
        let mut versions: Vec<_> =
            files.filter_map(|(name, bytes)| Some((number(&name)?, decode(&bytes).ok()))).collect();
        versions.sort_by_key(|(number, _)| *number);
        Ok(versions)
    }

    /// Whether the deletion of this lineage was ever begun.
    pub(crate) async fn was_deleted(&self, unit: &str, lineage: &str) -> Result<bool> {
        let mut deletions =
            self.history(unit).await?.into_iter().filter_map(|(_, past)| past).filter(|past| past.reason == DELETION);
        Ok(deletions.any(|past| State::parse(past.state).is_ok_and(|state| state.lineage() == lineage)))
    }

    /// The ids in any version that the unit ever had. `unit` may come from a tag in the cloud.
    pub(crate) async fn once_tracked(&self, unit: &str) -> Result<BTreeSet<String>> {
        if !is_dns_label(unit) {
            return Ok(BTreeSet::new());
        }
        let (mut ids, versions) = futures::try_join!(self.ids_of_dropped_versions(unit), self.history(unit))?;
        ids.extend(versions.into_iter().filter_map(|(_, past)| past).flat_map(ids_in));
        Ok(ids)
    }

    async fn ids_of_dropped_versions(&self, unit: &str) -> Result<BTreeSet<String>> {
        Ok(self.objects.read(&ids_name(unit)).await?.and_then(|bytes| decode(&bytes).ok()).unwrap_or_default())
    }

    /// A version's state and record. `version` is a number from the history, or the name of a state that was set aside.
    #[doc(hidden)]
    pub async fn version(&self, unit: &str, version: &str) -> Result<(State, Option<UnitRecord>)> {
        if let Some(state) = self.unit(unit).set_aside.get(version) {
            return Ok((state.clone(), None));
        }
        let numbers = self.version_numbers(unit).await?;
        let Some(number) = version.parse().ok().filter(|number| numbers.contains(number)) else {
            fail!(InvalidInput, "{unit} has no version {version}. `hullctl state history {unit}` lists them.");
        };
        let past = self.past_version(unit, number).await?;
        Ok((State::parse(past.state).with_context(|| format!("can't read version {number} of {unit}"))?, past.record))
    }

    async fn past_version(&self, unit: &str, number: u64) -> Result<PastVersion> {
        let name = version_name(unit, number);
        let read = self.objects.read(&name).await?.context("it is missing").and_then(|bytes| decode(&bytes));
        read.with_context(|| format!("can't read {}", self.objects.place(&name)))
    }

    async fn version_numbers(&self, unit: &str) -> Result<Vec<u64>> {
        let names = self.objects.list(&format!("history/{unit}/")).await?;
        let mut numbers: Vec<u64> = names.iter().filter_map(|name| number(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }
}

fn number(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.parse().ok()
}

/// Those of cloud resources. Others can be secrets.
fn ids_in(past: PastVersion) -> Vec<String> {
    let state = State::parse(past.state).ok();
    let in_cloud = state.iter().flat_map(State::instances).filter(|one| super::is_in_a_cloud(&one.resource_type));
    in_cloud.filter_map(|one| one.id.clone()).collect()
}

fn ids_name(unit: &str) -> String {
    format!("history/{unit}/ids.json")
}

fn version_name(unit: &str, number: u64) -> String {
    format!("history/{unit}/{number}.json")
}

impl LockedLedger {
    /// Keeps the unit as it is now, if it has a state, and says where.
    pub(crate) async fn keep_version(&self, unit: &str, reason: &str) -> Result<()> {
        let stored = self.unit(unit);
        let bytes = match &stored.state {
            Some(state) => Some(state.bytes().to_vec()),
            None if stored.unreadable.is_some() => self.objects.read(&name(unit, STATE)).await?,
            None => None,
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let version = self.add_version(unit, reason, &bytes).await?;
        tracing::info!(unit, "{unit}: the state before this change is version {version} in {}.", self.store().url());
        Ok(())
    }

    /// Keeps a unit that has just been created, so that it has a version before its first change too.
    pub(crate) async fn keep_first_version(&self, unit: &str) -> Result<()> {
        let Some(state) = self.unit(unit).state.clone() else { return Ok(()) };
        self.add_version(unit, "any change", state.bytes()).await.map(drop)
    }

    pub(super) async fn add_version(&self, unit: &str, reason: &str, state: &[u8]) -> Result<u64> {
        let version = PastVersion {
            kept_at: jiff::Timestamp::now(),
            reason: reason.to_owned(),
            state: String::from_utf8_lossy(state).into_owned(),
            record: self.unit(unit).record.clone(),
        };
        let numbers = self.version_numbers(unit).await?;
        // Commands that change nothing, and retries, must not push the versions that matter out.
        if let Some(&last) = numbers.last()
            && self
                .past_version(unit, last)
                .await
                .is_ok_and(|last| last.state == version.state && (reason != DELETION || last.reason == DELETION))
        {
            return Ok(last);
        }
        let number = numbers.last().map_or(1, |last| last + 1);
        self.write(&version_name(unit, number), &serde_json::to_vec(&version)?).await?;
        for old in numbers.iter().rev().skip(VERSIONS_KEPT - 1) {
            self.drop_version(unit, *old).await?;
        }
        Ok(number)
    }

    /// Its ids stay, so that an object which a state was made to forget is never deleted as a stray.
    async fn drop_version(&self, unit: &str, number: u64) -> Result<()> {
        let mut ids = self.ids_of_dropped_versions(unit).await?;
        let before = ids.len();
        ids.extend(self.past_version(unit, number).await.into_iter().flat_map(ids_in));
        if ids.len() > before {
            self.write(&ids_name(unit), &serde_json::to_vec(&ids)?).await?;
        }
        self.remove(&version_name(unit, number)).await
    }

    /// Drops the history and templates of a destroyed cluster, whose prefix a new one takes.
    pub(crate) async fn clear_history(&self) -> Result<()> {
        for folder in ["history/", "modules/"] {
            for name in self.objects.list(folder).await? {
                self.remove(&format!("{folder}{name}")).await?;
            }
        }
        Ok(())
    }
}
