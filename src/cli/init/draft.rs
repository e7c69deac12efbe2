//! A cluster file's text, from a provider's schemas.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::interview::{Interview, SSH_ALLOW_LIST, SSH_KEY, is_placeholder, read};
use crate::cli::ui::{wrapped, yaml};
use crate::config::{Layout, Provider, StoreUrl, editor_schema};

pub const MARK: &str = " # REPLACE this example";
pub const STORE: &str = "state.store";
const WIDTH: usize = 80;
/// Without these, nobody gets into the machines or reaches the API.
const ACCESS: [&str; 3] = [SSH_KEY, SSH_ALLOW_LIST, "settings.apiAllowList"];
const DEFAULT_STORE: &str = ".hullctl";

const HEAD: &str = "\
# The machines under one Kubernetes cluster. `hullctl validate` checks this file.
# A key with `#` right before it is optional, and has its default or an example.
# Credentials come from the cloud's usual environment variables, not from here.
apiVersion: hullctl/v1
kind: Cluster
";

const ABOUT_STORE: &str = "\
Where the states are kept: a folder, s3://BUCKET/PATH or kubernetes://NAMESPACE. Without them hullctl can't find the \
cluster, so a team or CI needs a shared store.";

const VERSION: &str = "1.34.3";

const ABOUT_VERSION: &str = "\
With `version`, hullctl installs Kubernetes and keeps it. The images must be Debian or Ubuntu, and a store other than \
a folder needs `state.encryption`. The key can't be added or removed after the first bootstrap.";

const ABOUT_KUBECONFIG: &str =
    "The API of a cluster that you install yourself, to drain a node before a change and wait for it after.";

const TAIL: &str = "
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

/// What the file says of installing Kubernetes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kubernetes {
    Installed,
    /// In a comment.
    Offered,
    /// The sandbox has no machines to install it on.
    Impossible,
}

impl Kubernetes {
    pub fn of(provider: &Provider, is_wanted: bool) -> Self {
        match provider.manifest.extends.as_ref().unwrap_or(&provider.name).to_lowercase().as_str() {
            "aws" | "openstack" if is_wanted => Self::Installed,
            "local" => Self::Impossible,
            _ => Self::Offered,
        }
    }
}

pub struct Draft {
    text: String,
    kubernetes: Kubernetes,
    interview: Interview,
    /// The optional keys that are asked for, since they can't be changed later or are needed to get in.
    asked: Vec<String>,
}

impl Draft {
    pub fn new(interview: Interview, kubernetes: Kubernetes) -> Self {
        Self { text: HEAD.to_owned(), kubernetes, interview, asked: ACCESS.map(str::to_owned).to_vec() }
    }

    pub fn cluster(
        mut self,
        provider: &Provider,
        layout: Option<&str>,
        prefix: Option<&str>,
        own: Option<&Path>,
    ) -> Result<String> {
        // A wrong flag is reported before anything is asked.
        provider.layout(layout)?;
        self.asked.extend(provider.manifest.permanent.iter().map(|key| format!("settings.{key}")));
        let (manifest, general) = (&provider.manifest, &editor_schema()?["properties"]);
        self.prefix(&general["prefix"], prefix)?;
        self.comment(0, &manifest.description);
        self.entry(0, "provider", &json!(provider.name), false);
        own.into_iter().for_each(|own| self.entry(0, "templates", &json!(own.to_string_lossy()), false));
        let layout = self.layout(provider, layout)?;

        let mut settings = in_layout(manifest.settings.as_ref(), layout);
        if self.kubernetes == Kubernetes::Installed {
            require_for_kubernetes(&mut settings, layout);
        }
        self.text += "\nsettings:\n";
        self.object(2, "settings", &settings, Keys::All)?;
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
        self.store()?;
        self.kubernetes_section();
        Ok(self.text + TAIL)
    }

    fn kubernetes_section(&mut self) {
        self.text += "\n";
        if self.kubernetes == Kubernetes::Installed {
            self.comment(0, ABOUT_VERSION);
            self.text += &format!("kubernetes:\n  version: {VERSION}\n");
            return;
        }
        self.text += "#kubernetes:\n";
        if self.kubernetes == Kubernetes::Offered {
            self.comment(2, ABOUT_VERSION);
            self.text += &format!("  #version: {VERSION}\n");
        }
        self.comment(2, ABOUT_KUBECONFIG);
        self.text += "  #kubeconfig: ./admin.conf\n";
    }

