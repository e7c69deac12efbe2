//! Letters between a command and one Pod: compressed and perhaps encrypted JSON, in as many Secrets as it takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectMeta};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encryption::{Keyring, is_encrypted};
use crate::error::Code;
use crate::gzip;
use crate::pod::failure::OrExplain;

pub type Labels = BTreeMap<String, String>;

/// On every Secret: whose it is.
pub const POD: &str = "hullctl/pod";
/// On the first Secret of an order: the letter's name.
pub const ORDER: &str = "hullctl/order";

const CONTENT: &str = "content";
const PARTS: &str = "parts";
/// A Secret holds 1 MiB.
const PART_SIZE: usize = 900 << 10;

/// About a minute, in which an API server can restart.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(5))
    .with_max_times(15);

/// Its Secrets have no owner, since an answer must outlast a Pod that is deleted.
#[derive(Clone)]
pub struct Mailbox {
    api: Api<Secret>,
    pod: String,
    labels: Labels,
    pub keyring: Option<Arc<Keyring>>,
}

impl Mailbox {
    pub fn new(api: Api<Secret>, pod: &str, mut labels: Labels) -> Self {
        labels.remove(ORDER);
        labels.insert(POD.into(), pod.into());
        Self { api, pod: pod.into(), labels, keyring: None }
    }

    pub fn with_keyring(self, keyring: Option<Arc<Keyring>>) -> Self {
        Self { keyring, ..self }
    }

    pub async fn put(&self, letter: &str, content: &impl Serialize) -> Result<()> {
        self.write(letter, self.pack(content)?, None).await
    }

    /// A letter that the Pod acts on as soon as it is whole.
    pub async fn put_order(&self, letter: &str, content: &impl Serialize) -> Result<()> {
        self.write(letter, self.pack(content)?, Some((ORDER.into(), letter.into()))).await
    }

    pub async fn get<T: DeserializeOwned>(&self, letter: &str) -> Result<Option<T>> {
        let Some(mut first) = self.read(letter, 0).await? else { return Ok(None) };
        let damaged = || anyhow!("the Secret {} is damaged", self.name(letter, 0));
        let parts: usize =
            first.get(PARTS).and_then(|parts| serde_json::from_slice(&parts.0).ok()).ok_or_else(damaged)?;
        let mut packed = first.remove(CONTENT).unwrap_or_default().0;
        for part in 1..parts {
            packed.extend(
                self.read(letter, part).await?.and_then(|mut data| data.remove(CONTENT)).ok_or_else(damaged)?.0,
            );
        }
        let text = match self.keyring.as_ref().filter(|_| is_encrypted(&packed)) {
            Some(keyring) => keyring.decrypt(&packed),
            None => gzip::decompress(&packed).ok(),
        };
        // serde's own message could quote a secret.
        serde_json::from_slice(&text.ok_or_else(damaged)?).map(Some).map_err(|_| {
            damaged().context("can't read a letter between hullctl and its Pod; are the two the same build?")
        })
    }

    pub async fn has(&self, letter: &str) -> Result<bool> {
        Ok(self.read(letter, 0).await?.is_some())
    }

    /// Makes a letter unreadable. [`clear`](Self::clear) removes the rest.
    pub async fn withdraw(&self, letter: &str) -> Result<()> {
        delete(&self.api, &self.name(letter, 0)).await
    }

    /// Removes a letter that has been read.
    pub async fn discard(&self, letter: &str) -> kube::Result<()> {
        let mut part = 0;
        while self.api.delete_opt(&self.name(letter, part), &Default::default()).await?.is_some() {
            part += 1;
        }
        Ok(())
    }

    pub async fn clear(&self) -> Result<()> {
        let secrets = list(&self.api, &self.labels).await?;
        let each = secrets.iter().map(|(name, _)| delete(&self.api, name));
        futures::future::try_join_all(each).await.map(drop)
    }

    fn pack(&self, content: &impl Serialize) -> Result<Vec<u8>> {
        let text = serde_json::to_vec(content)?;
        let packed = self.keyring.as_ref().map_or_else(|| gzip::compress(&text), |keyring| keyring.encrypt(&text));
        packed.context("can't pack a letter")
    }

    /// The first part goes last, so a letter that can be found is whole.
    async fn write(&self, letter: &str, packed: Vec<u8>, mark: Option<(String, String)>) -> Result<()> {
        let parts: Vec<_> = packed.chunks(PART_SIZE).collect();
        for (part, bytes) in parts.iter().enumerate().rev() {
            let (name, mark) = (self.name(letter, part), mark.clone().filter(|_| part == 0));
            let labels = Some(self.labels.clone().into_iter().chain(mark).collect());
            let data = [(CONTENT, bytes.to_vec()), (PARTS, parts.len().to_string().into_bytes())];
            let secret = Secret {
                metadata: ObjectMeta { name: Some(name.clone()), labels, ..Default::default() },
                data: Some(data.map(|(key, bytes)| (key.into(), ByteString(bytes))).into()),
                ..Default::default()
            };
            let create = || async {
                match self.api.create(&Default::default(), &secret).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                    result => result.map(drop).or_explain(&format!("create the Secret {name}")),
                }
            };
            with_retries(create).await?;
        }
        Ok(())
    }

    async fn read(&self, letter: &str, part: usize) -> Result<Option<BTreeMap<String, ByteString>>> {
        let name = self.name(letter, part);
        let get = || async { self.api.get_opt(&name).await.or_explain(&format!("read the Secret {name}")) };
        Ok(with_retries(get).await?.map(|secret| secret.data.unwrap_or_default()))
    }

    fn name(&self, letter: &str, part: usize) -> String {
        format!("{}.{letter}.{part}", self.pod)
    }
}

/// The names of the Secrets that have these labels, each with its Pod's.
pub async fn list(api: &Api<Secret>, labels: &Labels) -> Result<Vec<(String, String)>> {
    let params = ListParams::default().labels_from(&Selector::from_iter(labels.clone()));
    let found = api.list_metadata(&params).await.or_explain("list Secrets")?;
    Ok(found.iter().filter_map(|secret| Some((secret.name_any(), secret.labels().get(POD)?.clone()))).collect())
}

pub async fn delete(api: &Api<Secret>, name: &str) -> Result<()> {
    api.delete_opt(name, &Default::default()).await.map(drop).or_explain(&format!("delete the Secret {name}"))
}

pub async fn with_retries<T, F: Future<Output = Result<T>>>(request: impl FnMut() -> F) -> Result<T> {
    request.retry(RETRIES).when(|error| Code::of(error).is_transient()).await
}
