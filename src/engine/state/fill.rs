//! Finishing what an import leaves undone.

use anyhow::{Context, Result};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{State, Verbatim};
use crate::engine::{Change, PlanValue};

impl State {
    /// The next state, with an object that has only its id, for a refresh to fill in. It takes its plugin from another
    /// resource of that plugin.
    pub(crate) fn with_bare_object(&self, address: &str, id: &str) -> Result<Self> {
        let (resource, key) = address.strip_suffix(']').and_then(|rest| rest.split_once('[')).unzip();
        let plain = resource.unwrap_or(address).split_once('.').filter(|(_, name)| !name.contains('.'));
        let (resource_type, name) = plain.context("it is in a child module")?;
        let mut document: Verbatim = serde_json::from_str(&self.0.text)?;
        let mut resources: Vec<Box<RawValue>> =
            serde_json::from_str(document.get("resources").map_or("[]", |all| all.get()))?;
        let others = resources.iter().map(|one| serde_json::from_str(one.get())).collect::<Result<Vec<Value>, _>>()?;
        let plugin_of = |resource_type: &str| resource_type.split('_').next().map(str::to_owned);
        let sibling = others.iter().find(|one| one["type"].as_str().and_then(plugin_of) == plugin_of(resource_type));
        let mut object = json!({"schema_version": 0, "attributes": {"id": id}});
        if let Some(key) = key {
            object["index_key"] = serde_json::from_str(key)?;
        }
        resources.push(to_raw_value(&json!({
            "mode": "managed", "type": resource_type, "name": name, "instances": [object],
            "provider": sibling.context("the state has no other resource of its plugin")?["provider"],
        }))?);
        document.insert("resources".into(), to_raw_value(&resources)?);
        self.followed_by(document)
    }

    /// The next state, in which the objects of these planned `changes` have what would change them and is only empty,
    /// and their unset switches. The next refresh corrects whatever the cloud does tell. `None` if nothing is empty.
    pub(crate) fn filled_in(&self, changes: &[&Change]) -> Result<Option<Self>> {
        let mut document: Verbatim = serde_json::from_str(&self.0.text)?;
        let Some(resources) = document.get("resources") else { return Ok(None) };
        let mut resources: Vec<Verbatim> = serde_json::from_str(resources.get())?;
        let (mut instances, mut is_changed) = (self.instances().iter(), false);
        for resource in resources.iter_mut().filter(|one| one["mode"].get() == r#""managed""#) {
            let mut objects: Vec<Verbatim> = serde_json::from_str(resource["instances"].get())?;
            for (object, instance) in objects.iter_mut().zip(instances.by_ref()) {
                let change = changes.iter().find(|change| change.address == instance.address);
                // A state keeps the arguments of `terraform_data` along with their types, which a plan doesn't have.
                let change = change.filter(|change| change.resource_type != "terraform_data");
                let Some((change, attributes)) = change.zip(object.get_mut("attributes")) else { continue };
                is_changed |= fill_object(attributes, change)?;
            }
            resource.insert("instances".into(), to_raw_value(&objects)?);
        }
        document.insert("resources".into(), to_raw_value(&resources)?);
        is_changed.then(|| self.followed_by(document)).transpose()
    }
}

fn fill_object(raw: &mut Box<RawValue>, change: &Change) -> Result<bool> {
    let (mut attributes, mut is_changed): (Verbatim, _) = (serde_json::from_str(raw.get())?, false);
    for (name, raw) in &mut attributes {
        let (mut value, planned) = (serde_json::from_str(raw.get())?, change.after.get(name));
        let differs = change.attributes.iter().any(|one| one.name == *name);
        if (differs || matches!(planned, PlanValue::Plain(Value::Bool(_)))) && fill(&mut value, planned) {
            (*raw, is_changed) = (to_raw_value(&value)?, true);
        }
    }
    *raw = to_raw_value(&attributes)?;
    Ok(is_changed)
}

fn fill(value: &mut Value, planned: &PlanValue) -> bool {
    if *value == "" || PlanValue::from(&*value).is_blank() {
        let is_whole = !planned.has(|part| matches!(part, PlanValue::Unknown | PlanValue::Sensitive(_)));
        let fills = is_whole && !planned.is_blank();
        if fills {
            *value = planned.shown();
        }
        return fills;
    }
    let filled = match (value, planned) {
        (Value::Array(items), PlanValue::List(planned)) if items.len() == planned.len() => {
            items.iter_mut().zip(planned).map(|(item, planned)| usize::from(fill(item, planned))).sum()
        }
        (Value::Object(entries), _) => {
            entries.iter_mut().map(|(key, one)| usize::from(fill(one, planned.get(key)))).sum()
        }
        _ => 0,
    };
    filled > 0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::Action;

    #[test]
    fn only_what_is_empty_and_in_the_way_is_filled_in() {
        let state = |attributes: &Value| {
            let resource =
                json!({"mode": "managed", "type": "vm", "name": "a", "instances": [{"attributes": attributes}]});
            State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap()
        };
        let imported =
            json!({"key": null, "nic": [{"port": "", "mac": "m"}], "image": "old", "note": null, "stop": null});
        let planned =
            json!({"key": "k", "nic": [{"port": "p", "mac": "n"}], "image": "new", "note": "n", "stop": true});
        let forcing = ["key", "nic", "image"].map(String::from).into();
        let change =
            Change { after: PlanValue::from(&planned), ..Change::plain("vm.a".into(), Action::Replace, forcing) };

        let filled = state(&imported).filled_in(&[&change]).unwrap().unwrap();
        let document: Value = serde_json::from_slice(filled.bytes()).unwrap();
        let expected =
            json!({"key": "k", "nic": [{"port": "p", "mac": "m"}], "image": "old", "note": null, "stop": true});
        assert_eq!((&document["resources"][0]["instances"][0]["attributes"], filled.serial()), (&expected, 2));
        assert_eq!(filled.filled_in(&[&change]).unwrap(), None);
    }
}
