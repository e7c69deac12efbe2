//! Reading state formats 2 to 4.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use super::{Instance, Output, Parsed};
use crate::error::fail;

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

impl Parsed {
    pub(super) fn read(bytes: Vec<u8>) -> Result<Self> {
        let Ok(text) = String::from_utf8(bytes) else { fail!(UnreadableState, "it is not UTF-8 text") };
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
        let mut parsed = Self {
            text,
            serial: file.serial,
            lineage: file.lineage,
            // An apply leaves a null output out, and an import writes it.
            outputs: file.outputs.into_iter().filter(|(_, output)| !output.value.is_null()).collect(),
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
        Ok(parsed)
    }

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
        let key = instance.index_key.as_ref().map(index).unwrap_or_default();
        Instance {
            address: format!("{module}{}.{}{key}", self.r#type, self.name),
            resource_type: self.r#type.clone(),
            id: instance.attributes.id(),
            tainted: instance.status.as_deref() == Some("tainted"),
        }
    }
}

/// As the engines write it in an address, where a text is quoted by HCL's rules and not by JSON's.
fn index(key: &Value) -> String {
    static SPECIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"["\\]|[$%]\{|[\p{C}\p{Z}--\x20]"#).expect("the pattern is valid"));
    let Some(text) = key.as_str() else { return format!("[{key}]") };
    let escape = |found: &Captures| match found[0].chars().next().unwrap_or_default() {
        sign @ ('$' | '%') => format!("{sign}{sign}{{"),
        short @ ('"' | '\\' | '\n' | '\r' | '\t') => short.escape_default().to_string(),
        other @ ..='\u{ffff}' => format!("\\u{:04x}", u32::from(other)),
        other => format!("\\U{:08x}", u32::from(other)),
    };
    format!("[\"{}\"]", SPECIAL.replace_all(text, escape))
}
