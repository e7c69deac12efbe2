//! Keys as `age-keygen` makes them, and looking into a store without hullctl's help.
#![allow(deprecated, reason = "X25519 keys are what `age-keygen` makes by default")]

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use base64::prelude::{BASE64_STANDARD, Engine};
use hullctl::encryption::{Keys, Recipients};
use hullctl::store::{Ledger, Store};
use serde_json::Value;

use crate::support::project::Project;

pub const RECORD: &str = "demo/cluster.json";

pub struct Key {
    pub secret: String,
    pub public: String,
}

impl Key {
    pub fn new() -> Self {
        let key = age::x25519::Identity::generate();
        Self { secret: key.to_string().expose_secret().to_owned(), public: key.to_public().to_string() }
    }

    pub fn post_quantum() -> Self {
        let key = age::pq::Identity::generate();
        Self { secret: key.to_string().expose_secret().to_owned(), public: key.to_public().to_string() }
    }

    pub fn recipients(&self) -> Recipients {
        [self.public.clone()].into()
    }

    /// For the `state` section.
    pub fn entry(&self) -> String {
        format!("encryption: {{recipients: [{}]}}", self.public)
    }

    /// As `age --decrypt | gunzip`.
    pub fn open(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let identities = age::IdentityFile::from_buffer(self.secret.as_bytes()).unwrap().into_identities().unwrap();
        let identities = identities.iter().map(|one| &**one as &dyn age::Identity);
        let reader = age::Decryptor::new(bytes).ok()?.decrypt(identities).ok()?;
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(reader).read_to_end(&mut plain).ok().map(|_| plain)
    }
}

fn lines(keys: &[&Key]) -> String {
    keys.iter().map(|key| format!("# public key: {}\n{}\n", key.public, key.secret)).collect()
}

impl Project {
    pub fn hold_keys(&mut self, keys: &[&Key]) {
        self.env.insert("HULLCTL_AGE_KEY".into(), lines(keys));
    }
}

pub fn ledger(store: &Arc<dyn Store>, mirrors: &[Arc<dyn Store>], keys: &[&Key]) -> Arc<Ledger> {
    let ledger = Ledger::new(store.clone(), mirrors.to_vec(), "demo", Duration::ZERO);
    ledger.use_keys(Keys::parse(&lines(keys), "the test's keys").unwrap());
    ledger
}

/// The cluster's objects as they are stored, without a mirror's marker.
pub async fn stored(store: &dyn Store) -> BTreeMap<String, Vec<u8>> {
    let objects = store.get_all("demo/").await.unwrap().into_iter();
    objects.filter(|(name, _)| name != "demo/mirror-of").map(|(name, object)| (name, object.bytes)).collect()
}

/// The plain text of every object. Each must open with `key` and with none of `others`, and show none of its secrets.
pub async fn opened(store: &dyn Store, key: &Key, others: &[&Key]) -> BTreeMap<String, Vec<u8>> {
    let (stored, url) = (stored(store).await, store.url());
    let envelope: Value = serde_json::from_slice(&stored[RECORD]).unwrap();
    assert!(envelope["format"] == 2 && envelope["encryption"]["unfinished"].is_null(), "{url}: {envelope}");
    let mut files = stored.clone();
    files.remove(RECORD);
    files.extend(envelope["record"].as_str().map(|text| (RECORD.to_owned(), BASE64_STANDARD.decode(text).unwrap())));
    for (name, bytes) in &mut files {
        assert!(others.iter().all(|other| other.open(bytes).is_none()), "{name} in {url} opens with another key");
        *bytes = key.open(bytes).unwrap_or_else(|| panic!("{name} in {url} doesn't open with its key"));
    }
    let record: Value = files.get(RECORD).map(|bytes| serde_json::from_slice(bytes).unwrap()).unwrap_or_default();
    let token = record["joinToken"].as_str().filter(|token| !token.is_empty());
    for (name, bytes) in &stored {
        let text = String::from_utf8_lossy(bytes);
        for secret in ["canary", "lineage", "AGE-SECRET-KEY"].into_iter().chain(token) {
            assert!(!text.contains(secret), "{name} in {url} shows {secret}");
        }
    }
    files
}
