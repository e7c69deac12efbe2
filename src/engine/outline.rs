//! The changes of a plan that only creates or only deletes. Its events say all that matters, which saves a `show`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Action, Change, Changes, EngineEvent, Job};
use crate::files::digest;

/// One change, without its values.
#[derive(Deserialize)]
struct Announced {
    resource: Resource,
    action: String,
    previous_resource: Option<IgnoredAny>,
    importing: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Resource {
    addr: String,
    resource_type: String,
}

impl Changes {
    /// `None` unless the plan makes a new unit or deletes all of one, and its events account for every change.
    pub(super) fn outlined_by(events: &[EngineEvent], job: &Job) -> Option<Self> {
        if !job.reading.outline_is_enough {
            return None;
        }
        let of_kind = |kind| events.iter().filter(move |event| event.kind == kind);
        let announced = of_kind("planned_change").filter(|event| event.change["action"] != "read");
        let mut resources = announced.map(|event| outline(&event.change, job)).collect::<Option<Vec<_>>>()?;
        resources.sort_by_cached_key(|change| place(&change.address));

        let outputs = of_kind("outputs").filter_map(|event| event.outputs.as_object()).flatten();
        let action = if job.destroy { Action::Delete } else { Action::Create };
        let changed = outputs.filter(|(_, output)| output["action"] != "noop");
        let outputs = changed.map(|(name, _)| Change::of_output(name, action)).collect();

        let totals = &events.iter().rfind(|event| event.is_summary())?.changes;
        let total: Option<u64> = ["add", "change", "remove"].iter().map(|key| totals[key].as_u64()).sum();
        let is_whole = total == Some(resources.len() as u64) && !events.iter().any(EngineEvent::is_torn);
        (is_whole && !resources.is_empty()).then(|| Self { resources, outputs, ..Self::default() })
    }
}

/// As `show` lists them: the root module first, and counted resources by their number.
fn place(address: &str) -> impl Ord + use<> {
    let (resource, key) = address.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')).unwrap_or((address, ""));
    (address.starts_with("module."), resource.to_owned(), key.parse::<u64>().ok(), key.to_owned())
}

fn outline(change: &Value, job: &Job) -> Option<Change> {
    let Ok(Announced { resource, action, previous_resource: None, importing: None }) = Announced::deserialize(change)
    else {
        return None;
    };
    let plain = |action| Change {
        resource_type: resource.resource_type.clone(),
        ..Change::plain(resource.addr.clone(), action, Vec::new())
    };
    match (action.as_str(), &job.state) {
        ("create", None) => Some(plain(Action::Create)),
        ("delete", Some(state)) if job.destroy => {
            // An approval names the very object, which takes an id and no deposed object at the same address.
            let there: Vec<_> = state.instances().iter().filter(|one| one.address == resource.addr).collect();
            let [object] = there[..] else { return None };
            let values = digest(Value::Null.to_string());
            object.id.is_some().then(|| Change { identity: object.identity(), values, ..plain(Action::Delete) })
        }
        _ => None,
    }
}
