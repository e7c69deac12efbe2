//! The engines' state file. hullctl reads it directly, and edits it only to renumber it, to rename plugins, or to
//! finish an import.

mod fill;
mod format;
mod mend;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

/// A complete state file. An empty or half-written one can't be made into this type.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct State(Arc<Parsed>);

/// A JSON object whose values stay as they were written. A [`Value`] would round the engines' long numbers.
type Verbatim = BTreeMap<String, Box<RawValue>>;

struct Parsed {
    text: String,
    serial: u64,
    lineage: String,
    outputs: BTreeMap<String, Output>,
    instances: Vec<Instance>,
    types: BTreeSet<String>,
    plugins: BTreeSet<String>,
}

/// One output of a [`State`].
#[derive(Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// The value, even if it is sensitive.
    #[serde(default)]
    pub value: Value,
    /// Whether the value must not be shown.
    #[serde(default)]
    pub sensitive: bool,
}

/// One managed object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// Such as `aws_instance.node`.
    pub address: String,
    /// Such as `aws_instance`.
    pub resource_type: String,
    /// Its attribute `id`, if it has one.
    pub id: Option<String>,
    /// Whether the engine is going to replace it, as after a creation that failed half-way.
    pub tainted: bool,
}

impl Instance {
    /// As [`Change::identity`](super::Change::identity) has it for an object with an id.
    #[doc(hidden)]
    pub fn identity(&self) -> String {
        Self::identity_of(self.id.as_deref())
    }

    pub(crate) fn identity_of(id: Option<&str>) -> String {
        crate::files::digest(json!(id).to_string())
    }
}

/// Whether `address` is that of one of these resources, or of an instance of one.
pub fn is_among(resources: &[String], address: &str) -> bool {
    let mut rests = resources.iter().filter_map(|resource| address.strip_prefix(resource));
    rests.any(|rest| rest.is_empty() || rest.starts_with('['))
}

