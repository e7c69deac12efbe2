//! The names of a cluster's files in a store, and reading a unit from them.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use super::{Ledger, StoredUnit};
use crate::encryption::is_encrypted;
use crate::engine::State;
use crate::error::{Code, Coded};

pub(super) const CLUSTER: &str = "cluster.json";
pub(super) const KUBERNETES: &str = "kubernetes.json";
pub(super) const STATE: &str = "state.tfstate";
pub(super) const JOURNAL: &str = "journal.json";
pub(super) const RECORD: &str = "unit.json";
const SET_ASIDE: &str = "set-aside-";
/// Present in a mirror, and holds the name of the store that it follows.
pub(super) const MARKER: &str = "mirror-of";

impl Ledger {
    /// `files` are named `UNIT/FILE`.
    pub(super) fn assemble_all(
        &self,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> BTreeMap<String, StoredUnit> {
        let mut units = BTreeMap::<String, Vec<_>>::new();
        for (path, bytes) in files {
            if let Some((unit, file)) = path.split_once('/') {
                units.entry(unit.to_owned()).or_default().push((file.to_owned(), bytes));
            }
        }
        units.into_iter().map(|(unit, files)| (unit.clone(), self.assemble(&unit, files))).collect()
    }

    pub(super) fn assemble(&self, unit: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> StoredUnit {
        let (mut stored, mut faults) = (StoredUnit::default(), Vec::new());
        for (file, bytes) in files {
            let read = match (file.as_str(), file.strip_suffix(".tfstate")) {
                _ if is_encrypted(&bytes) => Err(anyhow!("it is encrypted, and either damaged or another store's")),
                (STATE, _) => State::parse(bytes).map(|state| stored.state = Some(state)),
                (RECORD, _) => decode(&bytes).map(|record| stored.record = Some(record)),
                (JOURNAL, _) => decode(&bytes).map(|journal| stored.journal = Some(journal)),
                (_, Some(name)) if name.starts_with(SET_ASIDE) => {
                    State::parse(bytes).map(|state| drop(stored.set_aside.insert(name.to_owned(), state)))
                }
                _ => Ok(()),
            };
            faults.extend(read.err().map(|error| (file, error.to_string())));
        }
        if stored.is_complete() && stored.state.is_none() {
            faults.push((STATE.to_owned(), "it is missing".to_owned()));
        }
        stored.unreadable = faults.first().map(|(file, why)| {
            let place = self.objects.place(&name(unit, file));
            Coded::new(
                Code::UnreadableState,
                format!("can't read {place}: {why}. {}", self.repair_advice(unit, &stored)),
            )
        });
        stored.damaged = faults.into_iter().map(|(file, _)| file).collect();
        stored
    }

    /// A push also mends the unit's other files.
    fn repair_advice(&self, unit: &str, stored: &StoredUnit) -> String {
        let push = format!("state pull {unit} | hullctl state push {unit} - --yes");
        match (&stored.state, self.mirror_urls().first()) {
            (Some(_), _) => format!("Mend it with `hullctl {push}`."),
            (None, Some(mirror)) => format!("Bring back the mirror's copy with `hullctl --state {mirror} {push}`."),
            (None, None) => format!(
                "Bring back a copy with `hullctl state push {unit} FILE`, or an earlier version with `hullctl state \
                 history {unit}` and `hullctl state restore {unit} VERSION`."
            ),
        }
    }
}

pub(super) fn name(unit: &str, file: &str) -> String {
    format!("units/{unit}/{file}")
}

pub(super) fn set_aside_name(apply: &str) -> String {
    format!("{SET_ASIDE}{}", &crate::files::digest(apply)[..8])
}

pub(super) fn module_name(id: &str) -> String {
    format!("modules/{id}.json")
}

/// serde's own message could quote a secret.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| anyhow!("it is damaged at line {}, column {}", error.line(), error.column()))
}
