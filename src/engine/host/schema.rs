//! What a plugin says about itself, and cutting that down to the types in use.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::grpc::Status;
use super::process::Process;
use super::protobuf::{check_diagnostics, field, fields};

/// Resources, data sources, ephemeral resources, lists and actions. Functions are not types, and all stay.
const TYPE_MAPS: &[u32] = &[2, 3, 8, 9, 11];
const DIAGNOSTICS: u32 = 4;
const CAPABILITIES: u32 = 6;
const SCHEMA_CALL_OPTIONAL: u32 = 2;
const IDENTITY_MAP: u32 = 1;
const IDENTITY_DIAGNOSTICS: u32 = 2;
const MAP_KEY: u32 = 1;

#[derive(Debug, PartialEq)]
pub struct Schema {
    pub protocol: u8,
    /// The response to `GetProviderSchema`.
    pub types: Bytes,
    /// The response to `GetResourceIdentitySchemas`, which older plugins lack.
    pub identities: Option<Bytes>,
}

impl Schema {
    pub async fn fetch(process: &Process) -> Result<Self> {
        let types = process.schema().await.context("asking for the schema")?;
        check_diagnostics(&types, DIAGNOSTICS).context("asking for the schema")?;
        let identities = match process.call("GetResourceIdentitySchemas", &[]).await {
            Err(Status { code: Status::UNIMPLEMENTED, .. }) => None,
            reply => Some(reply.context("asking for the identity schemas")?),
        };
        check_diagnostics(identities.as_deref().unwrap_or_default(), IDENTITY_DIAGNOSTICS)
            .context("asking for the identity schemas")?;
        Ok(Self { protocol: process.protocol, types, identities })
    }

    pub fn trimmed(&self, words: &BTreeSet<String>) -> Result<Self> {
        let identities = self.identities.as_ref().map(|message| trim(message, &[IDENTITY_MAP], words)).transpose()?;
        Ok(Self { protocol: self.protocol, types: trim(&self.types, TYPE_MAPS, words)?, identities })
    }

    /// Whether each process must be asked for its schema: some plugins set themselves up in that call.
    pub fn needs_call(&self) -> Result<bool> {
        let capabilities = field(&self.types, CAPABILITIES)?.unwrap_or_default();
        Ok(field(capabilities, SCHEMA_CALL_OPTIONAL)? != Some(&[1]))
    }
}

fn trim(message: &[u8], maps: &[u32], words: &BTreeSet<String>) -> Result<Bytes> {
    let in_use =
        |entry| -> Result<bool> { Ok(words.contains(str::from_utf8(field(entry, MAP_KEY)?.unwrap_or_default())?)) };
    let mut kept = Vec::new();
    for entry in fields(message)? {
        if !maps.contains(&entry.number) || in_use(entry.value)? {
            kept.extend_from_slice(entry.encoded);
        }
    }
    Ok(kept.into())
}

#[cfg(test)]
mod tests {
    use super::super::protobuf::encode;
    use super::*;

    fn entry(map: u32, name: &str) -> Vec<u8> {
        encode(map, &[encode(1, name.as_bytes()), encode(2, b"body")].concat())
    }

    fn schema(types: &[Vec<u8>], identities: &[Vec<u8>]) -> Schema {
        Schema { protocol: 5, types: types.concat().into(), identities: Some(identities.concat().into()) }
    }

    #[test]
    fn only_types_in_use_are_kept() {
        let words = BTreeSet::from(["aws_vpc".to_owned()]);
        for map in [2, 3, 8, 9, 11] {
            let whole = schema(
                &[entry(map, "aws_vpc_endpoint"), entry(map, "aws_vpc"), entry(map, "aws")],
                &[entry(1, "aws_vpc"), entry(1, "aws_eip")],
            );
            assert_eq!(whole.trimmed(&words).unwrap(), schema(&[entry(map, "aws_vpc")], &[entry(1, "aws_vpc")]));
        }
    }

    #[test]
    fn functions_and_unknown_fields_are_kept() {
        let number_in_field_14 = vec![0x70, 0x96, 0x01];
        let whole = schema(&[encode(1, b"provider"), entry(7, "arn_parse"), entry(99, "new"), number_in_field_14], &[]);
        assert_eq!(whole.trimmed(&BTreeSet::new()).unwrap(), whole);
    }

    #[test]
    fn the_schema_call_is_needed_unless_declared_optional() {
        let needs_call = |types: &[Vec<u8>]| schema(types, &[]).needs_call().unwrap();
        assert!(needs_call(&[]));
        assert!(needs_call(&[encode(6, &[0x08, 1])]));
        assert!(needs_call(&[encode(6, &[0x10, 0])]));
        assert!(!needs_call(&[encode(6, &[0x08, 1, 0x10, 1])]));
    }
}
