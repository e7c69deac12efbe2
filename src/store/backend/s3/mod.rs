//! A store in an S3 bucket: one object for each key, written with `If-Match` or `If-None-Match`.

mod aws;
mod bucket;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use aws_config::SdkConfig;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, Error, GetResult, ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload, PutResult,
    UpdateVersion,
};
use tokio::sync::OnceCell;

use self::bucket::Bucket;
use super::key_lock::KeySlot;
use super::lease::{self, Content, Record, Slot};
use super::{Attempt, Conflict, Holder, Object, Store, StoreUrl, Version, in_context, key};
use crate::error::fail;

/// Marks an object with the write that made it.
const WRITE_ID: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("hullctl-write"));

/// A store in an S3 bucket. Its server must honour conditional writes.
#[derive(Clone)]
pub struct S3Store {
    url: String,
    root: Path,
    bucket: Arc<Bucket>,
    ttl: Duration,
    wants_bare_tags: Arc<AtomicBool>,
    conditions_checked: Arc<OnceCell<()>>,
}

/// How an ETag is written in `If-Match`. Some Ceph servers match only one without its quotes.
#[derive(Clone, Copy)]
enum Quoting {
    AsSent,
    Bare,
}

impl Quoting {
    fn of(self, version: &Version) -> &str {
        match self {
            Self::AsSent => &version.0,
            Self::Bare => version.0.trim_matches('"'),
        }
    }
}

impl S3Store {
    /// Takes credentials, region and endpoint from where the AWS tools do.
    pub async fn open(bucket: &str, path: &str) -> Result<Self> {
        let ttl = lease::configured_ttl()?;
        Self::new(bucket, path, &aws::load().await?, ttl)
    }

    /// `ttl` is the lease of the locks that this store takes.
    #[doc(hidden)]
    pub fn new(bucket: &str, path: &str, config: &SdkConfig, ttl: Duration) -> Result<Self> {
        let root = Path::parse(path)?;
        let url = StoreUrl::S3 { bucket: bucket.to_owned(), path: root.to_string() }.to_string();
        Ok(Self {
            url,
            root,
            bucket: Arc::new(Bucket::new(bucket, config)?),
            ttl,
            wants_bare_tags: Arc::default(),
            conditions_checked: Arc::default(),
        })
    }

    fn path(&self, key: &str) -> Path {
        self.root.parts().chain(Path::from(key).parts()).collect()
    }

    async fn find(&self, key: &str) -> Result<Option<GetResult>> {
        let path = &self.path(key);
        match self.bucket.call(None, |s3| async move { s3.get(path).await }).await {
            // Any other 404 is a missing bucket, or a server that is not S3.
            Err(error @ Error::NotFound { .. }) if has_code(&error, "NoSuchKey") => Ok(None),
            outcome => outcome.map(Some).map_err(explain),
        }
    }

    async fn read(&self, key: &str) -> Result<Option<Object>> {
        let Some(found) = self.find(key).await? else { return Ok(None) };
        let version = version_of(found.meta.e_tag.clone())?;
        Ok(Some(Object { bytes: found.bytes().await.map_err(explain)?.into(), version }))
    }

    async fn write(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        let (id, quoting) = (uuid::Uuid::new_v4().to_string(), self.quoting());
        let refusal = match self.send(key, bytes, &id, expected.map(|version| quoting.of(version))).await {
            Ok(written) => return version_of(written.e_tag),
            Err(error @ (Error::Precondition { .. } | Error::AlreadyExists { .. })) => error,
            Err(error) => return Err(explain(error)),
        };
        if let Some(version) = self.judge_refusal(key, &id, expected).await? {
            return Ok(version);
        }
        // The condition was true, so the server may not have understood it.
        if let (Error::Precondition { .. }, Some(version), Quoting::AsSent) = (refusal, expected, quoting)
            && let Ok(written) = self.send(key, bytes, &id, Some(Quoting::Bare.of(version))).await
        {
            self.wants_bare_tags.store(true, Ordering::Relaxed);
            return version_of(written.e_tag);
        }
        bail!("S3 turned the write down while others wrote; try again")
    }

