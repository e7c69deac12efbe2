//! age keys: the operator's, which never leave this process, and those that hullctl makes for a store.
#![allow(deprecated, reason = "X25519 keys are what `age-keygen` makes by default")]

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::Path;

use age::secrecy::ExposeSecret;
use age::{DecryptError, Decryptor, Encryptor, pq, x25519};
use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::error::{Code, OrCode};
use crate::files::digest;
use crate::gzip;

const KEY: &str = "HULLCTL_AGE_KEY";
const KEY_FILE: &str = "HULLCTL_AGE_KEY_FILE";
pub(crate) const KEY_VARIABLES: [&str; 2] = [KEY, KEY_FILE];
const LONGEST_KEY_FILE: u64 = 1 << 20;
const SECRET_PREFIX: &str = "AGE-SECRET-KEY-";
const POST_QUANTUM_PREFIX: &str = "age1pq1";

/// Public keys, such as `age1…`. A store without any is not encrypted.
#[doc(hidden)]
pub type Recipients = BTreeSet<String>;

/// Its error never quotes `text`, which may be a secret key.
pub(crate) fn parse_recipient(text: &str) -> Result<Box<dyn age::Recipient>> {
    match (text.parse::<x25519::Recipient>(), text.parse::<pq::Recipient>()) {
        (Ok(classic), _) => Ok(Box::new(classic)),
        (_, Ok(post_quantum)) => Ok(Box::new(post_quantum)),
        _ if has_secret_key(text) => {
            bail!("this is a secret key, which belongs in {KEY}. Give its public key, which `age-keygen -y` prints.")
        }
        _ => bail!("this is not a public key such as `age-keygen` prints, age1…. SSH keys and plugins' keys won't do."),
    }
}

pub(crate) fn has_secret_key(text: &str) -> bool {
    text.contains(SECRET_PREFIX)
}

pub(crate) fn is_post_quantum(recipient: &str) -> bool {
    recipient.starts_with(POST_QUANTUM_PREFIX)
}

/// For messages. A post-quantum key is two thousand characters long.
pub(crate) fn list<'a>(recipients: impl IntoIterator<Item = &'a String>) -> String {
    let short = |one: &String| match (one.get(..24), one.get(one.len().saturating_sub(8)..)) {
        (Some(start), Some(end)) if is_post_quantum(one) => format!("{start}…{end}"),
        _ => one.clone(),
    };
    let each: Vec<_> = recipients.into_iter().map(short).collect();
    if each.is_empty() { "none".to_owned() } else { each.join(", ") }
}

/// Keeps the operator's keys from a program that hullctl starts.
pub(crate) fn withhold_keys(command: &mut tokio::process::Command) {
    KEY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
}

pub(crate) fn is_encrypted(bytes: &[u8]) -> bool {
    bytes.starts_with(b"age-encryption.org/")
}

struct Key {
    identity: Box<dyn age::Identity + Send + Sync>,
    secret: String,
    public: String,
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let secret = text.to_owned();
        match (text.parse::<x25519::Identity>(), text.parse::<pq::Identity>()) {
            (Ok(key), _) => Some(Self { public: key.to_public().to_string(), identity: Box::new(key), secret }),
            (_, Ok(key)) => Some(Self { public: key.to_public().to_string(), identity: Box::new(key), secret }),
            _ => None,
        }
    }

    fn generate(post_quantum: bool) -> Self {
        let secret = match post_quantum {
            true => pq::Identity::generate().to_string(),
            false => x25519::Identity::generate().to_string(),
        };
        Self::parse(secret.expose_secret()).expect("age reads the keys that it makes")
    }
}

/// Secret keys, any of which may open a file.
pub struct Keys(Vec<Key>);

impl Keys {
    /// One key on each line, as `age-keygen` writes them. `place` names the text in an error, which never quotes it.
    pub fn parse(text: &str, place: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let keys = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
            Key::parse(line).with_context(|| {
                format!("line {number} of {place} is not a secret key such as `age-keygen` makes, {SECRET_PREFIX}…")
            })
        });
        keys.collect::<Result<_>>().map(Self).or_code(Code::AgeKey)
    }

    /// Those in `HULLCTL_AGE_KEY`, and those in the file that `HULLCTL_AGE_KEY_FILE` names.
    pub fn from_env() -> Result<Self> {
        let mut keys = Self::parse(&std::env::var_os(KEY).unwrap_or_default().to_string_lossy(), KEY)?;
        if let Some(path) = std::env::var_os(KEY_FILE).filter(|path| !path.is_empty()) {
            let text = read_key_file(Path::new(&path)).or_code(Code::AgeKey)?;
            keys.0.extend(Self::parse(&text, &format!("{KEY_FILE} ({})", path.display()))?.0);
        }
        Ok(keys)
    }

    /// One new key.
    pub(crate) fn generate() -> Self {
        Self(vec![Key::generate(false)])
    }

    pub(crate) fn recipients(&self) -> Recipients {
        self.0.iter().map(|key| key.public.clone()).collect()
    }

    /// Opens what a [`Keyring`] with one of these among its recipients has encrypted.
    pub(crate) fn decrypt(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        gzip::decompress(&decrypt(&self.0, bytes).ok()?).ok()
    }

    /// What to tell an operator for whom these are not the right keys.
    pub(crate) fn advice(&self) -> String {
        let given = match self.recipients() {
            none if none.is_empty() => "no key is given".to_owned(),
            own => format!("the key that is given is that of {}", list(&own)),
        };
        format!("{given}. Put the secret key in {KEY}, or name its file in {KEY_FILE}.")
    }
}

