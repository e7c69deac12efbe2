//! Taking from mirrors and from the history what the store has lost.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::layout::{JOURNAL, RECORD, STATE, module_name, name, set_aside_name};
use super::mirror::Mirror;
use super::{Journal, JournalEntry, Ledger, LockedLedger, Store, StoredUnit, UnitRecord};
use crate::engine::State;
use crate::error::{Code, OrCode};

impl Ledger {
    async fn is_older_than(&self, unit: &str, copy: &StoredUnit) -> Result<bool> {
        let own = self.unit(unit);
        Ok(match (&own.state, &copy.state) {
            (_, None) => false,
            (Some(own), Some(copy)) => own.lineage() == copy.lineage() && own.serial() < copy.serial(),
            _ if own.unreadable.is_some() => false,
            (None, Some(_)) if own.journal.is_some() => true,
            // Unless it is the mirror that has missed the unit's deletion.
            (None, Some(copy)) => !copy.is_empty() && !self.was_deleted(unit, copy.lineage()).await?,
        })
    }

    async fn units_in(&self, mirror: &dyn Store) -> Result<BTreeMap<String, StoredUnit>> {
        let folder = self.objects.key("units/");
        let files = mirror.get_all(&folder).await.context("state.mirrors").or_code(Code::Store)?;
        let cipher = self.objects.cipher.get();
        let plain =
            files.into_iter().map(|(key, object)| (key[folder.len()..].to_owned(), cipher.decrypt(object.bytes)));
        Ok(self.assemble_all(plain))
    }

    /// The unit with the best copy of each damaged file: a mirror's, or else the newest version's. Writes nothing.
    pub(crate) async fn salvaged(&self, unit: &str) -> Result<StoredUnit> {
        let mut best = StoredUnit::clone(&self.unit(unit));
        if best.damaged.is_empty() {
            return Ok(best);
        }
        let mut copies = Vec::new();
        for mirror in self.objects.mirrors.iter().map(Mirror::store) {
            copies.extend(self.units_in(mirror).await?.remove(unit));
        }
        copies.extend(self.history(unit).await?.into_iter().rev().filter_map(|(_, past)| past).map(|past| {
            StoredUnit { state: State::parse(past.state).ok(), record: past.record, ..StoredUnit::default() }
        }));
        for file in best.damaged.clone() {
            match file.as_str() {
                STATE => best.state = copies.iter().find_map(|copy| copy.state.clone()),
                RECORD => best.record = copies.iter().find_map(|copy| copy.record.clone()),
                JOURNAL => {
                    best.journal = copies.iter().find_map(|copy| copy.journal.clone()).or_else(|| Some(unknown_work()))
                }
                _ => {}
            }
        }
        Ok(best)
    }
}

/// Stands in for a journal that is lost, and stops the unit until somebody has looked.
fn unknown_work() -> Journal {
    let entry = ("whatever the apply with the damaged journal was creating".to_owned(), JournalEntry::default());
    Journal { creating: [entry].into(), ..Journal::default() }
}

impl LockedLedger {
    /// Takes over the `chosen` units of which a mirror has a newer state: one that an apply could save only there, or
    /// that the store has lost since. Otherwise the mirror's next catching up would erase it.
    pub(super) async fn take_newer_from_mirrors(&self, chosen: impl Fn(&str) -> bool) -> Result<()> {
        let mut newer = Vec::new();
        for mirror in self.objects.mirrors.iter().map(Mirror::store) {
            for (unit, copy) in self.units_in(mirror).await? {
                if chosen(&unit) && self.is_older_than(&unit, &copy).await? {
                    newer.push((unit, copy, mirror));
                }
            }
        }
        // Only now, since the first write makes the mirrors follow the store again.
        newer.sort_by_key(|(_, copy, _)| copy.state.as_ref().map(State::serial));
        for (unit, copy, mirror) in newer {
            tracing::warn!(unit, "{unit}: taking the newer state that only {} has.", mirror.url());
            let has_own_journal = self.unit(&unit).journal.is_some();
            self.keep_version(&unit, "mirror").await?;
            self.save_state(&unit, copy.state.as_ref().context("a newer copy has a state")?).await?;
            // With a journal, the store has followed this apply but for its state.
            if let Some(record) = copy.record.filter(|_| !has_own_journal) {
                self.take_modules(mirror, &record).await?;
                self.save_record(&unit, &record).await?;
            }
            if let Some(journal) = copy.journal.filter(|_| !has_own_journal) {
                self.save_journal(&unit, &journal).await?;
            }
        }
        Ok(())
    }

    async fn take_modules(&self, mirror: &dyn Store, record: &UnitRecord) -> Result<()> {
        for name in [&record.inputs, record.latest_inputs()].map(|inputs| module_name(&inputs.module)) {
            if let (None, Some(copy)) = (self.objects.read(&name).await?, mirror.get(&self.objects.key(&name)).await?) {
                self.write(&name, &self.objects.cipher.get().decrypt(copy.bytes)).await?;
            }
        }
        Ok(())
    }

    /// Makes `state` the unit's, as the next serial, and ends any damage and any state that was set aside. `best` is
    /// what [`salvaged`](Self::salvaged) gave. All that is displaced goes to the history. Returns the new serial.
    pub(crate) async fn replace_state(&self, unit: &str, best: StoredUnit, state: State, reason: &str) -> Result<u64> {
        self.keep_version(unit, reason).await?;
        let copy = best.state.iter().filter(|copy| self.unit(unit).state.is_none() && **copy != state);
        for (why, displaced) in
            copy.map(|copy| (reason, copy)).chain(best.set_aside.iter().map(|(name, one)| (name.as_str(), one)))
        {
            self.add_version(unit, why, displaced.bytes()).await?;
        }
        let mut journal = best.journal.unwrap_or_default();
        let is_the_applys_own = best.set_aside.get(&set_aside_name(&journal.id)) == Some(&state);
        let next = best.state.as_ref().map(|own| state.succeeding(own)).transpose()?.unwrap_or(state);
        if !is_the_applys_own {
            journal.rebase(&next);
        }
        // First, so that the new state never settles an entry that it has nothing to do with.
        self.save_journal(unit, &journal).await?;
        self.save_state(unit, &next).await?;
        match &best.record {
            Some(record) => self.save_record(unit, record).await?,
            None => self.remove(&name(unit, RECORD)).await?,
        }
        for file in self.objects.list(&name(unit, "")).await? {
            if ![STATE, RECORD, JOURNAL].contains(&file.as_str()) {
                self.remove(&name(unit, &file)).await?;
            }
        }
        self.reload(unit).await?;
        self.close_journal(unit, journal).await?;
        Ok(next.serial())
    }
}
