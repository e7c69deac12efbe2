//! The engines' state file. hullctl reads it directly, and edits it only to renumber it or to rename plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::fail;

/// A complete state file. An empty or half-written one can't be made into this type.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct State(Arc<Parsed>);

struct Parsed {
    text: String,
    serial: u64,
    lineage: String,
    outputs: BTreeMap<String, Output>,
    instances: Vec<Instance>,
    types: BTreeSet<String>,
    plugins: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Output {
    #[serde(default)]
    pub value: Value,
    #[serde(default)]
    pub sensitive: bool,
}

/// One managed object.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub address: String,
    pub resource_type: String,
    pub id: Option<String>,
    pub tainted: bool,
}

#[derive(Deserialize)]
struct File {
    version: u64,
    serial: u64,
    #[serde(default)]
    lineage: String,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
    resources: Option<Vec<Resource>>,
    #[serde(default)]
    modules: Vec<OldModule>,
}

#[derive(Deserialize)]
struct Resource {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    #[serde(default)]
    provider: String,
    instances: Vec<ResourceInstance>,
}

#[derive(Deserialize)]
struct ResourceInstance {
    index_key: Option<Value>,
    status: Option<String>,
    #[serde(default, alias = "attributes_flat")]
    attributes: Identified,
}

#[derive(Default, Deserialize)]
struct Identified {
    #[serde(default)]
    id: Value,
}

/// Formats 2 and 3.
#[derive(Deserialize)]
struct OldModule {
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
    #[serde(default)]
    resources: BTreeMap<String, OldResource>,
}

#[derive(Deserialize)]
struct OldResource {
    r#type: String,
    #[serde(default)]
    primary: Identified,
}

impl Instance {
    /// As [`Change::identity`](super::Change::identity) has it for an object with an id.
    pub fn identity(&self) -> String {
        crate::files::digest(json!(self.id).to_string())
    }
}

impl Identified {
    fn id(&self) -> Option<String> {
        self.id.as_str().map(str::to_owned)
    }
}

impl Resource {
    /// The address in `provider["ADDRESS"]`, unless it is built in or from before plugins had namespaces.
    fn plugin(&self) -> Option<&str> {
        let (address, _) = self.provider.split_once("provider[\"")?.1.split_once('"')?;
        (!address.starts_with("terraform.io/builtin/") && !address.contains("/-/")).then_some(address)
    }

    fn instance(&self, instance: &ResourceInstance) -> Instance {
        let module = self.module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
        let key = instance.index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
        Instance {
            address: format!("{module}{}.{}{key}", self.r#type, self.name),
            resource_type: self.r#type.clone(),
            id: instance.attributes.id(),
            tainted: instance.status.as_deref() == Some("tainted"),
        }
    }
}

impl State {
    /// Errors never quote the file, which holds secrets.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let Ok(text) = String::from_utf8(bytes.into()) else { fail!(UnreadableState, "it is not UTF-8 text") };
        if text.trim().is_empty() {
            fail!(UnreadableState, "it is empty");
        }
        let file: File = match serde_json::from_str(&text) {
            Ok(file) => file,
            Err(error) if error.is_eof() => fail!(UnreadableState, "it is cut off at line {}", error.line()),
            Err(error) => {
                fail!(UnreadableState, "it is not a state file (line {}, column {})", error.line(), error.column())
            }
        };
        let mut parsed = Parsed {
            text,
            serial: file.serial,
            lineage: file.lineage,
            outputs: file.outputs,
            instances: Vec::new(),
            types: BTreeSet::new(),
            plugins: BTreeSet::new(),
        };
        match (file.version, file.resources) {
            (4, Some(resources)) => parsed.add_resources(&resources),
            (4, None) => fail!(UnreadableState, "it has no list of resources"),
            (2 | 3, _) => parsed.add_old_modules(file.modules),
            (version, _) => fail!(UnreadableState, "it has state format {version}, and only 2 to 4 are known"),
        }
        Ok(Self(Arc::new(parsed)))
    }

    /// The start of a new lineage. Having one from the start ties a unit's first plan to that unit.
    pub fn blank() -> Self {
        let lineage = uuid::Uuid::new_v4().to_string();
        let document = json!({"version": 4, "serial": 0, "lineage": lineage, "outputs": {}, "resources": []});
        Self::parse(document.to_string()).expect("this is a state")
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.text.as_bytes()
    }

