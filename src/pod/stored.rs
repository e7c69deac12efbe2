//! The state as the cluster has it: in its ConfigMap, or, once it has outgrown that, compressed in a Secret beside it.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::objects::STATE_KEY;
use crate::error::{Code, OrCode, fail};
use crate::files::digest;

/// What the values of a ConfigMap or Secret may add up to.
pub const SIZE_LIMIT: usize = 1 << 20;
pub const COMPRESSED_KEY: &str = "terraform.tfstate.gz";
/// Names the content of the ConfigMap that an overflow comes after. Any write to that key makes the overflow obsolete.
const FOLLOWS: &str = "hullctl/follows";

pub(super) struct Stored {
    pub config_map: Option<ConfigMap>,
    /// The newest state, even if it is damaged; empty if there is none.
    pub text: String,
    /// Whether `text` is from the Secret.
    pub overflows: bool,
}

impl Stored {
    pub fn new(config_map: Option<ConfigMap>, overflow: Option<Secret>) -> Result<Self> {
        let binary = config_map.as_ref().and_then(|stored| stored.binary_data.as_ref());
        if binary.is_some_and(|binary| binary.contains_key(STATE_KEY)) {
            fail!(UnreadableState, "{STATE_KEY} is under binaryData, so it is not plain text");
        }
        let mut stored = Self { text: plain_text(config_map.as_ref()).into(), config_map, overflows: false };
        if let Some(overflow) = overflow.filter(|secret| secret.annotations().get(FOLLOWS) == Some(&stored.mark())) {
            let text = decompress(&overflow).with_context(|| format!("Secret {} is damaged", overflow.name_any()));
            (stored.text, stored.overflows) = (text.or_code(Code::UnreadableState)?, true);
        }
        Ok(stored)
    }

    /// How many bytes the ConfigMap's other keys leave for the state.
    pub fn room(&self) -> usize {
        let texts = self.config_map.iter().flat_map(|stored| &stored.data).flatten();
        let texts = texts.filter(|(key, _)| *key != STATE_KEY).map(|(_, text)| text.len());
        let binary = self.config_map.iter().flat_map(|stored| &stored.binary_data).flatten();
        SIZE_LIMIT.saturating_sub(texts.chain(binary.map(|(_, bytes)| bytes.0.len())).sum())
    }

    /// The metadata of a Secret that carries on from this ConfigMap, and goes with it.
    pub fn overflow_metadata(&self) -> Value {
        let owner = self.config_map.as_ref().and_then(|stored| kube::Resource::owner_ref(stored, &()));
        json!({"annotations": {FOLLOWS: self.mark()}, "ownerReferences": Vec::from_iter(owner)})
    }

    fn mark(&self) -> String {
        let uid = self.config_map.as_ref().and_then(ResourceExt::uid).unwrap_or_default();
        digest(format!("{uid} {}", plain_text(self.config_map.as_ref())))
    }
}

/// Empties an overflow, for the worker may not delete it.
pub(super) fn no_overflow() -> Value {
    json!({"metadata": {"annotations": {FOLLOWS: null}}, "data": {COMPRESSED_KEY: null}})
}

/// A Secret's `data`. `None` if even that is too large.
pub(super) fn compress(state: &[u8]) -> Result<Option<Value>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(state)?;
    let bytes = encoder.finish()?;
    Ok((bytes.len() <= SIZE_LIMIT).then(|| json!({COMPRESSED_KEY: ByteString(bytes)})))
}

fn decompress(secret: &Secret) -> Result<String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(COMPRESSED_KEY));
    let mut text = String::new();
    GzDecoder::new(&bytes.with_context(|| format!("it lacks {COMPRESSED_KEY}"))?.0[..]).read_to_string(&mut text)?;
    Ok(text)
}

fn plain_text(config_map: Option<&ConfigMap>) -> &str {
    config_map.and_then(|stored| stored.data.as_ref()?.get(STATE_KEY)).map_or("", String::as_str)
}
