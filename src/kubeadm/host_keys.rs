//! The SSH keys, and the user data that puts them on a machine.
//!
//! Whoever may describe an instance can read its user data. So the host key in there serves only for the first contact,
//! at which the machine makes another, and the next machine of that node gets a new one.

use anyhow::{Context, Result};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;
use ssh_key::private::{Ed25519Keypair, Ed25519PrivateKey};
use ssh_key::public::Ed25519PublicKey;
use ssh_key::{LineEnding, PrivateKey};

use crate::config::shell_word;
use crate::store::{ClusterKeys, HostKey, Ledger, LockedLedger};

/// It only passes on connections that are checked from end to end, so it keeps the host key of its user data.
pub const BASTION: &str = "bastion";
pub const USER: &str = "hullctl";

pub struct SshKey {
    pub private: String,
    pub public: String,
}

/// Derived, so that a plan can have the key of a machine before anything is written.
fn derive(keys: &ClusterKeys, purpose: &str) -> Result<SshKey> {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, keys.ssh_seed.as_bytes()), purpose.as_bytes());
    let seed: [u8; 32] = tag.as_ref().try_into()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok().context("any 32 bytes are an Ed25519 seed")?;
    let public = Ed25519PublicKey(pair.public_key().as_ref().try_into()?);
    let key = PrivateKey::from(Ed25519Keypair { public, private: Ed25519PrivateKey::from_bytes(&seed) });
    Ok(SshKey { private: key.to_openssh(LineEnding::LF)?.to_string(), public: key.public_key().to_openssh()? })
}

/// The one with which hullctl logs in.
pub fn login_key(keys: &ClusterKeys) -> Result<SshKey> {
    derive(keys, "login")
}

fn one_time_key(keys: &ClusterKeys, machine: &str, generation: u32) -> Result<SshKey> {
    derive(keys, &format!("host {machine} {generation}"))
}

pub fn recorded(ledger: &Ledger, machine: &str) -> Result<HostKey> {
    Ok(ledger.kubernetes()?.host_keys.get(machine).cloned().unwrap_or_default())
}

/// For a node or the [`BASTION`]: an archive of hullctl's own part, and of the group's cloud config as it is.
pub fn user_data(keys: &ClusterKeys, ledger: &Ledger, machine: &str, cloud_config: Option<&str>) -> Result<String> {
    let values = [
        ("HOST_KEY", one_time_key(keys, machine, recorded(ledger, machine)?.generation)?.private),
        ("AUTHORIZED_KEY", login_key(keys)?.public),
        ("MAY_SUDO", if machine == BASTION { "no" } else { "yes" }.to_owned()),
    ];
    let assignments: String = values.iter().map(|(name, value)| format!("{name}={}\n", shell_word(value))).collect();
    // Without comments, so that rewording one changes no machine's user data.
    let lines = include_str!("scripts/boothook.sh").lines().filter(|line| !line.starts_with('#'));
    let boothook = format!("#cloud-boothook\n#!/bin/sh\n{assignments}{}\n", lines.collect::<Vec<_>>().join("\n"));
    let parts: Vec<_> =
        [boothook.as_str()].into_iter().chain(cloud_config.filter(|own| !own.trim().is_empty())).collect();
    Ok(format!("#cloud-config-archive\n{}\n", json!(parts)))
}

/// To be called before a node gets a new machine.
pub async fn renew_one_time_key(ledger: &LockedLedger, node: &str) -> Result<()> {
    let renew =
        |key: &mut HostKey| key.generation += u32::from(key.pin.iter().any(|pin| pin.generation == key.generation));
    ledger.edit_kubernetes(|record| record.host_keys.get_mut(node).into_iter().for_each(renew)).await
}

/// Whether the node's present machine may still have its one-time key.
pub fn is_unpinned(key: &HostKey) -> bool {
    !key.pin.as_ref().is_some_and(|pin| pin.is_in_use && pin.generation == key.generation)
}

/// The public keys with which a machine may answer.
pub fn accepted(keys: &ClusterKeys, ledger: &Ledger, machine: &str) -> Result<Vec<String>> {
    let key = recorded(ledger, machine)?;
    // Until its replacement is there, a node still has the old machine.
    let is_current = |pin: &&crate::store::Pin| {
        pin.generation == key.generation || pin.machine == ledger.unit(machine).machine_digest()
    };
    let pinned = key.pin.iter().filter(is_current).map(|pin| Ok(pin.key.clone()));
    let one_time = is_unpinned(&key).then(|| Ok(one_time_key(keys, machine, key.generation)?.public));
    pinned.chain(one_time).collect()
}