impl State {
    /// Errors never quote the file, which holds secrets.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Parsed::read(bytes.into()).map(|parsed| Self(Arc::new(parsed)))
    }

    /// The start of a new lineage. Having one from the start ties a unit's first plan to that unit.
    pub fn blank() -> Self {
        let lineage = uuid::Uuid::new_v4().to_string();
        let document = json!({"version": 4, "serial": 0, "lineage": lineage, "outputs": {}, "resources": []});
        Self::parse(document.to_string()).expect("this is a state")
    }

    /// The state file's content.
    pub fn bytes(&self) -> &[u8] {
        self.0.text.as_bytes()
    }

    /// The same text with no white space between its tokens.
    pub(crate) fn compact(&self) -> String {
        let (mut text, mut quoted, mut escaped) = (self.0.text.clone(), false, false);
        text.retain(|character| {
            quoted ^= character == '"' && !escaped;
            escaped = character == '\\' && !escaped;
            quoted || !character.is_ascii_whitespace()
        });
        text
    }

    /// A number that grows with each change to the state.
    pub fn serial(&self) -> u64 {
        self.0.serial
    }

    /// An id that all versions of one state share.
    pub fn lineage(&self) -> &str {
        &self.0.lineage
    }

    /// The root module's outputs, by name.
    pub fn outputs(&self) -> &BTreeMap<String, Output> {
        &self.0.outputs
    }

    /// The values of either the sensitive outputs or the others.
    pub fn output_values(&self, sensitive: bool) -> Map<String, Value> {
        let chosen = self.outputs().iter().filter(|(_, output)| output.sensitive == sensitive);
        chosen.map(|(name, output)| (name.clone(), output.value.clone())).collect()
    }

    /// The objects that the state tracks.
    pub fn instances(&self) -> &[Instance] {
        &self.0.instances
    }

    /// Whether it has this very object, at this address.
    pub(crate) fn tracks(&self, instance: &Instance) -> bool {
        self.instances().iter().any(|own| (&own.address, &own.id) == (&instance.address, &instance.id))
    }

    /// Whether it tracks no managed object.
    pub fn is_empty(&self) -> bool {
        self.instances().is_empty()
    }

    /// The types of its resources and data sources.
    pub(crate) fn types(&self) -> &BTreeSet<String> {
        &self.0.types
    }

    /// The sensitive outputs and attributes.
    pub(crate) fn sensitive_values(&self) -> Vec<Value> {
        let document: Value = serde_json::from_str(&self.0.text).unwrap_or_default();
        let instances = items(&document["resources"]).flat_map(|resource| items(&resource["instances"]));
        let attributes = instances.flat_map(|instance| {
            items(&instance["sensitive_attributes"]).map(|path| items(path).fold(&instance["attributes"], follow))
        });
        let named = items(&document["resources"]).flat_map(secrets_by_name);
        attributes.chain(named).cloned().chain(self.output_values(true).into_values()).collect()
    }

    /// By address, the texts that managed objects have in a top-level attribute.
    pub(crate) fn values_of(&self, attribute: &str) -> BTreeMap<String, String> {
        let document: Value = serde_json::from_str(&self.0.text).unwrap_or_default();
        let managed = items(&document["resources"]).filter(|resource| resource["mode"] == "managed");
        let objects = self.instances().iter().zip(managed.flat_map(|resource| items(&resource["instances"])));
        let current = objects.filter(|(_, object)| object["deposed"].is_null());
        current
            .filter_map(|(one, object)| {
                Some((one.address.clone(), object["attributes"][attribute].as_str()?.to_owned()))
            })
            .collect()
    }

    /// A state that has each of these within the module of that address, and these `outputs`.
    pub(super) fn merged(states: &[(String, &State)], outputs: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        struct Resources {
            resources: Vec<Verbatim>,
        }
        let mut resources = Vec::new();
        for (module, state) in states {
            for mut resource in serde_json::from_str::<Resources>(&state.0.text)?.resources {
                let inner =
                    resource.get("module").map(|inner| serde_json::from_str::<String>(inner.get())).transpose()?;
                let address = inner.map_or_else(|| module.clone(), |inner| format!("{module}.{inner}"));
                resource.insert("module".into(), to_raw_value(&address)?);
                resources.push(resource);
            }
        }
        let mut document: Verbatim = serde_json::from_str(&Self::blank().0.text)?;
        document.extend([("resources".into(), to_raw_value(&resources)?), ("outputs".into(), to_raw_value(outputs)?)]);
        Self::parse(serde_json::to_vec(&document)?)
    }

    /// The same content as the write that follows `previous`.
    pub fn succeeding(&self, previous: &State) -> Result<Self> {
        previous.followed_by(serde_json::from_str(&self.0.text)?)
    }

    fn followed_by(&self, mut document: Verbatim) -> Result<Self> {
        document.insert("serial".into(), to_raw_value(&(self.serial() + 1))?);
        document.insert("lineage".into(), to_raw_value(self.lineage())?);
        Self::parse(serde_json::to_vec_pretty(&document)?)
    }

    /// The full addresses of the plugins that an engine needs for this state.
    pub(crate) fn plugins(&self) -> &BTreeSet<String> {
        &self.0.plugins
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An older engine, such as Terraform 1.5, doesn't note in a state what a plugin's schema calls sensitive.
fn secrets_by_name(resource: &Value) -> impl Iterator<Item = &Value> {
    let is_secret = |name: &str| {
        name == "result" && resource["type"] == "random_password"
            || name.starts_with("private_key")
            || ["password", "secret", "token"].iter().any(|word| name.ends_with(word))
    };
    let attributes = items(&resource["instances"]).filter_map(|instance| instance["attributes"].as_object()).flatten();
    attributes.filter(move |(name, _)| is_secret(name)).map(|(_, value)| value)
}

fn follow<'a>(value: &'a Value, step: &Value) -> &'a Value {
    match step["value"].get("value").unwrap_or(&step["value"]) {
        Value::String(key) => &value[key],
        index => index.as_u64().map_or(&Value::Null, |index| &value[index as usize]),
    }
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
            let error = State::parse(text).err().unwrap();
            assert_eq!(crate::error::Code::of(&error), crate::error::Code::UnreadableState, "{text}");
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
    fn renumbering_and_mending_keep_every_digit() {
        let numbers = "[0.33333333333333333333333333333333, 123456789012345678901234567890]";
        let resource = r#""mode": "managed", "type": "a", "name": "x", "provider": "provider.a""#;
        let resource = format!(r#"{{{resource}, "instances": [{{"attributes": {{"n": {numbers}}}}}]}}"#);
        let state = State::parse(format!(r#"{{"version": 4, "serial": 1, "resources": [{resource}]}}"#)).unwrap();
        let mended = state.with_plugins_mended("example.com", &[]).unwrap().unwrap();
        for edited in [state.succeeding(&state).unwrap(), mended] {
            assert_eq!(edited.serial(), 2);
            assert!(String::from(edited).contains(numbers));
        }
    }

    #[test]
    fn format_3_keeps_its_outputs_in_the_first_module() {
        let state = json!({"version": 3, "serial": 1, "modules": [{"outputs": {"ip": {"value": "10.0.0.1"}}}]});
        assert_eq!(State::parse(state.to_string()).unwrap().output_values(false)["ip"], "10.0.0.1");
    }

    #[test]
    fn a_password_is_sensitive_also_where_the_engine_has_not_noted_that() {
        let resource =
            |kind, own| json!({"mode": "managed", "type": kind, "name": "a", "instances": [{"attributes": own}]});
        let resources = [
            resource("random_password", json!({"result": "one"})),
            resource("random_string", json!({"result": "plain"})),
            resource("tls_private_key", json!({"private_key_pem": "two", "public_key_pem": "plain"})),
        ];
        let state = State::parse(json!({"version": 4, "serial": 1, "resources": resources}).to_string()).unwrap();
        assert_eq!(state.sensitive_values(), ["one", "two"]);
    }
}
