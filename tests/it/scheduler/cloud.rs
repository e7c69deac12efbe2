//! A simulated cloud behind the `Executor` and `Hook` traits. It fails on request, and asserts the safety rules at the
//! moment at which a machine is taken out of service.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use hullctl::config::{BASE, MASTERS};
use hullctl::engine::{Action, Change, Changes, Job, Kind, Plan, PlanValue, PlannedOutput, State};
use hullctl::error::{Code, Coded};
use hullctl::runner::hook::{Hook, HookNode, NodeAction, Readiness};
use hullctl::runner::{Control, Executor, StateSaver};
use hullctl::store::LockedLedger;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub const MACHINE: &str = "terraform_data.machine";
/// An image whose name the cloud resolves, as a data source would.
pub const LATEST: u64 = 2;

/// A unit's one resource. The base's has only a `cidr`, and a node's `image`, `size`, `tags`, `zone` and `network`.
#[derive(Clone, Debug)]
pub struct Object {
    pub id: String,
    pub group: String,
    pub values: Value,
    pub is_on: bool,
    /// It runs, and never gets ready.
    pub is_sick: bool,
    pub is_gone: bool,
    pub is_changing: bool,
}

#[derive(Debug, Default)]
pub struct World {
    pub objects: BTreeMap<String, Object>,
    pub latest_image: u64,
    pub dice: fastrand::Rng,
    /// The chance, in percent, of each thing that can go wrong.
    pub failure_percent: u8,
    pub width: usize,
    pub tells_power: bool,
    /// This run asks a readiness hook.
    pub is_probed: bool,
    pub probes_cannot_run: bool,
    pub probes: usize,
    /// The probes that say no wrongly, by their number.
    pub flaky_probes: Vec<usize>,
    pub max_unavailable: BTreeMap<String, usize>,
    /// With what came of it.
    pub applied: Vec<(String, Action, Value)>,
    pub broken_rules: Vec<String>,
}

pub struct Cloud(pub Mutex<World>);

impl World {
    fn goes_wrong(&mut self) -> bool {
        self.dice.u8(..100) < self.failure_percent
    }

    /// As far as this run has any means of telling.
    fn is_out(&self, one: &Object) -> bool {
        one.is_changing
            || one.is_gone
            || !one.is_on && (self.tells_power || self.is_probed)
            || one.is_sick && self.is_probed
    }

    fn take_out_of_service(&mut self, name: &str) {
        let own = &self.objects[name];
        let others = self.objects.iter().filter(|(other, one)| *other != name && one.group == own.group);
        let out: Vec<_> = others.filter(|(_, one)| self.is_out(one)).map(|(name, _)| name).collect();
        let limit = if own.group == MASTERS { 1 } else { self.max_unavailable[&own.group] };
        if own.is_on && !own.is_sick && !own.is_gone && out.len() >= limit {
            self.broken_rules.push(format!("{name} was taken while {out:?} were out, at a limit of {limit}"));
        }
        self.objects.get_mut(name).unwrap().is_changing = true;
    }

    fn wanted_values(&self, job: &Job) -> Value {
        let variables = json!(job.variables);
        if job.unit == BASE {
            return json!({"cidr": variables["settings"]["cidr"]});
        }
        let (node, class) = (&variables["node"], &variables["node"]["instanceClass"]);
        let image = if class["image"] == LATEST { json!(100 + self.latest_image) } else { class["image"].clone() };
        json!({"image": image, "size": class["size"], "tags": class["tags"], "zone": node["zone"], "network": variables["base"]["network"]})
    }

    fn plan(&self, job: &Job) -> Plan {
        let tracked = job.state.iter().flat_map(State::instances).next();
        let object = self.objects.get(&job.unit).filter(|object| !object.is_gone && tracked.is_some());
        let wanted = if job.destroy { Value::Null } else { self.wanted_values(job) };
        let old = object.map_or(Value::Null, |object| object.values.clone());
        let names = wanted.as_object().into_iter().flat_map(|values| values.keys());
        let differing: Vec<_> = names.filter(|name| old[name] != wanted[name]).cloned().collect();
        let forcing: Vec<_> =
            differing.iter().filter(|name| !["size", "tags"].contains(&name.as_str())).cloned().collect();
        let planned = match object {
            None => (!job.destroy).then(|| (Action::Create, Vec::new())),
            Some(_) if job.destroy => Some((Action::Delete, Vec::new())),
            Some(_) if !forcing.is_empty() || !job.replace.is_empty() => Some((Action::Replace, forcing)),
            Some(_) => (!differing.is_empty()).then_some((Action::Update, differing)),
        };
        let change = planned.map(|(action, attributes)| {
            let mut change = Change::plain(MACHINE.to_owned(), action, attributes);
            change.identity = tracked.filter(|_| object.is_some()).map(|one| one.identity()).unwrap_or_default();
            change.values = wanted.to_string();
            (change.before, change.after) = ((&old).into(), (&wanted).into());
            change
        });
        let has_new_id = job.unit == BASE && change.is_some();
        let power = object.filter(|_| job.reading.attribute.is_some()).map(|one| if one.is_on { "on" } else { "off" });
        let mut changes = Changes::default();
        changes.resources.extend(change);
        changes.outputs.extend(has_new_id.then(|| Change::of_output("network", Action::Update)));
        changes.vanished.extend((tracked.is_some() && object.is_none()).then(|| MACHINE.to_owned()));
        changes.observed.extend(power.map(|power| (MACHINE.to_owned(), power.to_owned())));
        let unknown = PlannedOutput { value: Value::Null, unknown: json!(true), sensitive: false };
        Plan::new(changes, has_new_id.then(|| ("network".to_owned(), unknown)).into_iter().collect())
    }

