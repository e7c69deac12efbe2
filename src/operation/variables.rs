//! The variables that each step's module gets.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::config::{BASE, Cluster, MASTERS};
use crate::engine::{ModuleSource, Redactor, Variables};
use crate::error::{Code, Coded, fail};
use crate::runner::role;
use crate::schedule::{node_name, split_name};
use crate::store::{ClusterRecord, Ledger, NodeRecord, StoredUnit};

/// Works variables out from the file and from what the store has at that moment.
pub(super) struct Wanted {
    pub cluster: Cluster,
    pub record: ClusterRecord,
    pub ledger: Arc<Ledger>,
}

impl Wanted {
    /// The base's if there is no `node`.
    pub fn variables(&self, node: Option<&NodeRecord>) -> Result<Variables> {
        let (cluster, record) = (&self.cluster, &self.record);
        let zones = record.zones.iter().filter(|(zone, _)| cluster.zones.contains(zone));
        let mut variables = Map::new();
        let identity = json!({
            "prefix": cluster.address.prefix, "uuid": record.uuid, "provider": record.provider, "layout": record.layout,
            "zones": zones.map(|(zone, number)| (zone.clone(), json!(number))).collect::<Map<_, _>>(),
        });
        variables.extend([("cluster".to_owned(), identity), ("settings".to_owned(), json!(cluster.settings))]);
        let Some(node) = node else { return Ok(variables) };

        let group = cluster.group(&node.group).context("a wanted node has a group")?;
        let mut description = describe(&cluster.address.prefix, &node.group, node.index);
        description
            .extend([("zone".to_owned(), json!(node.zone)), ("instanceClass".to_owned(), json!(group.instance_class))]);
        variables.insert("node".to_owned(), Value::Object(description));
        let base = self.ledger.unit(BASE);
        let rendered =
            group.cloud_config.as_ref().map(|template| template.render(&self.cloud_config_context(&variables, node)));
        let mut secrets = base.outputs(true);
        secrets.insert(
            "cloudConfig".to_owned(),
            json!(rendered.transpose().map_err(|error| self.without_secrets(&error))?.unwrap_or_default()),
        );
        variables.extend([("base".to_owned(), json!(base.outputs(false))), ("secrets".to_owned(), json!(secrets))]);
        Ok(variables)
    }

    /// A template's error can quote any value that the template sees.
    fn without_secrets(&self, error: &anyhow::Error) -> Coded {
        let units = self.masters().into_iter().map(|(.., unit)| unit).chain([self.ledger.unit(BASE)]);
        let secrets: Vec<_> =
            units.map(|unit| json!(unit.outputs(true))).chain([json!(self.record.join_token)]).collect();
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
        context["base"] = json!(all_outputs(&self.ledger.unit(BASE)));
        context["founder"] = json!(node.group == MASTERS && others.is_empty());
        context["masters"] = json!(others);
        context["joinToken"] = json!(self.record.join_token);
        context
    }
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
        Some(NodeRecord { group: group.to_owned(), index, zone: None, machine_type: None, max_unavailable: 1 })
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

/// The templates and variables with which a unit is deleted. A node that has no record borrows its likest sibling's.
pub(super) async fn recorded_inputs(ledger: &Ledger, unit: &str) -> Result<(Arc<ModuleSource>, Variables)> {
    if let Some(record) = &ledger.unit(unit).record {
        return ledger.resolve(&record.inputs).await;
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
    ledger.resolve(&inputs).await
}
