//! Taking up what a run that died has left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;

use super::fleet::Command;
use super::inventory::{Answers, GONE, INVENTORY, Inventory, Purpose, Sought};
use crate::config::BASE;
use crate::engine::{Instance, Job, State, is_among};
use crate::error::Code;
use crate::runner::{Control, Executor};
use crate::schedule::{Doubt, Listing, Lookup, tracked_ids};
use crate::store::{Journal, JournalEntry, LockedLedger};

/// How long the engines of a run that was killed get to finish their applies.
const ENGINE_PATIENCE: Duration = Duration::from_mins(10);

/// How often the cloud is listed at most, while each listing shows something new.
const LISTINGS: usize = 6;

/// One unit's open journal.
struct Recovery<'a> {
    command: Command<'a>,
    ledger: &'a LockedLedger,
    unit: String,
    journal: Journal,
    /// Its templates had an inventory, and so tagged what they made.
    is_tagged: bool,
    /// The ids that states have or have had.
    accounted: BTreeSet<String>,
    imported: BTreeSet<String>,
    /// By address, why the last import failed.
    failures: BTreeMap<String, String>,
    /// The addresses at which the cloud has nothing to take in.
    absent: BTreeSet<String>,
}

/// Saves the states that are still with their engines, imports what was created and is in none, and asks the cloud about
/// the rest. Whatever can't be accounted for stays in its unit's journal, which stops that unit.
pub(super) async fn recover(
    command: Command<'_>,
    ledger: &LockedLedger,
    inventory: Option<&Inventory<'_>>,
) -> Result<()> {
    let Command { session, registry, .. } = command;
    ledger.prepare_to_write().await?;
    ledger.check_readable()?;
    registry
        .context()
        .executor
        .collect(ledger, session.lock_timeout.max(ENGINE_PATIENCE), session.shutdown.token())
        .await?;
    let open = ledger.units().into_iter().filter(|(_, stored)| stored.set_aside.is_empty());
    let each = open.filter_map(|(unit, stored)| Some(Recovery::new(command, ledger, unit, stored.journal.clone()?)));
    let mut all = try_join_all(each.collect::<Vec<_>>()).await?;

    let mut tagged: Vec<_> = all.iter_mut().filter(|one| one.is_tagged && one.is_open()).collect();
    if let Some(inventory) = inventory.filter(|_| !tagged.is_empty()) {
        match ask_the_cloud(ledger, inventory, &mut tagged).await {
            Err(error) if matches!(Code::of(&error), Code::Interrupted | Code::LockLost | Code::Store) => {
                return Err(error);
            }
            Err(error) => tracing::warn!("Can't ask the cloud what a run that was cut off has made: {error:#}"),
            Ok(()) => {}
        }
    }
    try_join_all(all.into_iter().map(Recovery::finish).collect::<Vec<_>>()).await.map(drop)
}

async fn ask_the_cloud(ledger: &LockedLedger, inventory: &Inventory<'_>, all: &mut [&mut Recovery<'_>]) -> Result<()> {
    tracing::info!("Asking the cloud what a run that was cut off has made.");
    let (uuid, mut listing) = (&inventory.uuid, Listing::default());
    for round in 0..LISTINGS {
        // Nothing counts as absent before a request that was under way has had the time to show.
        inventory.wait_out_lag(&listing).await?;
        listing = inventory.list(Purpose::Recovery).await?;
        anyhow::ensure!(
            listing.is_account_of(ledger.unit(BASE).state.as_ref()) != Some(false),
            "the credentials are for another account than the cluster's"
        );
        let each = all.iter_mut().map(|one| one.take_in(uuid, &listing, None));
        let has_news = try_join_all(each.collect::<Vec<_>>()).await?.contains(&true);
        if round > 0 && !has_news || !all.iter().any(|one| one.is_open()) {
            break;
        }
    }
    // What has no tags is found from what a state has, so each import can show more.
    loop {
        let sought = all.iter().flat_map(|one| one.to_look_up(&listing)).collect();
        let answers = inventory.find(sought, &listing).await?;
        let each = all.iter_mut().map(|one| one.take_in(uuid, &listing, Some(&answers)));
        if !try_join_all(each.collect::<Vec<_>>()).await?.contains(&true) {
            break;
        }
        all.iter_mut().for_each(|one| one.absent.clear());
    }
    Ok(())
}

