//! The variables that each step's module gets.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::wanted::Wanted;
use crate::config::{BASE, MASTERS};
use crate::engine::{ModuleSource, Redactor, Variables};
use crate::error::{Code, Coded, fail};
use crate::kubeadm::{BASTION, user_data};
use crate::runner::role;
use crate::schedule::{Outputs, node_name, split_name};
use crate::store::{ClusterRecord, Inputs, Ledger, NodeRecord, StoredUnit};

impl Wanted {
    /// From the file and from what the store has at this moment. The base's if there is no `node`.
    pub fn variables(&self, node: Option<&NodeRecord>) -> Result<Variables> {
        self.variables_with(node, &present_outputs(&self.ledger))
    }

    pub fn base_variables(&self) -> Variables {
        let identity = identity(self.ledger.prefix(), &self.record, |zone| self.cluster.zones.contains(zone));
        [("cluster".to_owned(), identity), ("settings".to_owned(), json!(self.cluster.settings))].into_iter().collect()
    }

    /// As [`variables`](Self::variables), with these outputs of the base.
    pub fn variables_with(&self, node: Option<&NodeRecord>, base: &Outputs) -> Result<Variables> {
        let (cluster, mut variables) = (&self.cluster, self.base_variables());
        let keys = self.record.kubernetes.as_ref().map(|installation| &installation.keys);
        let Some(node) = node else {
            if let Some(keys) = keys {
                variables.insert(
                    "secrets".to_owned(),
                    json!({"cloudConfig": user_data(keys, &self.ledger, BASTION, None)?}),
                );
            }
            return Ok(variables);
        };

        let group = cluster.group(&node.group).context("a wanted node has a group")?;
        let mut description = describe(&cluster.address.prefix, &node.group, node.index);
        description
            .extend([("zone".to_owned(), json!(node.zone)), ("instanceClass".to_owned(), json!(group.instance_class))]);
        variables.insert("node".to_owned(), Value::Object(description));
        let outputs = |sensitive: bool| -> Variables {
            let chosen = base.iter().filter(|(_, output)| output.sensitive == sensitive);
            chosen.map(|(name, output)| (name.clone(), output.value.clone())).collect()
        };
        let (open, mut secrets) = (outputs(false), outputs(true));
        let rendered = group.cloud_config.as_ref().map(|template| {
            let mut context = self.cloud_config_context(&variables, node);
            context["base"] = open.clone().into_iter().chain(secrets.clone()).collect();
            template.render(&context).map_err(|error| self.without_secrets(&error, &secrets))
        });
        let (name, rendered) = (node_name(&cluster.address.prefix, &node.group, node.index), rendered.transpose()?);
        let cloud_config = match keys {
            Some(keys) => user_data(keys, &self.ledger, &name, rendered.as_deref())?,
            None => rendered.unwrap_or_default(),
        };
        secrets.insert("cloudConfig".to_owned(), json!(cloud_config));
        variables.extend([("base".to_owned(), json!(open)), ("secrets".to_owned(), json!(secrets))]);
        Ok(variables)
    }

    /// A template's error can quote any value that the template sees.
    fn without_secrets(&self, error: &anyhow::Error, of_base: &Variables) -> Coded {
        let of_masters = self.masters().into_iter().map(|(.., unit)| json!(unit.outputs(true)));
        let secrets: Vec<_> = of_masters.chain([json!(of_base), json!(self.record.join_token)]).collect();
        Coded::new(Code::InvalidInput, Redactor::new(&secrets).redact(&error.to_string()))
    }

    /// The masters that have a machine, or a part of one, lowest index first.
    pub fn masters(&self) -> Vec<(String, u32, Arc<StoredUnit>)> {
        let prefix = self.ledger.prefix();
        let named = self.ledger.units_named(&format!("{prefix}-{MASTERS}-")).into_iter();
        let mut masters: Vec<_> = named
            .filter(|(_, unit)| unit.holds_resources() || unit.is_complete())
            .filter_map(|(name, unit)| {
                Some((name.clone(), split_name(prefix, &name).filter(|(group, _)| *group == MASTERS)?.1, unit))
            })
            .collect();
        masters.sort_by_key(|(_, index, _)| *index);
        masters
    }

    fn cloud_config_context(&self, variables: &Variables, node: &NodeRecord) -> Value {
        let all_outputs =
            |unit: &StoredUnit| unit.outputs(false).into_iter().chain(unit.outputs(true)).collect::<Map<_, _>>();
        let others = self.masters().into_iter().filter(|(name, ..)| *name != variables["node"]["name"]);
        let others: Vec<_> = others
            .map(|(name, index, unit)| {
                let zone = unit.node().and_then(|node| node.zone.clone());
                json!({"name": name, "index": index, "zone": zone, "outputs": all_outputs(&unit)})
            })
            .collect();
        let mut context = json!(variables);
        context["founder"] = json!(node.group == MASTERS && others.is_empty());
        context["masters"] = json!(others);
        context["joinToken"] = json!(self.record.join_token);
        context
    }
}

