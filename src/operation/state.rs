//! Working on states by hand.

use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Session;
use super::kubernetes_refusals::check_may_hold_keys;
use super::recover::fill_in;
use super::variables::recorded_inputs;
use super::wanted::Wanted;
use crate::config::{Address, BASE, Cluster, Step, suggestion};
use crate::encryption::Recipients;
use crate::engine::{Instance, Job, ModuleSource, State, Variables};
use crate::error::fail;
use crate::runner::{Executor, Question};
use crate::schedule::split_name;
use crate::shutdown::unless_stopped;
use crate::store::{Ledger, Life, LockedLedger, Store, StoreUrl, StoredUnit, UnitRecord};

/// Fails, with the nearest name, unless the loaded store has this unit.
pub fn check_known(ledger: &Ledger, unit: &str) -> Result<()> {
    let units = ledger.units();
    if !units.contains_key(unit) {
        fail!(
            InvalidInput,
            "the cluster `{}` has no unit `{unit}`. {}",
            ledger.prefix(),
            suggestion(unit, units.keys())
        );
    }
    Ok(())
}

/// Fails unless a unit of this cluster could have this name.
pub fn check_name(ledger: &Ledger, unit: &str) -> Result<()> {
    let is_plain = unit.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-'));
    if unit == BASE || is_plain && split_name(ledger.prefix(), unit).is_some() {
        Ok(())
    } else {
        check_known(ledger, unit)
    }
}

/// Refuses a store that is inside the cluster, which could not be repaired from there once it is down.
pub async fn check_outside(store: &str, cluster: &Cluster, ledger: &Ledger, advice: &str) -> Result<()> {
    let parsed = StoreUrl::parse(store, &cluster.address.dir);
    let (Ok(StoreUrl::Kubernetes { context, .. }), Some(own)) = (parsed, &cluster.kubernetes) else { return Ok(()) };
    let Ok(of_store) = crate::kubernetes::config(None, context.as_deref()).await else { return Ok(()) };
    let is_inside = if cluster.install.is_some() {
        let authority = ledger.record().and_then(|record| record.kubernetes).map(|own| own.keys.kubernetes.certificate);
        let authority = authority.and_then(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).ok());
        authority.is_some_and(|own| of_store.root_cert.iter().flatten().any(|trusted| **trusted == *own))
    } else {
        let own = crate::kubernetes::config(own.kubeconfig.as_deref(), own.context.as_deref()).await;
        own.is_ok_and(|own| own.cluster_url == of_store.cluster_url)
    };
    if is_inside {
        fail!(
            Refused,
            "the store {store} is inside the very cluster that it describes, and would be lost with it. {advice}"
        );
    }
    Ok(())
}

/// Makes `state` the unit's, as its next serial, after asking unless `yes`. `force` lets it have another lineage.
pub async fn push(session: &Session, unit: &str, state: State, yes: bool, force: bool) -> Result<()> {
    let session = &session.scope();
    let work = async |ledger: LockedLedger| {
        let best = prepare(session, &ledger, unit).await?;
        if let Some(own) =
            best.state.as_ref().filter(|own| own.lineage() != state.lineage() && !own.is_empty() && !force)
        {
            fail!(
                Refused,
                "this is not a state of {unit}: its lineage is {}, not {}. If it is meant to take that one's place, pass --force.",
                state.lineage(),
                own.lineage()
            );
        }
        replace(session, &ledger, unit, best, state, "push", yes).await
    };
    session.locked("state push", work).await
}

/// Brings back an earlier version's state, variables and templates, as the next serial.
pub async fn restore(session: &Session, unit: &str, version: &str, yes: bool) -> Result<()> {
    let session = &session.scope();
    let work = async |ledger: LockedLedger| {
        ledger.cluster()?;
        let mut best = prepare(session, &ledger, unit).await?;
        let (state, record) = ledger.version(unit, version).await?;
        let restored = |past| UnitRecord {
            pending_hooks: best.pending_hooks().cloned(),
            changed_at: jiff::Timestamp::now(),
            ..past
        };
        best.record = record.map(restored).or(best.record);
        replace(session, &ledger, unit, best, state, "restore", yes).await
    };
    session.locked("state restore", work).await
}

/// The unit, as far as it can be known.
async fn prepare(session: &Session, ledger: &LockedLedger, unit: &str) -> Result<StoredUnit> {
    // A store that has no cluster yet may be given states, which bootstrap then offers to use.
    let record = ledger.record().map(|_| ledger.cluster()).transpose()?;
    check_name(ledger, unit)?;
    ledger.prepare_to_write().await?;
    // Only an open journal means that an engine may still have a newer state.
    if let Some(record) = record.filter(|_| ledger.unit(unit).journal.is_some()) {
        let executor = session.local_executor(&record.uuid, Some(record.engine), &record.plugins).await?;
        executor.collect(ledger, session.lock_timeout, session.shutdown.token()).await?;
    }
    ledger.salvaged(unit).await
}

