//! A state as Gardener keeps it in a resource's status, to carry it to another cluster.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::stored::parse_state;
use crate::engine::State;
use crate::error::fail;

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RawState {
    /// The state file's content, encoded.
    pub data: String,
    /// How `data` is encoded.
    pub encoding: Encoding,
}

/// How a [`RawState`] holds its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// As plain text.
    #[default]
    None,
    /// In standard Base64.
    Base64,
}

impl RawState {
    /// Wraps a state file's content.
    pub fn encode(text: &str, encoding: Encoding) -> Self {
        let data = match encoding {
            Encoding::None => text.to_owned(),
            Encoding::Base64 => BASE64_STANDARD.encode(text),
        };
        Self { data, encoding }
    }

    /// `None` if nothing was ever applied.
    pub fn decode(&self) -> Result<Option<State>> {
        match self.encoding {
            Encoding::None => parse_state(self.data.as_bytes()),
            Encoding::Base64 => match BASE64_STANDARD.decode(&self.data) {
                Ok(bytes) => parse_state(&bytes),
                Err(_) => fail!(UnreadableState, "the raw state is not base64, as its encoding says"),
            },
        }
    }
}
