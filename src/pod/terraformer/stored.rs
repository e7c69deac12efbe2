//! The state as its ConfigMap has it.
//!
//! A state that has outgrown the ConfigMap stays under the same key, *packed*: Gardener's client looks nowhere else to
//! tell whether a state is empty, or to carry it to another cluster. A packed state has a text where the list of
//! resources belongs, so an engine refuses it and can't take it for a state without any.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::State;
use crate::error::{Code, OrCode, fail};
use crate::gzip;

/// The key in the state's ConfigMap.
pub const STATE_KEY: &str = "terraform.tfstate";
/// What the values of a ConfigMap or Secret may add up to.
pub const SIZE_LIMIT: usize = 1 << 20;
/// An annotation that says why the state lacks something that a run has made. Only a person removes it.
pub const INCOMPLETE: &str = "hullctl/incomplete";
const PACKED: &str = "gzip+base64:";

pub(super) struct Stored {
    pub config_map: Option<ConfigMap>,
    /// Even if it is damaged; empty if there is none.
    pub text: String,
}

impl Stored {
    pub fn new(config_map: Option<ConfigMap>) -> Result<Self> {
        let binary = config_map.as_ref().and_then(|stored| stored.binary_data.as_ref());
        if binary.is_some_and(|binary| binary.contains_key(STATE_KEY)) {
            fail!(UnreadableState, "{STATE_KEY} is under binaryData, so it is not plain text");
        }
        let text = config_map.as_ref().and_then(|stored| stored.data.as_ref()?.get(STATE_KEY).cloned());
        Ok(Self { config_map, text: text.unwrap_or_default() })
    }

    /// How many bytes the ConfigMap's other keys leave for the state.
    pub fn room(&self) -> usize {
        let texts = self.config_map.iter().flat_map(|stored| &stored.data).flatten();
        let texts = texts.filter(|(key, _)| *key != STATE_KEY).map(|(_, text)| text.len());
        let binary = self.config_map.iter().flat_map(|stored| &stored.binary_data).flatten();
        SIZE_LIMIT.saturating_sub(texts.chain(binary.map(|(_, bytes)| bytes.0.len())).sum())
    }

    /// The state to act on. With an incomplete one, an apply would make things twice and a destroy would leave them.
    pub fn complete_state(&self) -> Result<Option<State>> {
        let Some(config_map) = &self.config_map else { return Ok(None) };
        let name = config_map.name_any();
        if let Some(why) = config_map.annotations().get(INCOMPLETE) {
            fail!(
                NeedsRecovery,
                "the state lacks resources that an earlier run has made: {why}\nOnce they are in the state or deleted, \
                 run `kubectl annotate configmap {name} {INCOMPLETE}-`."
            );
        }
        parse_state(self.text.as_bytes()).with_context(|| format!("ConfigMap {name}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Plain,
    Compact,
    Packed,
}

/// The plainest text for `state` that takes no more than `room`.
pub(super) fn fit(state: &State, room: usize) -> Result<Option<(Form, String)>> {
    if state.bytes().len() <= room {
        return Ok(Some((Form::Plain, state.clone().into())));
    }
    let compact = state.compact();
    if compact.len() <= room {
        return Ok(Some((Form::Compact, compact)));
    }
    let resources = PACKED.to_owned() + &BASE64_STANDARD.encode(gzip::compress(compact.as_bytes())?);
    // Gardener's client reads the outputs, and no more.
    let outputs = serde_json::from_str::<Value>(&compact)?["outputs"].take();
    let packed = [outputs, json!({})].map(|outputs| json!({"version": 4, "outputs": outputs, "resources": resources}));
    Ok(packed.iter().map(Value::to_string).find(|text| text.len() <= room).map(|text| (Form::Packed, text)))
}

/// Takes every [`Form`]. `None` if nothing was ever applied.
pub(super) fn parse_state(bytes: &[u8]) -> Result<Option<State>> {
    let parse = || State::parse(unpack(bytes).transpose()?.unwrap_or_else(|| bytes.into()));
    (!bytes.is_empty()).then(parse).transpose().context("can't read the state").or_code(Code::UnreadableState)
}

/// `None` if it is not packed.
pub(super) fn unpack(bytes: &[u8]) -> Option<Result<Vec<u8>>> {
    #[derive(Deserialize)]
    struct Packed {
        resources: String,
    }
    let packed: Packed = serde_json::from_slice(bytes).ok()?;
    let compressed = BASE64_STANDARD.decode(packed.resources.strip_prefix(PACKED)?);
    Some(compressed.context("its content is damaged").and_then(|compressed| gzip::decompress(&compressed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_state_keeps_its_outputs_readable_while_there_is_room() {
        let outputs = json!({"id": {"value": "a".repeat(1000)}});
        let state = json!({"version": 4, "serial": 1, "outputs": outputs, "resources": [], "x": "b".repeat(5000)});
        let state = State::parse(state.to_string()).unwrap();
        for (room, readable) in [(2000, outputs), (1000, json!({}))] {
            let (form, text) = fit(&state, room).unwrap().unwrap();
            assert_eq!((form, &serde_json::from_str::<Value>(&text).unwrap()["outputs"]), (Form::Packed, &readable));
            assert!(parse_state(text.as_bytes()).unwrap().unwrap().bytes() == state.bytes());
            let damaged = parse_state(text.replace("H4sI", "AAAA").as_bytes()).map(drop).unwrap_err();
            assert_eq!(Code::of(&damaged), Code::UnreadableState);
        }
        assert_eq!(fit(&state, 50).unwrap(), None);
    }
}
