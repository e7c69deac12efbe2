//! The three objects through which a terraformer's client and its worker talk.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::raw_state::{Encoding, RawState};
pub use super::stored::STATE_KEY;
use super::stored::{INCOMPLETE, SIZE_LIMIT, Stored, fit, parse_state};
use crate::engine::State;
use crate::error::fail;
use crate::pod::failure::OrExplain;

/// Keeps the three objects from being deleted until a destroy has succeeded.
pub const FINALIZER: &str = "gardener.cloud/terraformer";
/// The key of the module's resources in the configuration's ConfigMap.
pub const MAIN_KEY: &str = "main.tf";
/// The key of the module's variables in the configuration's ConfigMap.
pub const VARIABLES_KEY: &str = "variables.tf";
/// The key in the variables' Secret.
pub const TFVARS_KEY: &str = "terraform.tfvars";

const CONFLICT_ATTEMPTS: usize = 10;

/// The contents of `main.tf`, `variables.tf` and `terraform.tfvars`. The last holds secrets, so there is no `Debug`.
#[derive(Clone, Default)]
pub struct Configuration {
    /// `main.tf`.
    pub main: String,
    /// `variables.tf`.
    pub variables: String,
    /// `terraform.tfvars`.
    pub tfvars: Vec<u8>,
}

/// The names of a terraformer's three objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    /// The ConfigMap with the module.
    pub configuration: String,
    /// The Secret with the variables' values.
    pub variables: String,
    /// The ConfigMap with the state.
    pub state: String,
}

impl Names {
    /// The names that Gardener gives them, such as `NAME.PURPOSE.tf-state`.
    pub fn of(name: &str, purpose: &str) -> Self {
        let named = |suffix| format!("{name}.{purpose}.{suffix}");
        Self { configuration: named("tf-config"), variables: named("tf-vars"), state: named("tf-state") }
    }
}

/// Reads and deletes a terraformer's three objects.
#[derive(Clone)]
pub struct Objects {
    /// What they are called.
    pub names: Names,
    config_maps: Api<ConfigMap>,
    secrets: Api<Secret>,
}

impl Objects {
    /// For the objects of these names in `namespace`. Sends no request.
    pub fn new(client: Client, namespace: &str, names: Names) -> Self {
        let config_maps = Api::namespaced(client.clone(), namespace);
        Self { names, config_maps, secrets: Api::namespaced(client, namespace) }
    }

    pub(super) async fn write(
        &self,
        configuration: &Configuration,
        state: Option<&State>,
        owner: Option<&OwnerReference>,
    ) -> Result<()> {
        let metadata = owner.map_or(json!({}), |owner| json!({"ownerReferences": [owner]}));
        let object = |data| json!({"metadata": metadata, "data": data});
        let files = json!({MAIN_KEY: configuration.main, VARIABLES_KEY: configuration.variables});
        put(&self.config_maps, &self.names.configuration, object(files)).await?;
        let tfvars = json!({TFVARS_KEY: ByteString(configuration.tfvars.clone())});
        put(&self.secrets, &self.names.variables, object(tfvars)).await?;
        match state {
            Some(state) => {
                let Some((_, text)) = fit(state, SIZE_LIMIT)? else {
                    fail!(InvalidInput, "even compressed, the state is over the 1 MiB limit of a ConfigMap");
                };
                put(&self.config_maps, &self.names.state, object(json!({STATE_KEY: text}))).await
            }
            None => create(&self.config_maps, &self.names.state, object(json!({STATE_KEY: ""}))).await.map(drop),
        }
    }

    /// The names of those that don't exist.
    pub async fn missing(&self) -> Result<Vec<&str>> {
        let Names { configuration, variables, state } = &self.names;
        let found = [
            (configuration, get(&self.config_maps, configuration).await?.is_some()),
            (variables, get(&self.secrets, variables).await?.is_some()),
            (state, get(&self.config_maps, state).await?.is_some()),
        ];
        Ok(found.into_iter().filter(|(_, exists)| !exists).map(|(name, _)| name.as_str()).collect())
    }

