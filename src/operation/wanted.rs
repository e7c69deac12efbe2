//! What the file asks for, given what the store has.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::Options;
use super::kubernetes_refusals::check_installation;
use super::variables::{nodes_in_order, recorded_settings};
use crate::config::{BASE, Cluster, Group, Step};
use crate::encryption::{Recipients, list};
use crate::engine::{Action, Attribute, Change, Detail, PlanValue, State};
use crate::error::{Coded, Refusal, fail};
use crate::files::digest;
use crate::runner::RunnerBuilder;
use crate::schedule::{PlanKey, ProviderRules, members, node_name, number_zones, place, split_name};
use crate::store::{ClusterRecord, Ledger, NodeRecord, RecipientChange, TemplatesOrigin};

/// What `--replace` takes for all outdated nodes.
pub(super) const OUTDATED: &str = "outdated";

pub(super) struct Wanted {
    pub cluster: Cluster,
    pub record: ClusterRecord,
    pub ledger: Arc<Ledger>,
    /// The store didn't have the cluster when the command began.
    is_new: bool,
    rules: ProviderRules,
}

impl Wanted {
    /// Refuses a file that can't be this cluster's, and numbers its new zones.
    pub fn new(cluster: &Cluster, mut record: ClusterRecord, ledger: &Arc<Ledger>) -> Result<Self> {
        check_prefix(cluster, ledger)?;
        let mut permanent = vec![
            ("provider".to_owned(), json!(record.provider), json!(cluster.provider.name)),
            ("layout".to_owned(), json!(record.layout), json!(cluster.layout)),
        ];
        if let Some((installation, spec)) = record.kubernetes.as_ref().zip(cluster.install.as_ref()) {
            let pair =
                |(key, given): (String, String)| (key.clone(), json!(installation.permanent.get(&key)), json!(given));
            permanent.extend(spec.permanent().into_iter().map(pair));
        }
        check_installation(cluster, &record, ledger)?;
        if let Some(old) = recorded_settings(ledger) {
            // 0.2 recorded a changed setting without a word, so the base's resources have the last say.
            let is_as_built = |key: &String| {
                let built = ledger.unit(BASE).state.as_ref().map(|state| state.values_of(key)).unwrap_or_default();
                !built.is_empty()
                    && built.values().all(|value| cluster.settings.get(key).is_some_and(|given| given == value))
            };
            let pair =
                |key: &String| (format!("settings.{key}"), json!(old.get(key)), json!(cluster.settings.get(key)));
            permanent.extend(cluster.provider.manifest.permanent.iter().filter(|key| !is_as_built(key)).map(pair));
        }
        if let Some((key, recorded, given)) = permanent.into_iter().find(|(_, recorded, given)| recorded != given) {
            let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            return Err(Coded::from(Refusal::Permanent { key, recorded: text(recorded), given: text(given) }).into());
        }
        let own_folder = (!cluster.provider.is_built_in).then(|| cluster.address.templates_name());
        record.templates = Some(own_folder.map_or(TemplatesOrigin::BuiltIn, TemplatesOrigin::Folder));
        number_zones(&mut record.zones, &cluster.zones);
        let is_new = ledger.record().is_none_or(|stored| stored.uuid != record.uuid);
        Ok(Self { cluster: cluster.clone(), record, ledger: ledger.clone(), is_new, rules: (&cluster.provider).into() })
    }

