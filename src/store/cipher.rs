//! How one cluster's objects are encrypted, if they are. The store decides that, and never a command's file.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::envelope::{Encryption, Envelope, or_unreadable};
use super::layout::decode;
use super::{ClusterRecord, LATEST_FORMAT};
use crate::encryption::{Keyring, Keys, Recipients, is_encrypted, list};
use crate::error::{Code, fail};

/// Shared by a store and its mirrors. By default it passes everything through.
#[derive(Clone, Default)]
pub(super) struct Cipher {
    pub keyring: Option<Arc<Keyring>>,
    /// As `cluster.json` has it. A Pod has only the keyring.
    pub encryption: Option<Encryption>,
    /// This very run has been approved to take the encryption off.
    pub is_dropping: bool,
}

/// The operator's keys, which are looked for only when they are needed.
#[derive(Default)]
pub(super) struct KeySource(Mutex<Found>);

#[derive(Default)]
struct Found {
    given: Option<Arc<Keys>>,
    /// The file may be a pipe, which can be read once.
    from_env: Option<Arc<Keys>>,
}

impl Cipher {
    /// That of a store with this `cluster.json`, and the record in it.
    pub fn open(&self, bytes: &[u8], place: &str, keys: &KeySource) -> Result<(Self, Option<ClusterRecord>)> {
        let envelope = Envelope::decode(bytes, place)?;
        let Some(encryption) = envelope.encryption else { return Ok((Self::default(), Some(decode(bytes)?))) };
        let keyring = match self.keyring.clone().filter(|held| held.ids() == encryption.key_ids) {
            Some(held) => held,
            None => Arc::new(match keys.import(&encryption, &format!("{place} is encrypted for")) {
                Err(error) if Code::of(&error) == Code::AgeKey => return Err(error),
                other => or_unreadable(other, place)?,
            }),
        };
        let record = envelope.record.map(|text| {
            let plain = BASE64_STANDARD.decode(text).ok().and_then(|bytes| keyring.decrypt(&bytes));
            or_unreadable(plain.context("its record is damaged").and_then(|bytes| decode(&bytes)), place)
        });
        Ok((Self { keyring: Some(keyring), encryption: Some(encryption), is_dropping: false }, record.transpose()?))
    }

    /// With a new key for `recipients`. Fails unless the operator's keys open the result.
    pub fn for_recipients(&self, recipients: &Recipients, keys: &KeySource) -> Result<Self> {
        let keyring = Keyring::new(recipients.clone(), self.keyring.as_deref());
        let (key_ids, exported) = (keyring.ids(), keyring.export(recipients)?);
        let encryption = Encryption { recipients: recipients.clone(), key_ids, keys: exported, unfinished: None };
        let keyring = keys.import(&encryption, "nothing was changed, since the store would be encrypted for")?;
        Ok(Self { keyring: Some(Arc::new(keyring)), encryption: Some(encryption), is_dropping: false })
    }

    pub fn recipients(&self) -> Recipients {
        self.keyring.as_ref().map(|keyring| keyring.recipients().clone()).unwrap_or_default()
    }

    pub fn is_changing(&self) -> bool {
        self.encryption.as_ref().is_some_and(|encryption| encryption.unfinished.is_some())
    }

    /// Whether it has every key that a store with this encryption uses.
    pub fn opens(&self, other: &Encryption) -> bool {
        self.encryption.as_ref().is_some_and(|own| other.key_ids.iter().all(|id| own.key_ids.contains(id)))
    }

    /// The content of `cluster.json`; `None` if there is nothing to say in it.
    pub fn envelope(&self, record: Option<&ClusterRecord>) -> Result<Option<Vec<u8>>> {
        let plain = record.map(serde_json::to_vec_pretty).transpose()?;
        if self.keyring.is_none() {
            return Ok(plain);
        }
        let envelope = Envelope {
            format: LATEST_FORMAT,
            uuid: record.map(|record| record.uuid.clone()),
            life: record.map(|record| record.life),
            moved_to: record.and_then(|record| record.moved_to.clone()),
            encryption: Some(self.encryption.clone().context("a Pod doesn't write the cluster's record")?),
            record: plain.map(|plain| self.encrypt(&plain)).transpose()?.map(|bytes| BASE64_STANDARD.encode(bytes)),
        };
        Ok(Some(serde_json::to_vec_pretty(&envelope)?))
    }

    pub fn encrypt(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.keyring.as_ref().map_or_else(|| Ok(bytes.to_vec()), |keyring| keyring.encrypt(bytes))
    }

    /// What is plain stays so, as does what can't be opened, which no parser then takes.
    pub fn decrypt(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.keyring.as_ref().and_then(|keyring| keyring.decrypt(&bytes)).unwrap_or(bytes)
    }

    /// A stored object as it should be stored now. `None` if it is so already, or can't be opened.
    pub fn convert(&self, stored: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(keyring) = &self.keyring else { return Ok(None) };
        match is_encrypted(stored) {
            _ if self.is_dropping => Ok(keyring.decrypt(stored)),
            true if keyring.is_for_newest_key(stored) => Ok(None),
            true => keyring.decrypt(stored).map(|plain| keyring.encrypt(&plain)).transpose(),
            false => keyring.encrypt(stored).map(Some),
        }
    }
}

impl KeySource {
    pub fn set(&self, keys: Keys) {
        self.found().given = Some(Arc::new(keys));
    }

    pub fn get(&self) -> Result<Arc<Keys>> {
        let found = self.found();
        found.given.clone().or_else(|| found.from_env.clone()).map_or_else(|| Keys::from_env().map(Arc::new), Ok)
    }

    /// `complaint` begins the error for a wrong key, and is followed by the recipients.
    fn import(&self, encryption: &Encryption, complaint: &str) -> Result<Keyring> {
        let mut found = self.found();
        let keys = match found.given.clone().or_else(|| found.from_env.take()) {
            Some(keys) => keys,
            None => Arc::new(Keys::from_env()?),
        };
        match Keyring::import(&encryption.keys, &keys)? {
            Some(keyring) => {
                // Wrong ones are read again next time: a `watch` outlives a change of its key file.
                found.from_env = Some(keys);
                Ok(keyring)
            }
            None if keys.recipients().is_disjoint(&encryption.recipients) => {
                fail!(AgeKey, "{complaint} {}, and {}", list(&encryption.recipients), keys.advice())
            }
            None => Err(anyhow!("its keys are damaged")),
        }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.0.lock().expect("no holder panics")
    }
}

/// The cipher that holds now.
#[derive(Clone, Default)]
pub(super) struct SharedCipher(Arc<Mutex<Arc<Cipher>>>);

impl SharedCipher {
    pub fn get(&self) -> Arc<Cipher> {
        self.0.lock().expect("no holder panics").clone()
    }

    pub fn set(&self, cipher: Cipher) {
        *self.0.lock().expect("no holder panics") = Arc::new(cipher);
    }
}