    /// Writes if the object has the tag `if_match`, or without one, if there is no object.
    async fn send(&self, key: &str, bytes: &[u8], id: &str, if_match: Option<&str>) -> Result<PutResult, Error> {
        let update = |tag: &str| UpdateVersion { e_tag: Some(tag.to_owned()), version: None };
        let options = &PutOptions {
            mode: if_match.map(update).map_or(PutMode::Create, PutMode::Update),
            attributes: Attributes::from_iter([(WRITE_ID, id.to_owned())]),
            ..Default::default()
        };
        let (path, payload) = (&self.path(key), &PutPayload::from(bytes.to_vec()));
        self.bucket.call(None, |s3| async move { s3.put_opts(path, payload.clone(), options.clone()).await }).await
    }

    fn quoting(&self) -> Quoting {
        if self.wants_bare_tags.load(Ordering::Relaxed) { Quoting::Bare } else { Quoting::AsSent }
    }

    /// Refuses a server that takes a write whose condition is false: on that, two runs would both get the lock.
    async fn check_conditions(&self, cluster: &str) -> Result<()> {
        let key = &format!("{cluster}.lock/probe-{}", uuid::Uuid::new_v4().simple());
        let is_taken = async |expected| match self.write(key, b"false", expected).await {
            Err(error) if error.is::<Conflict>() => Ok(false),
            written => written.map(|_| true),
        };
        let first = self.write(key, b"first", None).await?;
        let probe = async {
            self.write(key, b"second", Some(&first)).await?;
            futures::try_join!(is_taken(None), is_taken(Some(&first)))
        };
        let taken = probe.await;
        let _ = self.remove(key, None).await;
        if taken? != (false, false) {
            fail!(
                Refused,
                "its server ignores the conditions If-Match or If-None-Match on a write, so nothing would keep two runs \
                 from changing the cluster at once. Use a server that has conditional writes, or another kind of store."
            );
        }
        Ok(())
    }

    /// A refusal (412, 409 or 404) need not mean another writer: it may answer the retry of a write that had arrived,
    /// a race that nobody won, or a missing bucket. `None` if the object is still as expected.
    async fn judge_refusal(&self, key: &str, id: &str, expected: Option<&Version>) -> Result<Option<Version>> {
        let found = self.find(key).await?;
        let is_ours = found.iter().filter_map(|found| found.attributes.get(&WRITE_ID)).any(|mark| mark.as_ref() == id);
        match found.map(|found| version_of(found.meta.e_tag)).transpose()? {
            Some(version) if is_ours => Ok(Some(version)),
            current if current.as_ref() == expected => Ok(None),
            _ => bail!(Conflict { key: key.to_owned() }),
        }
    }

    async fn remove(&self, key: &str, expected: Option<&Version>) -> Result<()> {
        let (path, condition) =
            (&self.path(key), expected.map(|version| self.quoting().of(version).parse()).transpose()?);
        match self.bucket.call(condition, |s3| async move { s3.delete(path).await }).await {
            Err(error) if has_code(&error, "NoSuchKey") => Ok(()),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => bail!(Conflict { key: key.to_owned() }),
            outcome => outcome.map_err(explain),
        }
    }

    fn slot(&self, cluster: &str) -> Result<S3Slot> {
        KeySlot::new(Box::new(self.clone()), cluster).map(S3Slot)
    }
}

#[async_trait]
impl Store for S3Store {
    fn url(&self) -> &str {
        &self.url
    }

    async fn get(&self, key: &str) -> Result<Option<Object>> {
        key::check(key)?;
        in_context(self.read(key).await, "read", key, &self.url)
    }

