//! Looking for the objects that are in no state, and deleting those that are approved.

use std::collections::BTreeSet;

use anyhow::Result;

use super::applying::approve;
use super::fleet::Command;
use super::inventory::{Inventory, Purpose};
use super::unit::{Found, Unit};
use super::variables::recorded_node;
use super::{Report, Status, StrayReport};
use crate::error::{Code, Coded, Refusal};
use crate::runner::{Event, Phase, Summary, SummaryEntry};
use crate::schedule::{
    CloudObject, Destructive, Holdings, Kept, Listing, Policy, Proposal, Skip, Stray, UnitAction, covers, deletion_of,
    left_by_kubernetes, strays, tagged_address, tracked_ids,
};
use crate::store::{ApprovedUnit, ClusterRecord};

/// The names under which their deletions are shown and approved. No unit can have them.
const STRAYS: &str = "strays";
const KUBERNETES: &str = "left by Kubernetes";

/// What one command knows of them. Without an inventory, that is nothing.
pub(super) struct Strays<'a> {
    command: Command<'a>,
    inventory: Option<&'a Inventory<'a>>,
    found: Vec<Stray>,
    of_kubernetes: Vec<Stray>,
    deleted: Vec<Stray>,
    /// Why the deletion of `found` is not to take place.
    skip: Option<Skip>,
    /// `None` until the operator has had a summary.
    shown: Option<Vec<ApprovedUnit>>,
}

impl<'a> Strays<'a> {
    pub fn new(command: Command<'a>, inventory: Option<&'a Inventory<'a>>) -> Self {
        let (found, of_kubernetes, deleted) = Default::default();
        Self { command, inventory, found, of_kubernetes, deleted, skip: None, shown: None }
    }

    pub fn has_inventory(&self) -> bool {
        self.inventory.is_some()
    }

    /// The part of a look that can run beside the plans.
    pub async fn list(&self, purpose: Purpose) -> Result<Listing> {
        match self.inventory {
            Some(inventory) => inventory.list(purpose).await,
            None => Ok(Listing::default()),
        }
    }

    /// The rest of a look, which reads the store anew: no plan or apply may run beside it.
    pub async fn judge(&mut self, listing: &Listing) -> Result<()> {
        let Some(inventory) = self.inventory else { return Ok(()) };
        let first = self.among(listing).await?;
        self.found.clear();
        // What was just deleted may still be listed, and what a live run has just made may not be in the store yet.
        if !first.is_empty() {
            tracing::info!("Looking again at {} of the cloud's objects, which no state has.", first.len());
            inventory.wait_out_lag(listing).await?;
            self.found = self.among(&inventory.list(Purpose::Strays).await?).await?;
            self.found.retain(|one| first.iter().any(|earlier| earlier.object.id == one.object.id));
        }
        Ok(())
    }

    pub fn note_what_kubernetes_left(&mut self, listing: &Listing) {
        self.of_kubernetes = left_by_kubernetes(listing, &tracked_ids(&self.command.session.ledger.units()));
    }

    /// Its controllers may have deleted some of that since.
    pub async fn forget_what_kubernetes_deleted(&mut self) -> Result<()> {
        if !self.of_kubernetes.is_empty() {
            let listing = self.list(Purpose::Destroy).await?;
            self.of_kubernetes.retain(|one| listing.objects.iter().any(|object| object.id == one.object.id));
        }
        Ok(())
    }

    /// As [`list`](Self::list). For a cluster that is yet to be built, it refuses where the account has another of its
    /// prefix. What the store's last one has left doesn't count.
    pub async fn list_first(&self, record: &ClusterRecord) -> Result<Listing> {
        let ledger = &self.command.session.ledger;
        let listing = self.list(if self.is_new(record) { Purpose::Bootstrap } else { Purpose::Strays }).await?;
        let last = ledger.record().map(|record| record.uuid).unwrap_or_default();
        if let Some(&uuid) = listing.other_clusters(&[&record.uuid, &last]).first().filter(|_| self.is_new(record)) {
            let (prefix, store) = (ledger.prefix().to_owned(), ledger.store().url().to_string());
            return Err(Coded::from(Refusal::ClusterExists { prefix, uuid: uuid.to_owned(), store }).into());
        }
        Ok(listing)
    }

    /// Whether the store doesn't have this cluster yet.
    pub fn is_new(&self, record: &ClusterRecord) -> bool {
        self.command.session.ledger.record().is_none_or(|stored| stored.uuid != record.uuid)
    }

