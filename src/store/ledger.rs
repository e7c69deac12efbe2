//! One cluster in a store: its record, and each unit's state, record and journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::layout::{MARKER, decode, module_name, name};
use super::objects::Objects;
use super::{ClusterRecord, Inputs, KubernetesRecord, Life, Store, StoredUnit};
use crate::config::is_dns_label;
use crate::engine::{ModuleSource, Variables};
use crate::error::{Code, Coded, OrCode, fail};

/// Reads come from what [`load`](Self::load) found and this run has written since. Writes take a
/// [`LockedLedger`](super::LockedLedger).
pub struct Ledger {
    pub(super) objects: Objects,
    view: Mutex<View>,
    /// The stored modules that this run has read or written, by id.
    pub(super) modules: tokio::sync::Mutex<HashMap<String, Arc<ModuleSource>>>,
    pub(super) saving_kubernetes: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct View {
    pub cluster: Option<ClusterRecord>,
    mirror_of: Option<String>,
    pub units: BTreeMap<String, Arc<StoredUnit>>,
    pub kubernetes: Option<Result<Arc<KubernetesRecord>, Coded>>,
    pub kubernetes_is_unsaved: bool,
}

impl Ledger {
    /// A failing write is repeated for about `patience`.
    #[doc(hidden)]
    pub fn new(store: Arc<dyn Store>, mirrors: Vec<Arc<dyn Store>>, prefix: &str, patience: Duration) -> Arc<Self> {
        Self::of(Objects::new(store, mirrors, prefix, patience))
    }

    /// The same cluster in `store`, with the same keys and no mirrors.
    pub(crate) fn alone_in(&self, store: Arc<dyn Store>) -> Arc<Self> {
        let mut objects = Objects::new(store, Vec::new(), self.prefix(), self.patience());
        objects.keys = self.objects.keys.clone();
        Self::of(objects)
    }

    fn of(objects: Objects) -> Arc<Self> {
        Arc::new(Self {
            objects,
            view: Mutex::default(),
            modules: Default::default(),
            saving_kubernetes: Default::default(),
        })
    }

    /// The store itself, without its mirrors.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.objects.store
    }

    /// The cluster's prefix.
    pub fn prefix(&self) -> &str {
        &self.objects.prefix
    }

    pub(crate) fn patience(&self) -> Duration {
        self.objects.patience
    }

    /// Reads the cluster's record and every unit. Writes nothing.
    pub async fn load(&self) -> Result<()> {
        self.load_units("").await
    }

    /// For a look at one unit: reads no other if that one is there, and else all, among which may be the one meant.
    pub(crate) async fn load_to_show(&self, unit: &str) -> Result<()> {
        if is_dns_label(unit) {
            self.load_units(&format!("{unit}/")).await?;
            if self.view().units.contains_key(unit) {
                return Ok(());
            }
        }
        self.load().await
    }

    async fn load_units(&self, within: &str) -> Result<()> {
        let folder = format!("units/{within}");
        let objects = &self.objects;
        let ((cluster, files), marker) = futures::try_join!(objects.load(&folder), objects.read(MARKER))?;
        let files = files.into_iter().map(|(name, bytes)| (format!("{within}{name}"), bytes));
        let units = self.assemble_all(files).into_iter().map(|(name, unit)| (name, Arc::new(unit))).collect();
        let mirror_of = marker.map(|url| String::from_utf8_lossy(&url).into_owned());
        let kubernetes = match cluster.as_ref().is_some_and(|record| record.kubernetes.is_some()) {
            true => Some(self.read_kubernetes().await?.map(Arc::new)),
            false => None,
        };
        *self.view() = View { cluster, mirror_of, units, kubernetes, kubernetes_is_unsaved: false };
        self.modules.lock().await.clear();
        Ok(())
    }

    /// Reads one unit again, after another process has written it for this run.
    pub(crate) async fn reload(&self, unit: &str) -> Result<()> {
        let stored = self.assemble(unit, self.objects.read_all(&name(unit, "")).await?);
        self.edit(unit, |known| *known = stored);
        Ok(())
    }

    /// The cluster's record, if the store has one.
    #[doc(hidden)]
    pub fn record(&self) -> Option<ClusterRecord> {
        self.view().cluster.clone()
    }

    /// The record of a cluster that this store holds or held.
    #[doc(hidden)]
    pub fn cluster(&self) -> Result<ClusterRecord> {
        let (prefix, url) = (self.prefix(), self.store().url());
        match self.record() {
            Some(ClusterRecord { moved_to: Some(new), .. }) => {
                fail!(Refused, "the cluster `{prefix}` has moved from {url} to {new}. Set `state.store` to that.")
            }
            Some(record) => Ok(record),
            None => fail!(
                Refused,
                "the store {url} has never held a cluster `{prefix}`. If the cluster exists, point `state.store` or \
                 --state at its store; to create it, run `hullctl bootstrap`."
            ),
        }
    }

    /// The record of a cluster that has not been destroyed.
    pub(crate) fn living_cluster(&self) -> Result<ClusterRecord> {
        let record = self.cluster()?;
        if record.life == Life::Destroyed {
            let (prefix, url) = (self.prefix(), self.store().url());
            fail!(Refused, "the cluster `{prefix}` in {url} was destroyed. `hullctl bootstrap` creates it anew.");
        }
        Ok(record)
    }

    /// The store that this one is a mirror of.
    pub(crate) fn mirror_of(&self) -> Option<String> {
        self.view().mirror_of.clone()
    }

    /// Every unit by name, as last loaded or written.
    pub fn units(&self) -> BTreeMap<String, Arc<StoredUnit>> {
        self.view().units.clone()
    }

    /// The units whose name begins so.
    pub(crate) fn units_named(&self, start: &str) -> Vec<(String, Arc<StoredUnit>)> {
        let view = self.view();
        let named = view.units.range(start.to_owned()..).take_while(|(name, _)| name.starts_with(start));
        named.map(|(name, unit)| (name.clone(), unit.clone())).collect()
    }

    /// Empty if the store has nothing of it.
    pub fn unit(&self, unit: &str) -> Arc<StoredUnit> {
        self.view().units.get(unit).cloned().unwrap_or_default()
    }

    /// Fails if any unit can't be read.
    #[doc(hidden)]
    pub fn check_readable(&self) -> Result<(), Coded> {
        self.view().units.values().find_map(|unit| unit.unreadable.clone()).map_or(Ok(()), Err)
    }

    /// The templates and variables that a record names.
    pub(crate) async fn resolve(&self, inputs: &Inputs) -> Result<(Arc<ModuleSource>, Variables)> {
        Ok((self.module(&inputs.module).await?, inputs.variables.clone()))
    }

    #[doc(hidden)]
    pub async fn module(&self, id: &str) -> Result<Arc<ModuleSource>> {
        let (mut known, name) = (self.modules.lock().await, module_name(id));
        if !known.contains_key(id) {
            let read = self.objects.read(&name).await?.context("it is missing").and_then(|bytes| decode(&bytes));
            let read = read.with_context(|| {
                format!(
                    "can't read the recorded templates {}; a converge with the same templates writes them again",
                    self.objects.place(&name)
                )
            });
            known.insert(id.to_owned(), Arc::new(read.or_code(Code::UnreadableState)?));
        }
        Ok(known[id].clone())
    }

    pub(super) fn edit(&self, unit: &str, change: impl FnOnce(&mut StoredUnit)) {
        change(Arc::make_mut(self.view().units.entry(unit.to_owned()).or_default()));
    }

    pub(super) fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().expect("no holder panics")
    }
}