async fn replace(
    session: &Session,
    ledger: &LockedLedger,
    unit: &str,
    stored: StoredUnit,
    state: State,
    reason: &str,
    yes: bool,
) -> Result<()> {
    let stop = session.shutdown.token();
    let tracked = stored.state.iter().chain(stored.set_aside.values()).flat_map(State::instances);
    let (mut forgotten, redactor) = (Vec::new(), stored.redactor());
    for one in tracked.filter(|one| !state.tracks(one)) {
        let line = format!("{} (id {})", one.address, redactor.redact(one.id.as_deref().unwrap_or("unknown")));
        if !forgotten.contains(&line) {
            tracing::warn!(unit, "{unit} would forget {line}, which stays in the cloud if it exists.");
            forgotten.push(line);
        }
    }
    if !yes && !session.operator.is_present() {
        fail!(
            ApprovalRequired,
            "there is no terminal to ask on. Nothing was changed. Pass --yes to replace the state of {unit}."
        );
    }
    let question = Question::ReplaceState { unit: unit.to_owned(), forgotten };
    if !yes && !unless_stopped(stop, session.operator.confirm(question)).await? {
        fail!(Declined, "the state of {unit} is left as it was");
    }

    // States that are pushed ahead of a bootstrap are not to lie there in plain text until then.
    let record = ledger.record();
    if record.as_ref().is_none_or(|record| record.life == Life::Destroyed) && awaits_encryption(session, ledger) {
        ledger.set_recipients(&wanted_recipients(session), record.as_ref()).await?;
    }
    let serial = ledger.replace_state(unit, stored, state, reason).await?;
    tracing::info!(unit, "{unit} now has this state, as serial {serial}. `hullctl check` shows what that means.");
    Ok(())
}

fn wanted_recipients(session: &Session) -> Recipients {
    session.address.as_ref().map(Address::recipients).unwrap_or_default()
}

/// The file asks for encryption, and the store has none.
fn awaits_encryption(session: &Session, ledger: &Ledger) -> bool {
    ledger.recipients().is_empty() && !wanted_recipients(session).is_empty()
}

/// Runs one engine command on a unit, locked and saved. It gets the file's templates and variables if `cluster` wants
/// the unit, and otherwise the recorded ones.
pub async fn exec(session: &Session, cluster: Option<&Cluster>, unit: &str, args: &[String]) -> Result<ExitStatus> {
    let session = &session.scope();
    let stop = session.shutdown.token();
    let work = async |ledger: LockedLedger| {
        let record = ledger.living_cluster()?;
        ledger.prepare_to_write().await?;
        let executor = session.local_executor(&record.uuid, Some(record.engine), &record.plugins).await?;
        executor.collect(&ledger, session.lock_timeout, stop).await?;
        let wanted = cluster.map(|cluster| Wanted::new(cluster, record, &session.ledger)).transpose()?;
        let (module, variables) = inputs(&ledger, wanted.as_ref(), unit).await?;
        let stored = ledger.unit(unit);
        stored.unreadable.clone().map_or(Ok(()), Err)?;
        let job = Job::new(unit, module, variables, stored.state.clone());
        let status = executor.exec(&ledger, &job, args, stop).await?;
        if status.success() && args.first().is_some_and(|verb| verb == "import") {
            let now = ledger.unit(unit);
            let is_new = |one: &&Instance| !stored.state.as_ref().is_some_and(|old| old.tracks(one));
            let imported = now.state.iter().flat_map(State::instances).filter(is_new).map(|one| one.address.clone());
            fill_in(&executor, &ledger, job, &imported.collect(), &session.control(unit)).await?;
        }
        Ok(status)
    };
    session.locked("exec", work).await
}

async fn inputs(ledger: &Ledger, wanted: Option<&Wanted>, unit: &str) -> Result<(Arc<ModuleSource>, Variables)> {
    let stored = ledger.unit(unit);
    // What an apply that was cut off has made belongs to the templates that it ran with.
    if let Some(record) = stored.record.as_ref().filter(|_| stored.journal.is_some()) {
        return ledger.resolve(record.latest_inputs()).await;
    }
    if let Some(wanted) = wanted {
        let node = wanted.nodes(&[])?.into_iter().find(|(name, ..)| name == unit).map(|(_, node, _)| node);
        if node.is_some() || unit == BASE {
            let step = node.as_ref().map_or(Step::BaseInfrastructure, |node| Step::of_group(&node.group));
            return Ok((wanted.cluster.modules[&step].clone(), wanted.variables(node.as_ref())?));
        }
    }
    check_known(ledger, unit)?;
    recorded_inputs(ledger, unit).await
}

/// Moves the cluster to `target`, verifies the copy, and leaves the old store refusing further runs. With the store
/// itself as the target, promotes a mirror.
pub async fn migrate(session: &Session, target: Arc<dyn Store>) -> Result<()> {
    let session = &session.scope();
    // The mirrors follow the new store from its first run on; they must not be told that the cluster has left.
    let alone = |store| session.ledger.alone_in(store);
    let (source, destination) = (alone(session.ledger.store().clone()), alone(target.clone()));
    let (timeout, stop) = (session.lock_timeout, session.shutdown.token());
    let work = async |ledger: LockedLedger| {
        // A mirror can't be converged, and may be all that is left.
        if awaits_encryption(session, &ledger) && ledger.living_cluster().is_ok() && ledger.mirror_of().is_none() {
            fail!(
                Refused,
                "the file asks for encryption, and {} would get the states in plain text. Run `hullctl converge` first, \
                 which encrypts them.",
                target.url()
            );
        }
        if ledger.record().is_some_and(|record| record.kubernetes.is_some()) && ledger.recipients().is_empty() {
            check_may_hold_keys(target.url(), session.address.as_ref())?;
        }
        let migration = ledger.migrate(&*target);
        if source.store().url() == target.url() {
            migration.await
        } else {
            destination.locked_unread("state migrate", timeout, stop, async |_| migration.await).await
        }
    };
    source.locked("state migrate", timeout, stop, work).await
}