    pub fn plan_key(&self) -> PlanKey<'_> {
        PlanKey { uuid: &self.record.uuid, secret: (!self.is_new).then_some(&self.record.join_token) }
    }

    /// In the file's order, and without those that are to be `removed`.
    pub fn nodes(&self, removed: &[String]) -> Result<Vec<(String, NodeRecord, &Group)>, Coded> {
        let (cluster, prefix) = (&self.cluster, self.ledger.prefix());
        let mut stored = self.ledger.units();
        stored.retain(|_, unit| unit.may_hold_resources() || unit.is_complete());
        let indexes = |names: Vec<&String>, group: &Group| -> BTreeSet<u32> {
            let split = names.into_iter().filter_map(|name| split_name(prefix, name));
            split.filter(|(own, _)| *own == group.name).map(|(_, index)| index).collect()
        };
        let extras = stored.iter().filter(|(_, unit)| unit.node().is_some_and(|node| node.surge)).map(|(name, _)| name);
        let unwanted: Vec<_> = removed.iter().chain(extras).collect();
        let own = |group: &Group| {
            members(group.replicas, &indexes(stored.keys().collect(), group), &indexes(unwanted.clone(), group))
        };
        let groups: Vec<_> = cluster.groups.iter().map(|group| (group, own(group))).collect();
        let occupied = stored.iter().filter(|(_, unit)| unit.may_hold_resources());
        let recorded = occupied.filter_map(|(name, unit)| Some((name.clone(), unit.node()?.zone.clone()?))).collect();
        let zones = place(prefix, &cluster.zones, &groups, &recorded)?;
        let each = groups.iter().flat_map(|(group, members)| members.iter().map(move |index| (*group, *index)));
        let nodes = each.map(|(group, index)| {
            let name = node_name(prefix, &group.name, index);
            let node = NodeRecord {
                group: group.name.clone(),
                index,
                zone: zones[&name].clone(),
                machine_type: cluster.provider.machine_type(&group.instance_class),
                max_unavailable: group.max_unavailable,
                surge: false,
            };
            (name, node, group)
        });
        Ok(nodes.collect())
    }

    pub fn installs_kubernetes(&self) -> bool {
        self.record.kubernetes.is_some()
    }

    /// The base's if there is no `node`.
    pub fn configure(&self, builder: RunnerBuilder, node: Option<&NodeRecord>) -> RunnerBuilder {
        let (cluster, group) = (&self.cluster, node.and_then(|node| self.cluster.group(&node.group)));
        let module = &cluster.modules[&node.map_or(Step::BaseInfrastructure, |node| Step::of_group(&node.group))];
        let (class, template) =
            (group.map(|group| &group.instance_class), group.map(|group| format!("{:?}", group.node_template)));
        let (zone, cloud_config) = (node.map(|node| &node.zone), group.map(cloud_config_digest));
        let definition = json!([
            module.id(),
            cluster.address.prefix,
            cluster.zones,
            cluster.settings,
            class,
            zone,
            template,
            cloud_config,
            node.map(|_| self.roll_definition()),
        ]);
        let own = [self.protection_change(), self.encryption_change()].into_iter().flatten().filter(|_| node.is_none());
        builder
            .module(module.clone())
            .provider(self.rules.clone(), cluster.start.clone())
            .definition(digest(definition.to_string()), cloud_config)
            .own_changes(own.collect())
    }

    /// What the file says of how nodes are taken out of service and brought back.
    pub fn roll_definition(&self) -> String {
        let Cluster { groups, hooks, kubernetes, start, .. } = &self.cluster;
        let limits: Vec<_> = groups.iter().map(|group| (&group.name, group.max_unavailable, group.max_surge)).collect();
        let start = start.as_ref().map(|module| module.id());
        digest(json!([limits, hooks.before, hooks.ready, hooks.after, kubernetes.is_some(), start]).to_string())
    }

    /// The addresses to replace though nothing about them has changed.
    pub fn to_replace(&self, name: &str, node: &NodeRecord, options: &Options) -> Result<Vec<String>> {
        let (stored, origin) = (self.ledger.unit(name), &self.cluster.provider.origin);
        let is_meant = |asked: &String| {
            asked == name || *asked == node.group || asked == OUTDATED && is_outdated(&self.cluster, &self.ledger, name)
        };
        let is_asked = options.replace.iter().any(is_meant) && !self.is_replaced(name, options);
        let is_whole = stored.is_complete() && stored.unreadable.is_none() && !stored.has_failed_attempt();
        match self.rules.machine.addresses(stored.state.as_ref()) {
            None if is_asked => fail!(
                Refused,
                "{name} has several resources, and replacing all could cost its data. Name those of the machine under \
                 `machine:` in {origin}/provider.yaml."
            ),
            Some(machine) if is_asked && machine.is_empty() && is_whole => {
                fail!(Refused, "{name} has none of the resources that {origin}/provider.yaml names as the machine")
            }
            // A machine doesn't change its zone in place, even where its module would only update a value.
            Some(machine) if is_asked || stored.leaves_its_zone(Some(node)) => Ok(machine),
            _ => Ok(Vec::new()),
        }
    }

    /// Whether a stopped run under this very approval has given the node its new machine already.
    fn is_replaced(&self, name: &str, options: &Options) -> bool {
        let approval = self.record.approval.iter().filter(|approval| Some(&approval.id) == options.approve.as_ref());
        let stored = self.ledger.unit(name);
        let is_there = |identity: &String| {
            stored.state.iter().flat_map(State::instances).any(|one| one.id.is_none() || one.identity() == *identity)
        };
        let changes = approval.flat_map(|approval| &approval.changes);
        let mut own = changes.filter(|one| one.unit == name && self.rules.machine.includes(&one.address)).peekable();
        own.peek().is_some() && !own.any(|change| is_there(&change.identity))
    }

    /// `protect` is shown and approved as a change to the base.
    fn protection_change(&self) -> Option<Change> {
        let (old, new) = (self.record.protect, self.cluster.protect);
        let side = |on: bool| PlanValue::from(&json!({"protect": on}));
        let detail = Detail { path: "protect".to_owned(), before: old.to_string(), after: new.to_string() };
        (old != new && !self.is_new).then(|| Change {
            attributes: vec![Attribute { name: detail.path.clone(), detail: Some(detail) }],
            before: side(old),
            after: side(new),
            ..Change::plain("hullctl.cluster".to_owned(), Action::Update, Vec::new())
        })
    }

    /// So is `state.encryption`. Any other change than turning it on can shut somebody out, or let somebody in.
    fn encryption_change(&self) -> Option<Change> {
        let RecipientChange { from, to } = self.ledger.recipient_change(&self.cluster.address.recipients())?;
        let action = match () {
            _ if from.is_empty() && self.is_new => return None,
            _ if from.is_empty() || from == to => Action::Update,
            _ if to.is_empty() => Action::Delete,
            _ => Action::Replace,
        };
        let side = |recipients: &Recipients| PlanValue::from(&json!({"recipients": recipients}));
        let detail = Detail { path: "recipients".to_owned(), before: list(&from), after: list(&to) };
        let attribute = Attribute { name: detail.path.clone(), detail: Some(detail) };
        Some(Change {
            attributes: Vec::from_iter((action != Action::Delete).then_some(attribute)),
            identity: digest(json!(from).to_string()),
            values: digest(json!(to).to_string()),
            before: side(&from),
            after: if action == Action::Delete { PlanValue::from(&Value::Null) } else { side(&to) },
            ..Change::plain("hullctl.encryption".to_owned(), action, Vec::new())
        })
    }
}