fn read_key_file(path: &Path) -> Result<String> {
    if has_secret_key(&path.to_string_lossy()) {
        bail!("{KEY_FILE} holds a key, and not the name of a file. Put it in {KEY}.");
    }
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_KEY_FILE).read_to_end(&mut bytes));
    read.with_context(|| format!("can't read {KEY_FILE} ({})", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The keys that hullctl has made for one store, newest first, and that store's recipients.
///
/// With a key of its own, one write changes who can open a store, and a Pod needs none of the operator's keys.
pub(crate) struct Keyring {
    keys: Vec<Key>,
    recipients: Recipients,
}

#[derive(Serialize, Deserialize)]
struct KeyringText {
    keys: Vec<String>,
    recipients: Recipients,
}

impl Keyring {
    /// With a new key. The keys of `earlier` stay for reading, since a mirror or a backup may still need them.
    pub fn new(recipients: Recipients, earlier: Option<&Self>) -> Self {
        // age doesn't mix the two kinds in one file.
        let new = Key::generate(recipients.iter().any(|one| is_post_quantum(one)));
        let old = earlier.iter().flat_map(|ring| &ring.keys).filter_map(|key| Key::parse(&key.secret));
        Self { keys: [new].into_iter().chain(old).collect(), recipients }
    }

    pub fn recipients(&self) -> &Recipients {
        &self.recipients
    }

    /// They tell its keys apart, and give nothing away.
    pub fn ids(&self) -> Vec<String> {
        self.keys.iter().map(|key| digest(&key.public)[..16].to_owned()).collect()
    }

    /// The keyring itself as an age file for `readers`, in base64.
    pub fn export(&self, readers: &Recipients) -> Result<String> {
        let keys = self.keys.iter().map(|key| key.secret.clone()).collect();
        let text = serde_json::to_vec(&KeyringText { keys, recipients: self.recipients.clone() })?;
        Ok(BASE64_STANDARD.encode(encrypt(readers.iter(), &text)?))
    }

    /// `None` if it was not exported for any of `keys`.
    pub fn import(exported: &str, keys: &Keys) -> Result<Option<Self>> {
        let damaged = || anyhow!("its keys are damaged");
        let text = match decrypt(&keys.0, &BASE64_STANDARD.decode(exported).map_err(|_| damaged())?) {
            Err(DecryptError::NoMatchingKeys) => return Ok(None),
            other => other.map_err(|_| damaged())?,
        };
        let KeyringText { keys, recipients } = serde_json::from_slice(&text).map_err(|_| damaged())?;
        let keys: Option<Vec<_>> = keys.iter().map(|key| Key::parse(key)).collect();
        Ok(Some(Self { keys: keys.filter(|keys| !keys.is_empty()).ok_or_else(damaged)?, recipients }))
    }

    /// Compresses first, which nobody can do afterwards. The recipients can open the result without the keyring.
    pub fn encrypt(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        encrypt([&self.keys[0].public].into_iter().chain(&self.recipients), &gzip::compress(bytes)?)
    }

    /// `None` if it is damaged, or not for this keyring.
    pub fn decrypt(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        gzip::decompress(&decrypt(&self.keys, bytes).ok()?).ok()
    }

    pub fn is_for_newest_key(&self, bytes: &[u8]) -> bool {
        decrypt(&self.keys[..1], bytes).is_ok()
    }
}

fn encrypt<'a>(recipients: impl Iterator<Item = &'a String>, bytes: &[u8]) -> Result<Vec<u8>> {
    let recipients: Vec<_> = recipients.map(|text| parse_recipient(text)).collect::<Result<_>>()?;
    let mut writer = Encryptor::with_recipients(recipients.iter().map(Box::as_ref))?.wrap_output(Vec::new())?;
    writer.write_all(bytes)?;
    Ok(writer.finish()?)
}

fn decrypt(keys: &[Key], bytes: &[u8]) -> Result<Vec<u8>, DecryptError> {
    let identities = keys.iter().map(|key| &*key.identity as &dyn age::Identity);
    let mut plain = Vec::new();
    Decryptor::new_buffered(bytes)?.decrypt(identities)?.read_to_end(&mut plain)?;
    Ok(plain)
}