impl<'a> Recovery<'a> {
    async fn new(command: Command<'a>, ledger: &'a LockedLedger, unit: String, mut journal: Journal) -> Result<Self> {
        let stored = ledger.unit(&unit);
        journal.drop_tracked(stored.state.as_ref());
        let (mut is_tagged, mut accounted) = (false, BTreeSet::new());
        if let Some(record) = stored.record.as_ref().filter(|_| !journal.creating.is_empty()) {
            let (module, layout) = (ledger.module(&record.latest_inputs().module).await, ledger.cluster()?.layout);
            is_tagged = module.is_ok_and(|module| module.beside(&layout, INVENTORY).is_some());
            accounted = &ledger.once_tracked(&unit).await? | &tracked_ids(&ledger.units());
        }
        let (imported, failures, absent) = Default::default();
        Ok(Self { command, ledger, unit, journal, is_tagged, accounted, imported, failures, absent })
    }

    fn is_open(&self) -> bool {
        !self.journal.creating.is_empty()
    }

    fn key(&self, address: &str) -> String {
        format!("{} {address}", self.unit)
    }

    fn to_look_up(&self, listing: &Listing) -> Vec<(String, Sought)> {
        let unlisted = self.journal.creating.keys().filter(|address| !is_among(&listing.resources, address));
        unlisted.map(|address| (self.key(address), Sought::at(self.ledger, &self.unit, address))).collect()
    }

    /// Imports what the cloud shows, and says whether there was any. Only with `answers` does it note what is absent.
    async fn take_in(&mut self, uuid: &str, listing: &Listing, answers: Option<&Answers>) -> Result<bool> {
        let mut has_news = false;
        for (address, entry) in self.journal.creating.clone() {
            if is_among(&listing.repeatable, &address) {
                self.leave_to_the_next_apply(&address, &entry).await?;
                continue;
            }
            let doubt = Doubt { uuid, unit: &self.unit, address: &address, entry: &entry, accounted: &self.accounted };
            let sighting = match doubt.in_listing(listing) {
                Lookup::Unknown => doubt.in_lookup(answers.and_then(|answers| answers.get(&self.key(&address)))),
                listed => listed,
            };
            match sighting {
                Lookup::Found(object) => {
                    let remake = object.remake && entry.id.is_none() && !object.in_use;
                    has_news |= self.import(&address, &object.id, remake).await?;
                    if answers.is_some() && self.failures.get(&address).is_some_and(|why| why.contains(GONE)) {
                        self.absent.insert(address);
                    }
                }
                Lookup::Absent if answers.is_some() => _ = self.absent.insert(address),
                Lookup::Absent | Lookup::Unknown => {}
            }
        }
        Ok(has_news)
    }

    /// If its creation has finished, the state's predecessor is gone, and would only trigger replacements again.
    async fn leave_to_the_next_apply(&mut self, address: &str, entry: &JournalEntry) -> Result<()> {
        if entry.id.is_some() && !entry.creates_first && self.predecessor(address).is_some() {
            let state = self.edit(self.job().await?, &["state", "rm", address]).await?;
            self.ledger.keep_version(&self.unit, "recover").await?;
            self.ledger.save_state(&self.unit, &state).await?;
        }
        self.journal.creating.remove(address);
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        self.import_by_journal().await?;
        let (Self { ledger, command, .. }, unit) = (&self, self.unit.as_str());
        if !self.imported.is_empty() {
            let executor = &*command.registry.context().executor;
            fill_in(executor, ledger, self.job().await?, &self.imported, &command.session.control(unit)).await?;
        }
        let assumes_absent = command.options.assume_absent && command.options.selects(unit, ledger.unit(unit).node());
        let mut journal = self.journal.clone();
        journal.creating.retain(|address, entry| {
            // An object whose id is known may be there though no listing shows it yet.
            let is_gone = entry.id.is_none() || self.failures.get(address).is_none_or(|why| why.contains(GONE));
            if entry.clashed || self.absent.contains(address) && is_gone {
                return false;
            }
            if let Some(failure) = self.failures.get(address) {
                tracing::warn!(unit, "{unit}: can't import {address}: {failure}");
            }
            if assumes_absent {
                tracing::warn!(unit, "{unit}: assuming that {address} was never created.");
            }
            !assumes_absent
        });
        ledger.close_journal(unit, journal).await
    }

    /// One import can be what lets the engine evaluate another's address, so this goes round while any succeeds.
    async fn import_by_journal(&mut self) -> Result<()> {
        let mut has_news = self.ledger.unit(&self.unit).record.is_some();
        while std::mem::take(&mut has_news) {
            for (address, entry) in self.journal.creating.clone() {
                if let Some(id) = entry.id.as_ref().filter(|_| !entry.creates_first) {
                    has_news |= self.import(&address, id, false).await?;
                }
            }
        }
        Ok(())
    }