fn identity(prefix: &str, record: &ClusterRecord, has_zone: impl Fn(&String) -> bool) -> Value {
    let zones =
        record.zones.iter().filter(|(zone, _)| has_zone(zone)).map(|(zone, number)| (zone.clone(), json!(number)));
    let mut identity = json!({
        "prefix": prefix, "uuid": record.uuid, "provider": record.provider, "layout": record.layout,
        "zones": zones.collect::<Map<_, _>>(),
    });
    if record.kubernetes.is_some() {
        identity["kubernetes"] = json!(true);
    }
    identity
}

fn describe(prefix: &str, group: &str, index: u32) -> Variables {
    let entries = [
        ("name", json!(node_name(prefix, group, index))),
        ("group", json!(group)),
        ("role", json!(role(group))),
        ("index", json!(index)),
    ];
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Where a stored unit stands: by its record, or by its name if it has none. `None` for the base.
pub(super) fn recorded_node(ledger: &Ledger, unit: &str) -> Option<NodeRecord> {
    ledger.unit(unit).node().cloned().or_else(|| {
        let (group, index) = split_name(ledger.prefix(), unit)?;
        Some(NodeRecord { group: group.to_owned(), index, max_unavailable: 1, ..NodeRecord::default() })
    })
}

/// The stored nodes: the masters first, then by group and index.
pub fn nodes_in_order(ledger: &Ledger) -> Vec<(String, NodeRecord, Arc<StoredUnit>)> {
    let nodes =
        ledger.units().into_iter().filter_map(|(name, unit)| Some((name.clone(), recorded_node(ledger, &name)?, unit)));
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_key(|(_, node, _)| (node.group != MASTERS, node.group.clone(), node.index));
    nodes
}

/// The templates and variables with which a unit was built.
pub(super) async fn recorded_inputs(ledger: &Ledger, unit: &str) -> Result<(Arc<ModuleSource>, Variables)> {
    let (module, mut variables) = ledger.resolve(&own_or_borrowed_inputs(ledger, unit)?).await?;
    // A record has only what its templates declared, and today's may declare more.
    variables.entry("cluster").or_insert(identity(ledger.prefix(), &ledger.cluster()?, |_| true));
    variables.entry("settings").or_insert_with(|| json!(recorded_settings(ledger).unwrap_or_default()));
    if let Some(node) = recorded_node(ledger, unit) {
        let mut description = describe(ledger.prefix(), &node.group, node.index);
        description.extend([("zone".to_owned(), json!(node.zone)), ("instanceClass".to_owned(), json!({}))]);
        variables.entry("node").or_insert(Value::Object(description));
        variables.entry("secrets").or_insert(json!({"cloudConfig": ""}));
        variables.entry("base").or_insert(json!({}));
        add_new_outputs(&mut variables, &present_outputs(ledger));
    }
    Ok((module, variables))
}

pub(super) fn present_outputs(ledger: &Ledger) -> Outputs {
    ledger.unit(BASE).state.as_ref().map(|state| state.outputs().clone()).unwrap_or_default()
}

/// Gives a node's recorded variables those of the base's outputs that they lack.
pub(super) fn add_new_outputs(variables: &mut Variables, base: &Outputs) {
    for (name, output) in base {
        if let Some(Value::Object(own)) = variables.get_mut(if output.sensitive { "secrets" } else { "base" }) {
            own.entry(name).or_insert_with(|| output.value.clone());
        }
    }
}

/// Those with which something was built: the base, or else a node.
pub(super) fn recorded_settings(ledger: &Ledger) -> Option<Variables> {
    let mut built =
        [ledger.unit(BASE)].into_iter().chain(ledger.units().into_values()).filter(|unit| unit.may_hold_resources());
    built.find_map(|unit| unit.record.as_ref()?.inputs.variables.get("settings")?.as_object().cloned())
}

/// A node that has no record borrows its likest sibling's.
fn own_or_borrowed_inputs(ledger: &Ledger, unit: &str) -> Result<Inputs> {
    if let Some(record) = &ledger.unit(unit).record {
        return Ok(record.inputs.clone());
    }
    let sibling = recorded_node(ledger, unit).and_then(|node| {
        let records = ledger.units().into_values().filter_map(|other| other.record.clone().zip(other.node().cloned()));
        let likest =
            records.max_by_key(|(_, other)| (other.group == node.group, role(&other.group) == role(&node.group)))?;
        Some((node, likest.0.inputs))
    });
    let Some((node, mut inputs)) = sibling else {
        fail!(
            Refused,
            "{unit} has a state, but the store has no templates for it. Put it back into the file, and converge."
        );
    };
    if let Some(Value::Object(description)) = inputs.variables.get_mut("node") {
        description.extend(describe(ledger.prefix(), &node.group, node.index));
    }
    Ok(inputs)
}
