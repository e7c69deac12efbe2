//! Reading, applying and deleting Kubernetes objects of any kind.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::core::GroupVersion;
use kube::discovery::{ApiGroup, Scope, pinned_group};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::store::ObjectName;

const CLEANUP_TIMEOUT: Duration = Duration::from_mins(5);

pub struct Objects {
    client: Client,
    /// By `apiVersion`. `None` if the cluster doesn't serve that.
    groups: Mutex<HashMap<String, Arc<OnceCell<Option<ApiGroup>>>>>,
}

pub fn name_of(object: &Value) -> ObjectName {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    ObjectName {
        api_version: text(&object["apiVersion"]).unwrap_or_default(),
        kind: text(&object["kind"]).unwrap_or_default(),
        namespace: text(&object["metadata"]["namespace"]),
        name: text(&object["metadata"]["name"]).unwrap_or_default(),
    }
}

/// Whether the API has refused an object for what it says, so that another try is of no use.
pub fn is_rejection(error: &anyhow::Error) -> bool {
    let is_malformed = |message: &str| message.contains("failed to create typed patch object");
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if [400, 422].contains(&status.code) || is_malformed(&status.message))
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, groups: Mutex::default() }
    }

    /// `None` if the cluster has no such kind.
    async fn api(&self, name: &ObjectName) -> Result<Option<Api<DynamicObject>>> {
        let cell = self.groups.lock().expect("no holder panics").entry(name.api_version.clone()).or_default().clone();
        let discover = || async {
            match pinned_group(&self.client, &name.api_version.parse::<GroupVersion>()?).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => anyhow::Ok(None),
                found => Ok(Some(found?)),
            }
        };
        let found = cell.get_or_try_init(discover).await?.as_ref().and_then(|group| group.recommended_kind(&name.kind));
        Ok(found.map(|(resource, capabilities)| match capabilities.scope {
            Scope::Cluster => Api::all_with(self.client.clone(), &resource),
            Scope::Namespaced => {
                Api::namespaced_with(self.client.clone(), name.namespace.as_deref().unwrap_or("default"), &resource)
            }
        }))
    }

    /// An object as it is, and as it would be with `wanted` applied or, without that, deleted. Null is no object.
    pub async fn preview(&self, name: &ObjectName, wanted: Option<&Value>) -> Result<(Value, Value)> {
        let as_given = wanted.map(essence).unwrap_or_default();
        let Some(api) = self.api(name).await? else { return Ok((Value::Null, as_given)) };
        for _ in 0..5 {
            let Some(live) = api.get_opt(&name.name).await? else { return Ok((Value::Null, as_given)) };
            let Some(wanted) = wanted else {
                let is_going = live.metadata.deletion_timestamp.is_some();
                return Ok((if is_going { Value::Null } else { essence(&json!(live)) }, Value::Null));
            };
            match api.patch(&name.name, &applying().dry_run(), &Patch::Apply(wanted)).await {
                // Somebody has written it in between.
                Ok(applied) if applied.resource_version() != live.resource_version() => {}
                Ok(applied) => return Ok((essence(&json!(live)), essence(&json!(applied)))),
                // The apply says why.
                Err(kube::Error::Api(_)) => return Ok((essence(&json!(live)), as_given)),
                Err(error) => return Err(error.into()),
            }
        }
        bail!("something keeps changing it")
    }

    pub async fn apply(&self, object: &Value) -> Result<()> {
        let name = name_of(object);
        let api = self
            .api(&name)
            .await?
            .with_context(|| format!("the cluster has no {} in {}", name.kind, name.api_version))?;
        Ok(api.patch(&name.name, &applying(), &Patch::Apply(object)).await.map(drop)?)
    }

    pub async fn delete(&self, name: &ObjectName) -> Result<()> {
        let Some(api) = self.api(name).await? else { return Ok(()) };
        Ok(api.delete_opt(&name.name, &DeleteParams::background()).await.map(drop)?)
    }
}

fn applying() -> PatchParams {
    PatchParams::apply("hullctl").force()
}

/// Without what only the server writes. Labels and annotations move to the top.
fn essence(object: &Value) -> Value {
    let own = object.as_object().into_iter().flatten();
    let own = own.filter(|(key, _)| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()));
    let metadata = object["metadata"].as_object().into_iter().flatten();
    let metadata = metadata.filter(|(key, _)| ["labels", "annotations"].contains(&key.as_str()));
    Value::Object(metadata.chain(own).map(|(key, value)| (key.clone(), value.clone())).collect())
}

/// Each with its namespace first.
pub async fn load_balancer_services(client: &Client) -> Result<Vec<(String, String)>> {
    let services = Api::<Service>::all(client.clone()).list(&ListParams::default()).await?.into_iter();
    let balanced =
        services.filter(|one| one.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer")));
    Ok(balanced.map(|service| (service.namespace().unwrap_or_default(), service.name_any())).collect())
}

/// Waits until their controllers have deleted what they made in the cloud, and let them go.
pub async fn delete_load_balancer_services(client: &Client) -> Result<()> {
    let deadline = tokio::time::Instant::now() + CLEANUP_TIMEOUT;
    let doomed = load_balancer_services(client).await?;
    for (namespace, name) in &doomed {
        Api::<Service>::namespaced(client.clone(), namespace).delete_opt(name, &DeleteParams::default()).await?;
    }
    while let Some((namespace, name)) =
        load_balancer_services(client).await?.into_iter().find(|one| doomed.contains(one))
    {
        if tokio::time::Instant::now() > deadline {
            bail!(
                "the Service {namespace}/{name} is still there after {}",
                humantime::format_duration(CLEANUP_TIMEOUT)
            );
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