    /// Says whether that has settled the address. With `remake`, the next apply replaces the object.
    async fn import(&mut self, address: &str, id: &str, remake: bool) -> Result<bool> {
        let (ledger, unit, predecessor) = (self.ledger, &self.unit.clone(), self.predecessor(address));
        let imported = async {
            let mut job = self.job().await?;
            if predecessor.is_some() {
                // It was deleted before its successor was begun.
                job.state = Some(self.edit(job.clone(), &["state", "rm", address]).await?);
            }
            let state = match self.edit(job.clone(), &["import", "-input=false", address, id]).await {
                Err(error)
                    if self.is_tagged && Code::of(&error) == Code::Engine && !error.to_string().contains(GONE) =>
                {
                    self.read_by_id(job.clone(), address, id).await.ok_or(error)?
                }
                imported => imported?,
            };
            if remake { self.edit(Job { state: Some(state), ..job }, &["taint", address]).await } else { Ok(state) }
        };
        let state = match imported.await {
            Err(error) if Code::of(&error) == Code::Interrupted => return Err(error),
            Err(error) => {
                self.failures.insert(address.to_owned(), format!("{error:#}"));
                return Ok(false);
            }
            Ok(state) => state,
        };
        self.journal.creating.remove(address);
        // A lookup by what an attachment joins finds the old one too.
        if predecessor.is_some_and(|old| state.tracks(&old)) {
            return Ok(true);
        }
        if self.imported.is_empty() {
            ledger.keep_version(unit, "recover").await?;
        }
        self.imported.insert(address.to_owned());
        if let Some(mut record) = ledger.unit(unit).record.clone() {
            record.recovered.insert(address.to_owned());
            ledger.save_record(unit, &record).await?;
        }
        ledger.save_state(unit, &state).await?;
        tracing::info!(unit, "{unit}: recovered {address}, which a run that was cut off had created.");
        Ok(true)
    }

    /// A plugin's import can fail where its refresh works: OpenStack's 1.31 asks for a retired version of Cinder's API.
    async fn read_by_id(&self, job: Job, address: &str, id: &str) -> Option<State> {
        let state = Some(job.state.as_ref()?.with_bare_object(address, id).ok()?);
        let refresh = ["apply", "-refresh-only", "-auto-approve", "-input=false"];
        let read = self.edit(Job { state, ..job }, &refresh).await.ok()?;
        read.instances().iter().any(|one| one.address == address && one.id.as_deref() == Some(id)).then_some(read)
    }

    fn predecessor(&self, address: &str) -> Option<Instance> {
        let stored = self.ledger.unit(&self.unit);
        stored.state.iter().flat_map(State::instances).find(|one| one.address == address).cloned()
    }

    /// With the templates and variables of the apply that was cut off.
    async fn job(&self) -> Result<Job> {
        let stored = self.ledger.unit(&self.unit);
        let inputs = stored.record.as_ref().expect("only a unit with a record is imported into").latest_inputs();
        let (module, variables) = self.ledger.resolve(inputs).await?;
        Ok(Job::new(&self.unit, module, variables, stored.state.clone()))
    }

    async fn edit(&self, job: Job, args: &[&str]) -> Result<State> {
        let args: Vec<_> = args.iter().map(|&arg| arg.to_owned()).collect();
        self.command
            .registry
            .context()
            .executor
            .edit_state(&job, &args, &self.command.session.control(&self.unit))
            .await
    }
}

/// Keeps the objects that were just imported at `addresses` from being replaced or changed for what an import leaves empty.
pub(super) async fn fill_in(
    executor: &dyn Executor,
    ledger: &LockedLedger,
    job: Job,
    addresses: &BTreeSet<String>,
    control: &Control,
) -> Result<()> {
    let Some(state) = ledger.unit(&job.unit).state.clone() else { return Ok(()) };
    let job = Job { state: Some(state.clone()), ..job };
    let plan = match executor.plan(&job, control).await {
        Ok(plan) => plan,
        Err(error) if Code::of(&error) == Code::Interrupted => return Err(error),
        Err(error) => {
            tracing::warn!(unit = job.unit, "{}: can't fill in what the import has left empty: {error:#}", job.unit);
            return Ok(());
        }
    };
    let own: Vec<_> = plan.changes.resources.iter().filter(|change| addresses.contains(&change.address)).collect();
    match state.filled_in(&own)? {
        Some(filled) => ledger.save_state(&job.unit, &filled).await,
        None => Ok(()),
    }
}