    fn layout<'a>(&mut self, provider: &'a Provider, given: Option<&str>) -> Result<&'a Layout> {
        let layouts = &provider.manifest.layouts;
        let described = layouts.iter().filter(|one| !one.description.is_empty());
        let about: Vec<_> = described.map(|one| format!("{}: {}", one.name, one.description)).collect();
        let mut layout = provider.layout(given)?;
        if given.is_none() && layouts.len() > 1 {
            let description = format!("The network's shape, which can't be changed later.\n{}", about.join("\n"));
            let (schema, offer) = (json!({"description": description}), Some(layout.name.clone()));
            let answer = self.interview.inquire("layout", &schema, offer, |name| provider.layout(Some(name.trim())))?;
            layout = answer.unwrap_or(layout);
        }
        about.iter().for_each(|line| self.comment(0, line));
        self.entry(0, "layout", &json!(layout.name), false);
        Ok(layout)
    }

    fn store(&mut self) -> Result<()> {
        let parse = |url: &str| StoreUrl::parse(url.trim(), Path::new(".")).map(|_| url.trim().to_owned());
        let schema = json!({"description": ABOUT_STORE});
        let store = self.interview.inquire(STORE, &schema, Some(DEFAULT_STORE.to_owned()), parse)?;
        self.text += "\n";
        self.comment(0, &format!("{ABOUT_STORE} By default `{DEFAULT_STORE}` beside this file."));
        match store.filter(|store| store != DEFAULT_STORE) {
            Some(store) => self.text += &format!("state:\n  store: {}\n", yaml::string(&store)),
            None => self.text += "#state:\n#  store: s3://my-bucket/clusters\n",
        }
        Ok(())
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
        // A cloud that insists on zones usually names them after the region.
        let region =
            self.interview.answer("settings.region").filter(|_| required).and_then(Value::as_str).unwrap_or_default();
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
            } else if let Some(value) = self.choice(path, property, is_set, keys)? {
                self.entry(indent, key, &value, false);
            } else if !is_set {
                let value = property.get("default").or(property["examples"].get(0)).map(yaml::inline);
                let is_marked = is_placeholder(path) && value.is_some() && property.get("default").is_none();
                self.text += format!("{start}{}: {}", yaml::string(key), value.unwrap_or_default()).trim_end();
                self.text += &format!("{}\n", if is_marked { MARK } else { "" });
            } else if let Some(default) = property.get("default") {
                self.entry(indent, key, default, false);
            } else {
                let (value, is_example) = self.interview.value(path, property)?;
                self.entry(indent, key, &value, is_example);
            }
        }
        Ok(())
    }

    /// The operator's value for a key that a valid file could do without.
    fn choice(&mut self, path: &str, schema: &Value, is_required: bool, keys: Keys) -> Result<Option<Value>> {
        let is_optional = !is_required || schema.get("default").is_some();
        let fits_a_line = schema["type"] != "object" && schema["items"]["type"] != "object";
        let is_asked = keys == Keys::All && is_optional && fits_a_line && self.asked.iter().any(|one| one == path);
        if is_asked { self.interview.choice(path, schema) } else { Ok(None) }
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

/// hullctl has to reach every node over SSH, and three masters need one address.
fn require_for_kubernetes(settings: &mut Value, layout: &Layout) {
    if let Some(list) = require(settings, "sshAllowList") {
        if let Some(keywords) = list.as_object_mut() {
            keywords.shift_remove("default");
        }
        list["minItems"] = json!(1);
        list["examples"] = json!([["198.51.100.10/32"]]);
    }
    if let Some(balancer) = require(settings, "apiLoadBalancer") {
        // A section with no key would count as absent.
        require(balancer, "scheme");
    }
    // The operator may well be inside a network that exists. A layout with public nodes has no bastion.
    if layout.name != "existing-network" {
        require(settings, "bastion");
    }
}

/// Makes a key required if the object may have it, and gives its schema.
fn require<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    if !object["properties"][key].is_object() {
        return None;
    }
    let mut required = object["required"].as_array().cloned().unwrap_or_default();
    required.push(json!(key));
    object["required"] = json!(required);
    Some(&mut object["properties"][key])
}