/// Else one cluster's names would be planned onto another's states.
pub(super) fn check_prefix(cluster: &Cluster, ledger: &Ledger) -> Result<()> {
    let (given, own) = (&cluster.address.prefix, ledger.prefix());
    if given != own {
        fail!(
            Refused,
            "the session is for the cluster `{own}`, and the file describes `{given}`. Open a session on the file's address."
        );
    }
    Ok(())
}

/// The nodes whose machines were made with another cloud config than their group has now.
pub fn outdated_nodes(cluster: &Cluster, ledger: &Ledger) -> Vec<String> {
    nodes_in_order(ledger)
        .into_iter()
        .map(|(name, ..)| name)
        .filter(|name| is_outdated(cluster, ledger, name))
        .collect()
}

fn is_outdated(cluster: &Cluster, ledger: &Ledger, name: &str) -> bool {
    let stored = ledger.unit(name);
    let made_with = stored.record.as_ref().filter(|_| stored.is_complete()).and_then(|one| one.cloud_config.as_ref());
    let group = stored.node().and_then(|node| cluster.group(&node.group));
    made_with.zip(group).is_some_and(|(made_with, group)| *made_with != cloud_config_digest(group))
}

/// Of the template: what it renders differs from node to node, and with every new master.
fn cloud_config_digest(group: &Group) -> String {
    digest(group.cloud_config.as_ref().map_or("", |template| template.source()))
}
