//! Plugin versions and checksums: the content of the engines' lock file.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Kind;

pub(super) const LOCK_FILE: &str = ".terraform.lock.hcl";

/// By full plugin address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins(pub BTreeMap<String, Pin>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub version: String,
    #[serde(default)]
    pub hashes: Vec<String>,
}

impl Pins {
    pub(super) fn parse(lock_file: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct LockFile {
            #[serde(default)]
            provider: Pins,
        }
        Ok(hcl::from_slice::<LockFile>(lock_file).context("can't read the plugin lock file")?.provider)
    }

    pub(super) fn to_lock_file(&self) -> Result<String> {
        let blocks = self.0.iter().map(|(address, pin)| {
            let block = hcl::Block::builder("provider").add_label(address.as_str());
            let hashes = (!pin.hashes.is_empty()).then(|| ("hashes", pin.hashes.clone()));
            block.add_attribute(("version", pin.version.as_str())).add_attributes(hashes).build()
        });
        Ok(hcl::to_string(&hcl::Body::from_iter(blocks))?)
    }

    pub fn addresses(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// Whether each of `installed` is pinned here, to that version and to a checksum that it has.
    pub(super) fn admit(&self, installed: &Pins) -> bool {
        installed.0.iter().all(|(address, found)| {
            self.0.get(address).is_some_and(|pin| {
                pin.version == found.version && pin.hashes.iter().all(|hash| found.hashes.contains(hash))
            })
        })
    }

    pub fn extend(&mut self, newer: &Pins) {
        self.0.extend(newer.0.clone());
    }

    /// Adds the checksums that `other` has for the very versions that are pinned here, such as another platform's.
    pub(super) fn add_checksums(&mut self, other: &Pins) {
        for (address, pin) in &mut self.0 {
            if let Some(same) = other.0.get(address).filter(|same| same.version == pin.version) {
                pin.hashes.extend_from_slice(&same.hashes);
                pin.hashes.sort();
                pin.hashes.dedup();
            }
        }
    }

    /// Carries versions over from the other engine. Each registry has its own builds, so checksums stay behind.
    pub(super) fn for_engine(&self, engine: Kind) -> Self {
        let mut pins = self.clone();
        for (address, pin) in &self.0 {
            if let Some(path) = Kind::ALL.iter().find_map(|kind| address.strip_prefix(kind.registry())) {
                let unverified = Pin { version: pin.version.clone(), hashes: Vec::new() };
                pins.0.entry(format!("{}{path}", engine.registry())).or_insert(unverified);
            }
        }
        pins
    }
}