    fn finish(&mut self, job: &Job, change: &Change, disturbs: bool) -> Result<(), Coded> {
        let (name, values) = (&job.unit, change.after.shown());
        self.objects.entry(name.clone()).and_modify(|object| object.is_changing = false);
        if self.goes_wrong() {
            return Err(Coded::new(Code::Engine, "refused, and nothing was touched"));
        }
        self.applied.push((name.clone(), change.action, values.clone()));
        let (fails_half_way, is_sick) = (self.goes_wrong() && name != BASE, self.goes_wrong() && self.is_probed);
        let no_capacity = Err(Coded::new(Code::ResourcesDepleted, "no capacity"));
        match (change.action, self.objects.get_mut(name)) {
            (Action::Delete, _) => drop(self.objects.remove(name)),
            (Action::Update, Some(object)) => {
                object.values = values;
                object.is_on = if disturbs { !fails_half_way } else { object.is_on };
                // Some changes leave a machine off without an error, as detaching a disk does.
                if disturbs && fails_half_way && (!self.tells_power || self.dice.bool()) {
                    return no_capacity;
                }
            }
            (_, old) if fails_half_way => {
                old.into_iter().for_each(|old| old.is_gone = true);
                return no_capacity;
            }
            _ => {
                let group =
                    job.variables.get("node").and_then(|node| node["group"].as_str()).unwrap_or_default().to_owned();
                let id = format!("id-{}", self.dice.u64(..));
                let object = Object { id, group, values, is_on: true, is_sick, is_gone: false, is_changing: false };
                self.objects.insert(name.clone(), object);
            }
        }
        Ok(())
    }

    fn state(&self, job: &Job) -> State {
        let id = self.objects.get(&job.unit).filter(|object| !object.is_gone).map(|object| &object.id);
        let instances = Vec::from_iter(id.map(|id| json!({"attributes": {"id": id}})));
        let resource = json!({"mode": "managed", "type": "terraform_data", "name": "machine", "instances": instances});
        let outputs = id.map_or(json!({}), |id| json!({"network": {"value": id}}));
        let serial = job.state.as_ref().map_or(0, State::serial) + 1;
        State::parse(json!({"version": 4, "serial": serial, "outputs": outputs, "resources": [resource]}).to_string())
            .unwrap()
    }
}

impl Cloud {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    async fn take_a_while(&self) {
        let pause = Duration::from_millis(self.world().dice.u64(1..900));
        tokio::time::sleep(pause).await;
    }
}

#[async_trait]
impl Executor for Cloud {
    fn engine(&self) -> Kind {
        Kind::Terraform
    }

    fn width(&self) -> usize {
        self.world().width
    }

    async fn plan(&self, job: &Job, _: &Control) -> Result<Plan> {
        Ok(self.world().plan(job))
    }

    async fn apply(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        _: &[Arc<dyn StateSaver>],
        _: &Control,
    ) -> Result<()> {
        let change = &plan.changes.resources[0];
        let is_tag = change.action == Action::Update && change.after.get("size") == change.before.get("size");
        let disturbs = !is_tag && change.before != PlanValue::NULL && job.unit != BASE;
        if disturbs {
            self.world().take_out_of_service(&job.unit);
        }
        self.take_a_while().await;
        let (result, state) = {
            let mut world = self.world();
            world.latest_image += u64::from(world.goes_wrong());
            (world.finish(job, change, disturbs), world.state(job))
        };
        ledger.save_state(&job.unit, &state).await?;
        Ok(result?)
    }

    /// The provider's `start` module.
    async fn edit_state(&self, job: &Job, _: &[String], _: &Control) -> Result<State> {
        self.take_a_while().await;
        let mut world = self.world();
        if world.goes_wrong() || world.goes_wrong() || world.goes_wrong() {
            bail!(Coded::new(Code::ResourcesDepleted, "no capacity"));
        }
        world.objects.get_mut(&job.unit).unwrap().is_on = true;
        Ok(State::blank())
    }

    async fn collect(&self, _: &LockedLedger, _: Duration, _: &CancellationToken) -> Result<()> {
        Ok(())
    }

    async fn is_busy(&self, _: &str) -> bool {
        false
    }

    async fn close(&self) {}
}

#[async_trait]
impl Hook for Cloud {
    fn checks_readiness(&self) -> bool {
        true
    }

    async fn is_ready(&self, node: &HookNode, _: Option<NodeAction>) -> Result<Readiness> {
        let mut world = self.world();
        world.probes += 1;
        if world.probes_cannot_run {
            bail!("no room for the probe");
        }
        let is_ready = world.objects.get(&node.name).is_some_and(|one| one.is_on && !one.is_sick && !one.is_gone);
        Ok(if is_ready && !world.flaky_probes.contains(&world.probes) {
            Readiness::Ready
        } else {
            Readiness::NotReady("no".into())
        })
    }
}