    /// How many of the three exist.
    pub async fn count(&self) -> Result<usize> {
        Ok(3 - self.missing().await?.len())
    }

    /// Whether all three exist.
    pub async fn exist(&self) -> Result<bool> {
        Ok(self.missing().await?.is_empty())
    }

    /// The state as it is stored, even if it is packed or damaged; empty if there is none.
    pub async fn state_text(&self) -> Result<String> {
        Ok(self.stored().await?.text)
    }

    pub(super) async fn stored(&self) -> Result<Stored> {
        let config_map = get(&self.config_maps, &self.names.state).await?;
        Stored::new(config_map).with_context(|| format!("ConfigMap {}", self.names.state))
    }

    /// Fails if the ConfigMap is no longer as it was in `stored`.
    pub(super) async fn replace_state(&self, stored: &Stored, text: &str) -> Result<()> {
        let (name, data) = (&self.names.state, json!({STATE_KEY: text}));
        let Some(config_map) = &stored.config_map else {
            let fields = json!({"metadata": {"finalizers": [FINALIZER]}, "data": data});
            ensure!(create(&self.config_maps, name, fields).await?, "something else has just created ConfigMap {name}");
            return Ok(());
        };
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": config_map.resource_version()}, "data": data}));
        let patched = self.config_maps.patch_metadata(name, &PatchParams::default(), &patch).await;
        ensure!(
            !matches!(&patched, Err(kube::Error::Api(status)) if status.is_not_found()),
            "ConfigMap {name} is gone"
        );
        patched.map(drop).or_explain(&doing::<ConfigMap>("update", name))
    }

    pub(super) async fn put_secret(&self, name: &str, fields: Value) -> Result<()> {
        put(&self.secrets, name, fields).await
    }

    pub(super) async fn mark_incomplete(&self, why: &str) -> Result<()> {
        put(&self.config_maps, &self.names.state, json!({"metadata": {"annotations": {INCOMPLETE: why}}})).await
    }

    /// A missing object or key is an error.
    pub async fn configuration(&self) -> Result<Configuration> {
        let Names { configuration, variables, .. } = &self.names;
        let mut files = get(&self.config_maps, configuration).await?.map(|files| files.data.unwrap_or_default());
        let mut secret = get(&self.secrets, variables).await?.map(|secret| secret.data.unwrap_or_default());
        Ok(Configuration {
            main: take(&mut files, "ConfigMap", configuration, MAIN_KEY)?,
            variables: take(&mut files, "ConfigMap", configuration, VARIABLES_KEY)?,
            tfvars: take(&mut secret, "Secret", variables, TFVARS_KEY)?.0,
        })
    }

    /// The state in the form that Gardener backs up.
    pub async fn raw_state(&self, encoding: Encoding) -> Result<RawState> {
        Ok(RawState::encode(&self.state_text().await?, encoding))
    }

    /// `None` if nothing was ever applied.
    pub async fn state(&self) -> Result<Option<State>> {
        parse_state(self.state_text().await?.as_bytes()).with_context(|| format!("ConfigMap {}", self.names.state))
    }

    /// Whether the state tracks no resource. One that is damaged or known to be incomplete is an error, and never empty.
    pub async fn is_state_empty(&self) -> Result<bool> {
        Ok(self.stored().await?.complete_state()?.is_none_or(|state| state.is_empty()))
    }

    /// The named outputs, sensitive ones too. An error lists all that are missing.
    pub async fn outputs(&self, names: &[&str]) -> Result<BTreeMap<String, Value>> {
        let outputs = self.state().await?.map(|state| state.outputs().clone()).unwrap_or_default();
        let missing: Vec<_> = names.iter().copied().filter(|name| !outputs.contains_key(*name)).collect();
        if !missing.is_empty() {
            fail!(ConfigurationProblem, "the state in {} lacks the outputs {}", self.names.state, missing.join(", "));
        }
        let named = outputs.into_iter().filter(|(name, _)| names.contains(&name.as_str()));
        Ok(named.map(|(name, output)| (name, output.value)).collect())
    }