    /// Stops a node that is to get a machine while one that was made for it runs outside its state.
    pub fn prevent_duplicate(&self, unit: &mut Unit) {
        let machine = &unit.planner.rules().machine;
        let is_its_machine = |one: &&Stray| {
            let address = one.object.address.as_deref().map(tagged_address).unwrap_or_default();
            one.object.unit.as_ref() == Some(&unit.name) && one.kept == Some(Kept::InUse) && machine.includes(&address)
        };
        let lacks_one = unit.node.is_some() && unit.is_wanted() && machine.is_missing(unit.stored.state.as_ref());
        if let Some(stray) = self.found.iter().find(is_its_machine).filter(|_| lacks_one) {
            let message = format!("it would get a second machine. {}", explain(&stray.object, Kept::InUse));
            unit.set_found(Found::Error(Coded::new(Code::NeedsRecovery, message)));
        }
    }

    pub fn proposals(&self) -> Vec<Proposal> {
        deletion_of(STRAYS, &self.found).into_iter().chain(deletion_of(KUBERNETES, &self.of_kubernetes)).collect()
    }

    pub fn policy(&self) -> Policy {
        let Command { session, options, phase, .. } = self.command;
        Policy {
            auto_approve: options.yes,
            can_ask: session.operator.is_present(),
            destructive: if phase == Phase::Destroy { Destructive::Allow } else { options.destructive },
            skip_on_deny: true,
            allow_left_over: false,
        }
    }

    /// Adds the deletions, and a warning for each object that stays.
    fn add_to(&self, summary: &mut Summary) {
        let entry = |proposal| SummaryEntry { proposal, node: None, action: UnitAction::Change, starts: false };
        summary.entries.extend(self.proposals().into_iter().map(entry));
        summary.warnings.extend(self.warnings());
    }

    /// Shows `summary` with them, and settles whether they are deleted and which of the `units` are skipped. Returns
    /// why `other` is.
    pub async fn show_and_approve(
        &mut self,
        mut summary: Summary,
        units: Vec<&mut Unit>,
        other: Option<&Proposal>,
    ) -> Result<Option<Skip>> {
        let proposals = self.proposals();
        if self.shown.is_none() || !proposals.iter().all(|one| self.was_shown(one)) {
            self.add_to(&mut summary);
            self.command.session.operator.notify(Event::Summary(summary));
            self.shown.get_or_insert_default().extend(proposals.iter().map(Proposal::approved));
        }
        let others: Vec<_> = proposals.iter().chain(other).collect();
        let skips = approve(self.command, units, &others, self.policy()).await?;
        self.skip = skips[..proposals.len()].first().copied().unwrap_or(Some(Skip::NeedsApproval));
        Ok(skips.get(proposals.len()).copied().flatten())
    }

    pub fn was_shown(&self, proposal: &Proposal) -> bool {
        self.shown.iter().flatten().any(|shown| shown.unit == proposal.unit && covers(shown, proposal))
    }

    /// Looks once more, and deals with what it finds.
    pub async fn sweep(&mut self) -> Result<()> {
        loop {
            let (listing, before) = (self.list(Purpose::Strays).await?, self.deleted.len());
            self.judge(&listing).await?;
            if self.found.iter().all(|one| one.kept.is_some()) {
                return Ok(());
            }
            self.show_and_approve(Summary::default(), Vec::new(), None).await?;
            self.delete().await?;
            if self.deleted.len() == before || !self.may_be_freed() {
                return Ok(());
            }
        }
    }

    /// Whether deleting something else may make one of them deletable.
    pub fn may_be_freed(&self) -> bool {
        self.found.iter().any(|one| one.kept == Some(Kept::InUse))
    }

    /// Deletes those that were approved, as far as the cloud and every state, read anew, still allow it.
    pub async fn delete(&mut self) -> Result<()> {
        let is_due = self.skip.is_none() && self.found.iter().any(|one| one.kept.is_none());
        let Some(inventory) = self.inventory.filter(|_| is_due) else { return Ok(()) };
        let now = self.among(&inventory.list(Purpose::Strays).await?).await?;
        let earlier = std::mem::take(&mut self.found);
        let as_it_is_now = |one: &Stray| {
            let now = now.iter().find(|now| now.object.id == one.object.id)?;
            Some(Stray { kept: now.kept.or(one.kept), ..now.clone() })
        };
        self.found = earlier.iter().filter_map(as_it_is_now).collect();
        delete(inventory, &mut self.found, &mut self.deleted, |_| true).await
    }

