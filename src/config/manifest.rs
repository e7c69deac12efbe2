//! A provider's `provider.yaml`.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::document::{Document, read_text};
use super::merge::Lists;

pub(super) const MANIFEST: &str = "provider.yaml";

/// `provider.yaml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[doc(hidden)]
pub struct Manifest {
    /// The built-in provider over whose files and keys this one's are laid.
    pub extends: Option<String>,
    pub description: String,
    /// The first is the default. Never empty in a [`Provider`].
    pub layouts: Vec<Layout>,
    pub requires_zones: bool,
    /// A JSON Schema.
    pub settings: Option<Value>,
    /// A JSON Schema.
    pub instance_class: Option<Value>,
    /// The key of `instanceClass` that is shown as the machine's type.
    pub machine_type: Option<String>,
    /// The resources that `--replace` replaces.
    pub machine: Vec<String>,
    /// Each `attribute`, `type.attribute` or `address.attribute`.
    pub harmless: Option<Vec<String>>,
    pub power: Option<Power>,
    /// The keys of `settings` that can't change once the cluster is built.
    pub permanent: Vec<String>,
    /// Numbers that can't be lowered in place: each a resource type and the path of an attribute.
    pub only_grows: Vec<String>,
    /// The resources whose deletion loses data.
    pub holds_data: Vec<String>,
}

/// How a machine's state tells whether it runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[doc(hidden)]
pub struct Power {
    /// An attribute of the resources that make up the machine.
    pub attribute: String,
    /// Any other value means that the machine is off.
    pub running: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[doc(hidden)]
pub struct Layout {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema that holds beside the provider's.
    pub settings: Option<Value>,
}

impl Manifest {
    /// `origin` is the provider's folder.
    pub(super) fn document(bytes: &[u8], origin: &str) -> Result<Document> {
        let name = format!("{origin}/{MANIFEST}");
        let text = read_text(bytes).with_context(|| format!("can't read {name}"))?;
        let mut document = Document::parse(&text, &name, Path::new(origin))?;
        // A layout may be given by its name alone.
        for layout in document.value.get_mut("layouts").and_then(Value::as_array_mut).into_iter().flatten() {
            if layout.is_string() {
                *layout = json!({"name": layout});
            }
        }
        Ok(document)
    }

    /// An extension adds to the lists that protect a cluster, so that a later release's entries reach it too.
    pub(super) fn list_rule(pointer: &str) -> Lists {
        match pointer.rsplit_once('/') {
            Some(("", "layouts")) => Lists::ByName,
            Some(("", _) | (_, "required" | "allOf")) => Lists::Add,
            _ => Lists::Replace,
        }
    }
}
