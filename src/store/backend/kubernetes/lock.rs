//! A cluster's lock as a Lease named `hullctl-<prefix>`.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::layout;
use super::namespace::{Namespace, ask};
use crate::store::backend::lease::{self, Content, Record, Slot};
use crate::store::backend::{Conflict, Version};

const HOLDER: &str = "hullctl/holder";
const TOKEN: &str = "hullctl/token";

pub struct LeaseSlot {
    pub namespace: Namespace,
    pub cluster: String,
}

impl LeaseSlot {
    fn name(&self) -> String {
        format!("hullctl-{}", self.cluster)
    }

    fn meta(&self, version: Option<&Version>) -> ObjectMeta {
        let pair = version.and_then(|version| version.0.split_once('/'));
        let (uid, resource_version) = pair.map(|(uid, revision)| (uid.to_owned(), revision.to_owned())).unzip();
        ObjectMeta { name: Some(self.name()), uid, resource_version, ..Default::default() }
    }
}

#[async_trait]
impl Slot for LeaseSlot {
    async fn read(&self) -> Result<(Content, Option<Version>)> {
        let Some(lease) = self.namespace.get::<Lease>(&self.name()).await? else { return Ok((Content::Free, None)) };
        Ok((record_in(&lease).map_or(Content::Unreadable, Content::Taken), Some(version_of(&lease))))
    }

    async fn write(&self, record: &Record, expected: Option<&Version>) -> Result<Version> {
        let Record { holder, token, renewed, ttl_seconds } = record;
        let annotations = [(HOLDER.into(), serde_json::to_string(holder)?), (TOKEN.into(), token.clone())].into();
        let labels = layout::labels(&self.cluster);
        let spec = LeaseSpec {
            holder_identity: Some(format!("{}@{} (pid {})", holder.user, holder.host, holder.pid)),
            acquire_time: Some(micro_time(holder.since)?),
            renew_time: Some(micro_time(*renewed)?),
            lease_duration_seconds: Some(i32::try_from(*ttl_seconds)?),
            ..Default::default()
        };
        let metadata = ObjectMeta { annotations: Some(annotations), labels: Some(labels), ..self.meta(expected) };
        let saved = self.namespace.save(&Lease { metadata, spec: Some(spec) }).await?;
        Ok(version_of(&saved.ok_or(Conflict { key: self.name() })?))
    }

    async fn clear(&self, expected: &Version) -> Result<()> {
        ensure!(self.namespace.delete::<Lease>(&self.meta(Some(expected))).await?, Conflict { key: self.name() });
        Ok(())
    }

    async fn clock(&self) -> Result<Option<Timestamp>> {
        // Any answer carries the date, even a refusal.
        let request = hyper::Request::get("/version").body(kube::client::Body::empty())?;
        Ok(lease::date_of(ask(self.namespace.client.send(request)).await?.headers()))
    }
}

/// Without the uid, renewing a Lease that was deleted would make it anew.
fn version_of(lease: &Lease) -> Version {
    Version(format!("{}/{}", lease.uid().unwrap_or_default(), lease.resource_version().unwrap_or_default()))
}

fn record_in(lease: &Lease) -> Option<Record> {
    let spec = lease.spec.as_ref()?;
    Some(Record {
        holder: serde_json::from_str(lease.annotations().get(HOLDER)?).ok()?,
        token: lease.annotations().get(TOKEN)?.clone(),
        renewed: Timestamp::from_microsecond(spec.renew_time.as_ref()?.0.as_microsecond()).ok()?,
        ttl_seconds: spec.lease_duration_seconds?.try_into().ok()?,
    })
}

fn micro_time(time: Timestamp) -> Result<MicroTime> {
    k8s_openapi::jiff::Timestamp::from_microsecond(time.as_microsecond()).map(MicroTime).context("time out of range")
}