    /// Of what Kubernetes left and is to be deleted, those that `choose` picks.
    pub async fn delete_of_kubernetes(&mut self, choose: fn(&CloudObject) -> bool) -> Result<()> {
        let Some(inventory) = self.inventory else { return Ok(()) };
        delete(inventory, &mut self.of_kubernetes, &mut self.deleted, choose).await
    }

    /// The IDs of the report must have been made with [`proposals`](Self::proposals).
    pub fn complete(&self, report: &mut Report) {
        self.add_to(&mut report.summary);
        report.warnings.extend(self.warnings());
        let left = self.found.iter().chain(&self.of_kubernetes).map(|one| (one, false));
        for (stray, is_deleted) in left.chain(self.deleted.iter().map(|one| (one, true))) {
            let list =
                if stray.object.kubernetes.is_some() { &mut report.left_by_kubernetes } else { &mut report.strays };
            list.push(StrayReport::of(stray, is_deleted));
        }
        if self.command.lock.is_some() {
            // A preview prints its warnings with its summary.
            report.notes.extend(self.warnings());
        }
        for stray in &self.found {
            report.status = report.status.max(if stray.kept.is_some() { Status::Changed } else { Status::Destructive });
            report.dismissed &= stray.kept.is_none() && self.skip == Some(Skip::Dismissed);
        }
    }

    async fn among(&self, listing: &Listing) -> Result<Vec<Stray>> {
        let (Command { session, options, phase, .. }, mut once_tracked) = (self.command, BTreeSet::new());
        let (ledger, uuid) = (&session.ledger, self.inventory.map_or("", |inventory| &inventory.uuid));
        let own = listing.objects.iter().filter(|one| one.uuid.as_deref() == Some(uuid));
        let named: BTreeSet<_> = own.map(|one| one.unit.clone()).collect();
        if named.is_empty() {
            return Ok(Vec::new());
        }
        ledger.load().await?;
        for unit in named.iter().flatten() {
            once_tracked.extend(ledger.once_tracked(unit).await?);
        }
        let holdings = Holdings { uuid, units: &ledger.units(), once_tracked: &once_tracked };
        let mut found = strays(listing, &holdings, phase == Phase::Destroy);
        found.retain(|one| {
            let unit = one.object.unit.as_deref().unwrap_or_default();
            options.selects(unit, recorded_node(ledger, unit).as_ref())
        });
        Ok(found)
    }

    fn warnings(&self) -> Vec<String> {
        self.found.iter().chain(&self.of_kubernetes).filter_map(|one| Some(explain(&one.object, one.kept?))).collect()
    }
}

/// Moves those that it deletes from `strays` to `deleted`.
async fn delete(
    inventory: &Inventory<'_>,
    strays: &mut Vec<Stray>,
    deleted: &mut Vec<Stray>,
    choose: fn(&CloudObject) -> bool,
) -> Result<()> {
    let due = strays.iter().filter(|one| one.kept.is_none() && choose(&one.object));
    let due: Vec<_> = due.map(|one| one.object.clone()).collect();
    let results = inventory.delete(&due).await;
    for (object, _) in due.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
        deleted.extend(strays.extract_if(.., |one| one.object == *object));
    }
    results.into_iter().collect()
}

fn explain(object: &CloudObject, kept: Kept) -> String {
    let CloudObject { resource_type, id, unit, address, .. } = object;
    let why = match kept {
        Kept::StateInDoubt => "its unit's state is unreadable or set aside",
        Kept::Forgotten => "a state had it, and was made to forget it",
        Kept::HoldsData => "it holds data",
        Kept::InUse => "it is in use",
        Kept::Untagged => "nothing says for which unit it was made",
        Kept::Elsewhere => "it may belong to another cluster of this name",
    };
    if object.kubernetes.is_some() {
        return format!("{resource_type} {id}, which Kubernetes made, is left in the cloud: {why}.");
    }
    let ways = match unit.as_ref().zip(address.as_deref().map(tagged_address)) {
        _ if kept == Kept::StateInDoubt => "Mend that first.".to_owned(),
        Some((unit, address)) => format!(
            "Delete it yourself, take this cluster's uuid off it, or take it in with `hullctl exec {unit} -- import \
             '{address}' {id}`."
        ),
        None => "Delete it yourself, or take this cluster's uuid off it.".to_owned(),
    };
    format!("{resource_type} {id} is in no state, and hullctl won't delete it: {why}. {ways}")
}
