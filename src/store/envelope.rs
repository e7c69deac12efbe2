//! `cluster.json` as it can be read without a key. In format 2 it holds the store's keys and the encrypted record.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::layout::decode;
use super::{ClusterRecord, LATEST_FORMAT, Life};
use crate::encryption::Recipients;
use crate::error::{Code, OrCode, fail};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Envelope {
    pub format: u32,
    /// These three are the record's. A store that was given states ahead of its bootstrap has none yet.
    pub uuid: Option<String>,
    pub life: Option<Life>,
    pub moved_to: Option<String>,
    pub encryption: Option<Encryption>,
    /// An age file, in base64.
    pub record: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Encryption {
    pub recipients: Recipients,
    /// Newest first.
    pub key_ids: Vec<String>,
    /// The keyring, exported for the recipients.
    pub keys: String,
    /// Present until every object of the store and of its mirrors has been rewritten.
    pub unfinished: Option<RecipientChange>,
}

/// No recipients means no encryption.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecipientChange {
    pub from: Recipients,
    pub to: Recipients,
}

impl Envelope {
    pub fn decode(bytes: &[u8], place: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        if let Ok(Versioned { format }) = decode(bytes)
            && format > LATEST_FORMAT
        {
            fail!(
                Refused,
                "{place} has store format {format}, and this hullctl knows up to {LATEST_FORMAT}. Upgrade hullctl."
            );
        }
        let read = decode::<Self>(bytes).and_then(|envelope| match envelope.encryption {
            None => decode::<ClusterRecord>(bytes).map(|_| envelope),
            Some(_) => Ok(envelope),
        });
        or_unreadable(read, place)
    }

    /// It describes a cluster that has neither been destroyed nor moved away.
    pub fn is_in_use(&self) -> bool {
        self.life.is_some_and(|life| life != Life::Destroyed) && self.moved_to.is_none()
    }
}

impl Encryption {
    pub fn is_being_dropped(&self) -> bool {
        self.unfinished.as_ref().is_some_and(|change| change.to.is_empty())
    }
}

pub(super) fn or_unreadable<T>(read: Result<T>, place: &str) -> Result<T> {
    read.with_context(|| format!("can't read {place}; bring it back from a mirror or a backup"))
        .or_code(Code::UnreadableState)
}