    /// Also creates the state's ConfigMap if there is none.
    pub(super) async fn add_finalizers(&self, stored: &Stored) -> Result<()> {
        if stored.config_map.is_none() {
            create(&self.config_maps, &self.names.state, json!({"data": {STATE_KEY: ""}})).await?;
        }
        self.set_finalizers(true).await
    }

    /// Removes the worker's finalizer, and no other.
    pub async fn remove_finalizers(&self) -> Result<()> {
        self.set_finalizers(false).await
    }

    async fn set_finalizers(&self, wanted: bool) -> Result<()> {
        set_finalizer(&self.config_maps, &self.names.configuration, wanted).await?;
        set_finalizer(&self.secrets, &self.names.variables, wanted).await?;
        set_finalizer(&self.config_maps, &self.names.state, wanted).await
    }

    /// Deletes all three. Those that have the worker's finalizer stay until a destroy or `remove_finalizers`.
    pub async fn delete(&self) -> Result<()> {
        delete(&self.config_maps, &self.names.configuration).await?;
        delete(&self.secrets, &self.names.variables).await?;
        delete(&self.config_maps, &self.names.state).await
    }

    /// Changes with the configuration or the variables. The Secret's uid salts it, so it confirms no guess at them.
    pub(super) async fn digest(&self) -> Result<String> {
        let files = get(&self.config_maps, &self.names.configuration).await?.map(|files| files.data);
        let variables = get(&self.secrets, &self.names.variables).await?.map(|secret| (secret.uid(), secret.data));
        Ok(crate::files::digest(serde_json::to_vec(&(files, variables))?))
    }
}

pub(super) trait Object: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

/// Creates the object, or merges `fields` into it, which keeps its finalizers and other owners.
pub(super) async fn put<K: Object>(api: &Api<K>, name: &str, fields: Value) -> Result<()> {
    if !create(api, name, fields.clone()).await? {
        let patched = api.patch(name, &PatchParams::default(), &Patch::Strategic(fields)).await;
        patched.or_explain(&doing::<K>("update", name))?;
    }
    Ok(())
}

/// False if it exists already.
async fn create<K: Object>(api: &Api<K>, name: &str, mut fields: Value) -> Result<bool> {
    fields["metadata"]["name"] = json!(name);
    match api.create(&PostParams::default(), &serde_json::from_value(fields)?).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
        result => result.map(|_| true).or_explain(&doing::<K>("create", name)),
    }
}

async fn get<K: Object>(api: &Api<K>, name: &str) -> Result<Option<K>> {
    api.get_opt(name).await.or_explain(&doing::<K>("read", name))
}

async fn delete<K: Object>(api: &Api<K>, name: &str) -> Result<()> {
    api.delete_opt(name, &DeleteParams::default()).await.map(drop).or_explain(&doing::<K>("delete", name))
}

fn take<T>(data: &mut Option<BTreeMap<String, T>>, kind: &str, name: &str, key: &str) -> Result<T> {
    let Some(data) = data else { fail!(ConfigurationProblem, "{kind} {name} doesn't exist in this namespace") };
    let Some(value) = data.remove(key) else { fail!(ConfigurationProblem, "{kind} {name} has no key {key}") };
    Ok(value)
}

async fn set_finalizer<K: Object>(api: &Api<K>, name: &str, wanted: bool) -> Result<()> {
    let doing = doing::<K>(if wanted { "put the finalizer on" } else { "remove the finalizer of" }, name);
    for _ in 0..CONFLICT_ATTEMPTS {
        let Some(object) = get(api, name).await? else { return Ok(()) };
        let present = object.finalizers().iter().map(String::as_str);
        // An object that is being deleted takes no new finalizer.
        if present.clone().any(|one| one == FINALIZER) == wanted || wanted && object.meta().deletion_timestamp.is_some()
        {
            return Ok(());
        }
        let finalizers: Vec<_> = present.filter(|one| *one != FINALIZER).chain(wanted.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
        match api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            result => return result.map(drop).or_explain(&doing),
        }
    }
    bail!("can't {doing}: something else keeps changing it")
}

fn doing<K: Object>(verb: &str, name: &str) -> String {
    format!("{verb} {} {name}", K::kind(&()))
}