    /// The same text with no white space between its tokens. It isn't parsed and printed, which would round numbers.
    pub fn compact(&self) -> String {
        let (mut text, mut quoted, mut escaped) = (self.0.text.clone(), false, false);
        text.retain(|character| {
            quoted ^= character == '"' && !escaped;
            escaped = character == '\\' && !escaped;
            quoted || !character.is_ascii_whitespace()
        });
        text
    }

    pub fn serial(&self) -> u64 {
        self.0.serial
    }

    pub fn lineage(&self) -> &str {
        &self.0.lineage
    }

    pub fn outputs(&self) -> &BTreeMap<String, Output> {
        &self.0.outputs
    }

    /// The values of either the sensitive outputs or the others.
    pub fn output_values(&self, sensitive: bool) -> Map<String, Value> {
        let chosen = self.outputs().iter().filter(|(_, output)| output.sensitive == sensitive);
        chosen.map(|(name, output)| (name.clone(), output.value.clone())).collect()
    }

    pub fn instances(&self) -> &[Instance] {
        &self.0.instances
    }

    /// Whether it has this very object, at this address.
    pub fn tracks(&self, instance: &Instance) -> bool {
        self.instances().iter().any(|own| (&own.address, &own.id) == (&instance.address, &instance.id))
    }

    /// Whether it tracks no managed object.
    pub fn is_empty(&self) -> bool {
        self.instances().is_empty()
    }

    /// The types of its resources and data sources.
    pub fn types(&self) -> &BTreeSet<String> {
        &self.0.types
    }

    /// The sensitive outputs and attributes.
    pub fn sensitive_values(&self) -> Vec<Value> {
        let document = self.document();
        let instances = items(&document["resources"]).flat_map(|resource| items(&resource["instances"]));
        let attributes = instances.flat_map(|instance| {
            items(&instance["sensitive_attributes"]).map(|path| items(path).fold(&instance["attributes"], follow))
        });
        attributes.cloned().chain(self.output_values(true).into_values()).collect()
    }

    /// The same content as the write that follows `previous`.
    pub fn succeeding(&self, previous: &State) -> Result<Self> {
        let mut document = self.document();
        document["serial"] = json!(previous.serial() + 1);
        document["lineage"] = json!(previous.lineage());
        Self::parse(serde_json::to_vec_pretty(&document)?)
    }

    /// Renames the plugins that Terraform 0.12 or the other engine wrote down under an address that `registry`'s
    /// engine can't use. `plugins` are the addresses that the module does use. `None` if none needs it.
    pub fn with_plugins_mended(&self, registry: &str, plugins: &[&str]) -> Result<Option<Self>> {
        let mut document = self.document();
        let mut mended = false;
        for resource in document.get_mut("resources").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(new) = resource["provider"].as_str().and_then(|old| mend_plugin(old, registry, plugins)) {
                resource["provider"] = json!(new);
                mended = true;
            }
        }
        mended.then(|| Self::parse(serde_json::to_vec(&document)?)?.succeeding(self)).transpose()
    }

    /// The full addresses of the plugins that an engine needs for this state.
    pub fn plugins(&self) -> &BTreeSet<String> {
        &self.0.plugins
    }

    fn document(&self) -> Value {
        serde_json::from_str(&self.0.text).unwrap_or_default()
    }
}

