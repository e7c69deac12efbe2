//! Requests to one namespace: bounded in time, with errors that an operator can read.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The API server gives up on a request after a minute; a dead connection never does.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl Kind for v1::Secret {}
impl Kind for k8s_openapi::api::coordination::v1::Lease {}

#[derive(Clone)]
pub struct Namespace {
    pub client: Client,
    pub name: String,
}

impl Namespace {
    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>> {
        let found = ask(self.api().get_opt(name)).await?;
        if found.is_none() {
            self.ensure_exists().await?;
        }
        Ok(found)
    }

    /// Creates the object, or replaces it if it carries a resource version. `None` if another write came first.
    pub async fn save<K: Kind>(&self, object: &K) -> Result<Option<K>> {
        let (api, meta, params) = (self.api(), object.meta(), PostParams::default());
        let outcome = match (&meta.name, &meta.resource_version) {
            (Some(name), Some(_)) => in_time(api.replace(name, &params, object)).await?,
            _ => in_time(api.create(&params, object)).await?,
        };
        match outcome {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => self.ensure_exists().await.map(|()| None),
            outcome => outcome.map(Some).map_err(explain),
        }
    }

    /// Deletes an object, on condition of the uid and resource version that `meta` has. False if they don't match.
    pub async fn delete<K: Kind>(&self, meta: &ObjectMeta) -> Result<bool> {
        let conditions = Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() };
        let params = DeleteParams::default().preconditions(conditions);
        match in_time(self.api::<K>().delete_opt(meta.name.as_deref().unwrap_or_default(), &params)).await? {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            outcome => outcome.map(|_| true).map_err(explain),
        }
    }

    /// Reads in a missing namespace look just like reads in an empty one.
    pub async fn ensure_exists(&self) -> Result<()> {
        let name = &self.name;
        match in_time(Api::<v1::Namespace>::all(self.client.clone()).get_metadata_opt(name)).await? {
            Ok(Some(_)) => Ok(()),
            Ok(None) => {
                bail!("the namespace {name} doesn't exist; check the context, or `kubectl create namespace {name}`")
            }
            // Rights this narrow come from a RoleBinding, which lives in the namespace.
            Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
            Err(error) => Err(explain(error)),
        }
    }
}

pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    in_time(request).await?.map_err(explain)
}

async fn in_time<T>(request: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.ok().context("the API server doesn't answer")
}

fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("the API server answered {}: {}", status.code, status.message),
        error @ (kube::Error::Service(_) | kube::Error::HyperError(_)) => {
            anyhow!("can't reach the API server: {}", anyhow::Error::new(error).root_cause())
        }
        other => anyhow!("{other}"),
    }
}
