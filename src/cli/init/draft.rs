//! A cluster file's text, from a provider's schemas.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::interview::{Interview, read};
use crate::cli::ui::{wrapped, yaml};
use crate::config::{Layout, Provider, editor_schema};

pub const MARK: &str = " # REPLACE this example";
const WIDTH: usize = 80;

const HEAD: &str = "\
# The machines under one Kubernetes cluster. `hullctl validate` checks this file.
# A key with `#` right before it is optional, and has its default or an example.
# Credentials come from the cloud's usual environment variables, not from here.
apiVersion: hullctl/v1
kind: Cluster
";

const TAIL: &str = "
# Where the states are kept; by default `.hullctl` beside this file. Without
# them hullctl can't find the cluster, so a team or CI needs a shared store.
#state:
#  store: s3://my-bucket/clusters

# This cluster's own API, to drain a node before a change and wait for it after.
#kubernetes:
#  kubeconfig: ./admin.conf

# Your own commands around each change to a machine. With neither `ready` nor
# `kubernetes`, a run disrupts at most one master.
#hooks:
#  before: ./drain.sh
#  ready: ./probe.sh
#  after: ./notify.sh
";

/// Which of an object's keys are written.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    /// Each with its description; the optional ones as comments.
    All,
    Required,
    /// Within an optional object.
    Commented,
}

pub struct Draft {
    text: String,
    interview: Interview,
}

impl Draft {
    pub fn new(interview: Interview) -> Self {
        Self { text: HEAD.to_owned(), interview }
    }

    pub fn cluster(
        mut self,
        provider: &Provider,
        layout: &Layout,
        prefix: Option<&str>,
        own: Option<&Path>,
    ) -> Result<String> {
        let (manifest, general) = (&provider.manifest, &editor_schema()?["properties"]);
        self.prefix(&general["prefix"], prefix)?;
        self.comment(0, &manifest.description);
        self.entry(0, "provider", &json!(provider.name), false);
        own.into_iter().for_each(|own| self.entry(0, "templates", &json!(own.to_string_lossy()), false));
        for one in manifest.layouts.iter().filter(|one| !one.description.is_empty()) {
            self.comment(0, &format!("{}: {}", one.name, one.description));
        }
        self.entry(0, "layout", &json!(layout.name), false);

        self.text += "\nsettings:\n";
        self.object(2, "settings", &in_layout(manifest.settings.as_ref(), layout), Keys::All)?;
        self.text += "\n";
        self.zones(&general["zones"], manifest.requires_zones)?;

        let class = manifest.instance_class.clone().unwrap_or_default();
        self.text += "\n# The control plane. Use an odd number: three survive the loss of one.\n";
        self.text += "masterNodeGroup:\n  replicas: 3\n  instanceClass:\n";
        self.object(4, "instanceClass", &class, Keys::All)?;
        self.text += "\n# The workers, in any number of groups. `instanceClass` has the keys above.\n";
        self.text += "nodeGroups:\n  - name: worker\n    replicas: 2\n    instanceClass:\n";
        self.object(6, "instanceClass", &class, Keys::Required)?;
        self.text += "    # A template for each new machine's user data; the masters take one too.\n";
        self.text += "    #cloudConfig: !file worker.yaml\n";
        Ok(self.text + TAIL)
    }

    fn prefix(&mut self, schema: &Value, given: Option<&str>) -> Result<()> {
        let mut schema = schema.clone();
        schema["examples"] = json!(["demo"]);
        schema["description"] = json!("The cluster's name, in every resource: lower-case letters, digits and hyphens.");
        let prefix = match given {
            Some(given) => read(given, &schema).context("--prefix takes lower-case letters, digits and hyphens")?,
            None => self.interview.value("prefix", &schema)?.0,
        };
        self.describe(0, &schema);
        self.entry(0, "prefix", &prefix, false);
        Ok(())
    }

    fn zones(&mut self, schema: &Value, required: bool) -> Result<()> {
        // Where there are regions, zones are usually named after them.
        let region = self.interview.answer("settings.region").and_then(Value::as_str).unwrap_or_default();
        let example = json!(["a", "b", "c"].map(|letter| format!("{region}{letter}")));
        let zones = json!({
            "type": "array", "minItems": 1, "uniqueItems": true, "examples": [example], "description": schema["description"],
        });
        let required = if required { vec!["zones"] } else { Vec::new() };
        self.object(0, "", &json!({"properties": {"zones": zones}, "required": required}), Keys::All)
    }

    fn object(&mut self, indent: usize, path: &str, schema: &Value, keys: Keys) -> Result<()> {
        let is_required = |key: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(key)));
        let mut properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
        properties.retain(|(key, property)| **property != false && (keys != Keys::Required || is_required(key)));
        properties.sort_by_key(|(key, _)| !is_required(key));
        for (key, property) in properties {
            let (path, is_set) = (format!("{path}.{key}"), is_required(key) && keys != Keys::Commented);
            let (path, start) =
                (path.trim_start_matches('.'), format!("{:indent$}{}", "", if is_set { "" } else { "#" }));
            if keys != Keys::Required {
                self.describe(indent, property);
            }
            if property["properties"].is_object() {
                self.text += &format!("{start}{}:\n", yaml::string(key));
                self.object(indent + 2, path, property, if is_set { keys } else { Keys::Commented })?;
            } else if !is_set {
                let value = property.get("default").or(property["examples"].get(0)).map(yaml::inline);
                self.text += format!("{start}{}: {}", yaml::string(key), value.unwrap_or_default()).trim_end();
                self.text += "\n";
            } else if let Some(default) = property.get("default") {
                self.entry(indent, key, default, false);
            } else {
                let (value, is_example) = self.interview.value(path, property)?;
                self.entry(indent, key, &value, is_example);
            }
        }
        Ok(())
    }

    fn entry(&mut self, indent: usize, key: &str, value: &Value, is_example: bool) {
        let mark = if is_example { MARK } else { "" };
        self.text += &format!("{:indent$}{}: {}{mark}\n", "", yaml::string(key), yaml::inline(value));
    }

    fn describe(&mut self, indent: usize, schema: &Value) {
        let choices =
            schema.get("enum").map(|choices| format!(" One of {}.", yaml::inline(choices))).unwrap_or_default();
        self.comment(indent, &format!("{}{choices}", schema["description"].as_str().unwrap_or_default()));
    }

    fn comment(&mut self, indent: usize, text: &str) {
        for line in wrapped(text, WIDTH.saturating_sub(indent + 2)) {
            self.text += &format!("{:indent$}# {line}\n", "");
        }
    }
}

/// The provider's schema for `settings`, with what the layout requires, forbids and adds.
fn in_layout(settings: Option<&Value>, layout: &Layout) -> Value {
    fn merge(base: &mut Value, more: &Value) {
        match (base, more) {
            (Value::Object(base), Value::Object(more)) => {
                more.iter().for_each(|(key, value)| match (base.entry(key).or_insert(Value::Null), value) {
                    (Value::Array(own), Value::Array(more)) if key == "required" => own.extend(more.iter().cloned()),
                    (own, _) => merge(own, value),
                });
            }
            (base, _) => *base = more.clone(),
        }
    }
    let mut schema = settings.cloned().unwrap_or_default();
    layout.settings.iter().for_each(|own| merge(&mut schema, own));
    schema
}