impl Parsed {
    fn add_resources(&mut self, resources: &[Resource]) {
        for resource in resources {
            self.types.insert(resource.r#type.clone());
            self.plugins.extend(resource.plugin().map(str::to_owned));
            if resource.mode == "managed" {
                self.instances.extend(resource.instances.iter().map(|instance| resource.instance(instance)));
            }
        }
    }

    fn add_old_modules(&mut self, modules: Vec<OldModule>) {
        self.outputs = modules.first().map(|root| root.outputs.clone()).unwrap_or_default();
        for (address, resource) in modules.into_iter().flat_map(|module| module.resources) {
            self.types.insert(resource.r#type.clone());
            if !address.starts_with("data.") {
                let id = resource.primary.id();
                self.instances.push(Instance { address, resource_type: resource.r#type, id, tainted: false });
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn follow<'a>(value: &'a Value, step: &Value) -> &'a Value {
    match step["value"].get("value").unwrap_or(&step["value"]) {
        Value::String(key) => &value[key],
        index => index.as_u64().map_or(&Value::Null, |index| &value[index as usize]),
    }
}

/// `reference` is `[module.m.]provider.aws[.alias]` from 0.12, or `[module.m.]provider["host/namespace/aws"][.alias]`.
fn mend_plugin(reference: &str, registry: &str, plugins: &[&str]) -> Option<String> {
    let modern = |name: &str| match plugins.iter().find(|address| address.rsplit('/').next() == Some(name)) {
        Some(address) => (*address).to_owned(),
        None if name == "terraform" => "terraform.io/builtin/terraform".to_owned(),
        None if name == "openstack" => format!("{registry}/terraform-provider-openstack/openstack"),
        None => format!("{registry}/hashicorp/{name}"),
    };
    let Some((module, rest)) = reference.split_once("provider[\"") else {
        let (module, rest) = reference.rsplit_once("provider.")?;
        let (name, alias) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        return Some(format!("{module}provider[\"{}\"]{alias}", modern(name)));
    };
    let (address, alias) = rest.split_once("\"]")?;
    let (host, path) = address.split_once('/')?;
    let foreign = super::Kind::ALL.iter().any(|kind| kind.registry() == host) && host != registry;
    let mended = match path.strip_prefix("-/") {
        Some(name) => modern(name),
        None if foreign && !plugins.contains(&address) => format!("{registry}/{path}"),
        None => return None,
    };
    Some(format!("{module}provider[\"{mended}\"]{alias}"))
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "State({}, serial {})", self.lineage(), self.serial())
    }
}

impl TryFrom<String> for State {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(text)
    }
}

impl From<State> for String {
    fn from(state: State) -> Self {
        state.0.text.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_partial_and_foreign_files_are_not_states() {
        for text in ["", " \n", "{}", r#"{"version": 4, "serial": 1"#, r#"{"version": 4, "serial": 1}"#, "[]"] {
            assert!(State::parse(text).is_err(), "{text}");
        }
        let error = State::parse(r#"{"version": 4, "serial": "canary"}"#).unwrap_err();
        assert!(!error.to_string().contains("canary"));
    }

    #[test]
    fn addresses_and_secrets_are_read_from_the_file() {
        let state = json!({"version": 4, "serial": 3, "lineage": "l", "resources": [
            {"mode": "data", "type": "aws_ami", "name": "a", "instances": [{"attributes": {"id": "ami"}}]},
            {"module": "module.net", "mode": "managed", "type": "aws_subnet", "name": "s", "instances": [{
                "index_key": "a", "attributes": {"id": "subnet-1", "keys": ["open", "hidden"]},
                "sensitive_attributes": [[{"type": "get_attr", "value": "keys"},
                                          {"type": "index", "value": {"value": 1, "type": "number"}}]]}]}]});
        let state = State::parse(state.to_string()).unwrap();
        let addresses: Vec<_> = state.instances().iter().map(|instance| &instance.address).collect();
        assert_eq!(addresses, [r#"module.net.aws_subnet.s["a"]"#]);
        assert_eq!(state.sensitive_values(), [json!("hidden")]);
    }

    #[test]
    fn compacting_keeps_every_value() {
        let text =
            r#"{"version": 4, "serial": 1, "resources": [ ], "a": ["b \" c\\", 123456789012345678901234567890]}"#;
        let compact = r#"{"version":4,"serial":1,"resources":[],"a":["b \" c\\",123456789012345678901234567890]}"#;
        assert_eq!(State::parse(text).unwrap().compact(), compact);
    }

    #[test]
    fn format_3_keeps_its_outputs_in_the_first_module() {
        let state = json!({"version": 3, "serial": 1, "modules": [{"outputs": {"ip": {"value": "10.0.0.1"}}}]});
        assert_eq!(State::parse(state.to_string()).unwrap().output_values(false)["ip"], "10.0.0.1");
    }

    #[test]
    fn old_and_foreign_plugin_addresses_are_mended() {
        let mend = |reference| mend_plugin(reference, "registry.terraform.io", &["example.com/own/thing"]);
        let aws = r#"provider["registry.terraform.io/hashicorp/aws"]"#;
        assert_eq!(mend("module.m.provider.aws.east").unwrap(), format!("module.m.{aws}.east"));
        assert_eq!(mend(r#"provider["registry.terraform.io/-/aws"]"#).unwrap(), aws);
        assert_eq!(mend(r#"provider["registry.opentofu.org/hashicorp/aws"]"#).unwrap(), aws);
        assert_eq!(mend("provider.thing").unwrap(), r#"provider["example.com/own/thing"]"#);
        assert_eq!(mend(aws), None);
    }
}
