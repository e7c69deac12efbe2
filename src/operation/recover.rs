//! Taking up what a run that died has left.

use anyhow::Result;
use futures::future::try_join_all;

use super::{Options, Session};
use crate::engine::{Job, State};
use crate::error::Code;
use crate::runner::{Control, Registry};
use crate::store::{Journal, JournalEntry, LockedLedger};

/// Saves the states that are still with their engines, and imports what was created and is in none. Whatever can't be
/// accounted for stays in its unit's journal, which stops that unit.
pub(super) async fn recover(
    session: &Session,
    ledger: &LockedLedger,
    registry: &Registry,
    options: &Options,
) -> Result<()> {
    ledger.prepare_to_write().await?;
    ledger.check_readable()?;
    registry.context().executor.collect(ledger, session.lock_timeout, session.shutdown.token()).await?;
    let open = ledger.units().into_iter().filter(|(_, stored)| stored.set_aside.is_empty());
    let each = open.filter_map(|(unit, stored)| Some((unit, stored.journal.clone()?, stored))).map(
        |(unit, mut journal, stored)| async move {
            import_finished(ledger, registry, &unit, &mut journal).await?;
            if options.assume_absent && options.selects(&unit, stored.node()) {
                for address in std::mem::take(&mut journal.creating).keys() {
                    tracing::warn!(unit, "{unit}: assuming that {address} was never created.");
                }
            }
            ledger.close_journal(&unit, journal).await
        },
    );
    try_join_all(each.collect::<Vec<_>>()).await.map(drop)
}

async fn import_finished(ledger: &LockedLedger, registry: &Registry, unit: &str, journal: &mut Journal) -> Result<()> {
    let mut is_kept = false;
    // One import can be what lets the engine evaluate another's address, so go round while any succeeds.
    loop {
        journal.drop_tracked(ledger.unit(unit).state.as_ref());
        let mut failures = Vec::new();
        let importable = journal.creating.iter().filter(|(_, entry)| entry.id.is_some() && !entry.creates_first);
        for (address, entry) in importable.clone() {
            let Some(mut record) = ledger.unit(unit).record.clone() else { return Ok(()) };
            match import(registry, unit, address, entry).await {
                Err(error) if Code::of(&error) == Code::Interrupted => return Err(error),
                Err(error) => failures.push(format!("{unit}: can't import {address}: {error:#}")),
                Ok(state) => {
                    if !std::mem::replace(&mut is_kept, true) {
                        ledger.keep_version(unit, "recover").await?;
                    }
                    record.recovered.insert(address.clone());
                    ledger.save_record(unit, &record).await?;
                    ledger.save_state(unit, &state).await?;
                    tracing::info!(unit, "{unit}: recovered {address}, which a run that was cut off had created.");
                }
            }
        }
        let before = journal.creating.len();
        journal.drop_tracked(ledger.unit(unit).state.as_ref());
        if failures.is_empty() || journal.creating.len() == before {
            failures.iter().for_each(|failure| tracing::warn!(unit, "{failure}"));
            return Ok(());
        }
    }
}

async fn import(registry: &Registry, unit: &str, address: &str, entry: &JournalEntry) -> Result<State> {
    let context = registry.context();
    let stored = context.ledger.unit(unit);
    let inputs = stored.record.as_ref().expect("the caller has checked").latest_inputs();
    let (module, variables) = context.ledger.resolve(inputs).await?;
    let mut job = Job::new(unit, module, variables, stored.state.clone());
    let stop = context.shutdown.token().clone();
    let control = Control { unit: unit.to_owned(), stop, timeout: context.timeout, operator: context.operator.clone() };
    if job.state.iter().flat_map(State::instances).any(|old| old.address == address) {
        // It was deleted before its successor was begun.
        job.state =
            Some(context.executor.edit_state(&job, &["state", "rm", address].map(String::from), &control).await?);
    }
    let args = ["import", "-input=false", address, entry.id.as_deref().unwrap_or_default()];
    context.executor.edit_state(&job, &args.map(String::from), &control).await
}