    async fn put(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Version> {
        key::check(key)?;
        in_context(self.write(key, bytes, expected).await, "write", key, &self.url)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        key::check_folder(folder)?;
        let path = &self.path(folder);
        let found = self.bucket.call(None, |s3| s3.list(Some(path)).try_collect::<Vec<_>>()).await;
        let mut keys: Vec<String> = in_context(found.map_err(explain), "list", folder, &self.url)?
            .iter()
            .filter_map(|object| Some(object.location.prefix_match(&self.root)?.collect::<Path>().to_string()))
            .filter(|name| name.starts_with(folder) && key::is_key(name))
            .collect();
        keys.sort();
        Ok(keys)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        key::check(key)?;
        in_context(self.remove(key, None).await, "delete", key, &self.url)
    }

    /// Only a bucket that has or had versioning names an object's version, so this takes no further permission.
    async fn old_versions(&self, key: &str) -> Result<Option<String>> {
        let found = in_context(self.find(key).await, "read", key, &self.url)?;
        let (bucket, folder) = (&self.bucket.name, self.path(key.rsplit_once('/').map_or(key, |(folder, _)| folder)));
        Ok(found.and_then(|found| found.meta.version).map(|_| {
            format!(
                "the old versions of the objects below s3://{bucket}/{folder}/. Delete each that `aws s3api \
                 list-object-versions --bucket {bucket} --prefix {}` shows with IsLatest false.",
                crate::config::shell_word(&format!("{folder}/"))
            )
        }))
    }

    async fn try_lock(self: Arc<Self>, cluster: &str, holder: &Holder) -> Result<Attempt> {
        let slot = self.slot(cluster)?;
        self.conditions_checked.get_or_try_init(|| self.check_conditions(cluster)).await?;
        lease::try_lock(slot, holder, self.ttl).await
    }

    async fn holder(&self, cluster: &str) -> Result<Option<Holder>> {
        lease::holder(self.slot(cluster)?).await
    }

    async fn break_lock(&self, cluster: &str) -> Result<Option<Holder>> {
        lease::break_lock(self.slot(cluster)?).await
    }
}

/// The lock of `key_lock`, on the server's clock and leaving no object behind.
struct S3Slot(KeySlot<Box<S3Store>>);

#[async_trait]
impl Slot for S3Slot {
    async fn read(&self) -> Result<(Content, Option<Version>)> {
        self.0.read().await
    }

    async fn write(&self, record: &Record, expected: Option<&Version>) -> Result<Version> {
        self.0.write(record, expected).await
    }

    async fn clear(&self, expected: &Version) -> Result<()> {
        match self.0.store.remove(&self.0.key, Some(expected)).await {
            // Not every server understands a condition on a deletion, and not every policy allows one.
            Err(_) => self.0.clear(expected).await,
            outcome => outcome,
        }
    }

    async fn clock(&self) -> Result<Option<Timestamp>> {
        Ok(self.0.store.bucket.clock())
    }
}

fn version_of(e_tag: Option<String>) -> Result<Version> {
    e_tag.map(Version).context("the server sent no ETag, without which writes can't be conditional")
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

fn has_code(error: &Error, code: &str) -> bool {
    element(&error.to_string(), "Code") == Some(code)
}

/// Keeps only the code and message of S3's answer: the rest can quote the session token.
fn explain(error: Error) -> anyhow::Error {
    let text = error.to_string();
    let Some(code) = element(&text, "Code") else {
        // The text holds most of its causes already, but not the innermost, such as "connection refused".
        let root = anyhow::Error::new(error).root_cause().to_string();
        return if text.contains(&root) { anyhow!(text) } else { anyhow!("{text}: {root}") };
    };
    let remedy = match code {
        "NoSuchBucket" => "; create the bucket, or correct the store's name",
        "AccessDenied" => "; the store needs s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject",
        "PermanentRedirect" | "AuthorizationHeaderMalformed" => "; set AWS_REGION to the bucket's region",
        "NotImplemented" => "; the server must support conditional writes",
        _ => "",
    };
    anyhow!(
        "{code}: {}{remedy}",
        element(&text, "Message").filter(|why| !why.is_empty()).unwrap_or("no reason given").trim_end_matches('.')
    )
}
