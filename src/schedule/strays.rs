//! Which of the cloud's objects are in no state, and which of those may be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::{Class, CloudObject, KubernetesObject, Listing, Proposal};
use crate::engine::{Action, Change, Instance, PlanValue, State};
use crate::store::StoredUnit;

/// An object that is in no state.
#[derive(Clone, Debug, PartialEq)]
pub struct Stray {
    pub object: CloudObject,
    /// Why it is only reported.
    pub kept: Option<Kept>,
}

/// Why a stray object is not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kept {
    /// Its unit's state is unreadable, or one was set aside.
    StateInDoubt,
    /// A state has had it.
    Forgotten,
    /// Deleting it would lose data.
    HoldsData,
    /// Something else is using it.
    InUse,
    /// Nothing says for which unit it was made.
    Untagged,
    /// Kubernetes has made it, maybe for another cluster of this name.
    Elsewhere,
}

/// What the store says of a cluster's objects.
pub struct Holdings<'a> {
    pub uuid: &'a str,
    pub units: &'a BTreeMap<String, Arc<StoredUnit>>,
    /// The ids that the history has.
    pub once_tracked: &'a BTreeSet<String>,
}

/// The ids that the units' states have now.
pub fn tracked_ids(units: &BTreeMap<String, Arc<StoredUnit>>) -> BTreeSet<String> {
    let instances = units.values().flat_map(|unit| unit.state.iter().flat_map(State::instances));
    instances.filter_map(|one| one.id.clone()).collect()
}

/// `destroying` is true if nothing of the cluster is to stay in service.
pub fn strays(listing: &Listing, holdings: &Holdings, destroying: bool) -> Vec<Stray> {
    let tracked = tracked_ids(holdings.units);
    let unit_of = |object: &CloudObject| holdings.units.get(object.unit.as_ref()?);
    // What an open journal may stand for is a live run's, or recovery's to take in.
    let is_being_made =
        |object: &CloudObject| unit_of(object).is_some_and(|unit| unit.journal.is_some() && !has_doubtful_state(unit));
    let own = listing.objects.iter().filter(|one| one.uuid.as_deref() == Some(holdings.uuid));
    let found: Vec<_> = own.filter(|one| !tracked.contains(&one.id) && !is_being_made(one)).collect();

    // After a store was restored, the state's object is the one that is gone; or the stray is a part of a whole node.
    let is_spare = |object: &CloudObject| {
        let (unit, stored) = (object.unit.as_deref().unwrap_or_default(), unit_of(object));
        let mut instances = stored.into_iter().flat_map(|unit| unit.state.iter().flat_map(State::instances));
        let exists = |one: &Instance| one.id.as_ref().is_some_and(|id| listing.ids.contains(id));
        instances.any(|one| object.is_at(unit, &one.address) && exists(one))
            && !found.iter().any(|other| other.unit == object.unit && other.in_use)
    };
    let why_kept = |object: &CloudObject| match object {
        _ if unit_of(object).is_some_and(|unit| has_doubtful_state(unit)) => Some(Kept::StateInDoubt),
        CloudObject { id, .. } if holdings.once_tracked.contains(id) => Some(Kept::Forgotten),
        CloudObject { holds_data: true, .. } => Some(Kept::HoldsData),
        CloudObject { unit: None, .. } | CloudObject { address: None, .. } => Some(Kept::Untagged),
        CloudObject { in_use: true, .. } => Some(Kept::InUse),
        CloudObject { serves: true, .. } if !destroying && !is_spare(object) => Some(Kept::InUse),
        _ => None,
    };
    found.iter().map(|&object| Stray { object: object.clone(), kept: why_kept(object) }).collect()
}

fn has_doubtful_state(unit: &StoredUnit) -> bool {
    unit.unreadable.is_some() || !unit.set_aside.is_empty()
}

/// Kubernetes' tag has only the cluster's name, so an object is this cluster's only by where it lies. `own` are the ids
/// in the cluster's states.
pub fn left_by_kubernetes(listing: &Listing, own: &BTreeSet<String>) -> Vec<Stray> {
    let all = listing.objects.iter().filter(|one| one.uuid.is_none() && !own.contains(&one.id));
    let all: Vec<_> = all.filter_map(|one| Some((one, one.kubernetes.as_ref()?))).collect();
    let lies_within = |subnets: &[String]| !subnets.is_empty() && subnets.iter().all(|subnet| own.contains(subnet));
    let is_used_by_a_balancer = |group: &String, within: bool| {
        all.iter().any(|(_, kind)| {
            matches!(kind, KubernetesObject::LoadBalancer { subnets, groups }
                if groups.contains(group) && lies_within(subnets) == within)
        })
    };
    let why_kept = |object: &CloudObject, kind: &KubernetesObject| match kind {
        KubernetesObject::Volume => Some(Kept::HoldsData),
        KubernetesObject::LoadBalancer { subnets, .. } => (!lies_within(subnets)).then_some(Kept::Elsewhere),
        KubernetesObject::SecurityGroup { .. } if is_used_by_a_balancer(&object.id, false) => Some(Kept::Elsewhere),
        KubernetesObject::SecurityGroup { network } => {
            (!own.contains(network) && !is_used_by_a_balancer(&object.id, true)).then_some(Kept::Elsewhere)
        }
    };
    all.iter().map(|&(object, kind)| Stray { object: object.clone(), kept: why_kept(object, kind) }).collect()
}

/// The deletion of those that are not kept, under the name `unit`; `None` if there are none.
pub fn deletion_of(unit: &str, strays: &[Stray]) -> Option<Proposal> {
    let change = |Stray { object, .. }: &Stray| Change {
        identity: Instance::identity_of(Some(&object.id)),
        before: PlanValue::from(&json!({"id": object.id, "unit": object.unit, "address": object.address})),
        after: PlanValue::NULL,
        ..Change::plain(format!("{}.{}", object.resource_type, object.id), Action::Delete, Vec::new())
    };
    let mut changes: Vec<_> =
        strays.iter().filter(|one| one.kept.is_none()).map(|one| (change(one), Class::Destructive)).collect();
    changes.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
    (!changes.is_empty()).then(|| Proposal { unit: unit.to_owned(), changes, ..Proposal::default() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Coded;
    use crate::store::Journal;

    fn object(id: &str) -> CloudObject {
        let [uuid, unit, address] = ["ours", "node", "vm.a/0"].map(|text| Some(text.to_owned()));
        CloudObject { id: id.to_owned(), uuid, unit, address, ..CloudObject::default() }
    }

    fn unit() -> StoredUnit {
        let instances = [json!({"index_key": 0, "attributes": {"id": "tracked"}})];
        let resource = json!({"mode": "managed", "type": "vm", "name": "a", "instances": instances});
        let state = State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap();
        StoredUnit { state: Some(state), ..StoredUnit::default() }
    }

    /// Of the first object: `None` if it is no stray.
    fn verdict(objects: &[CloudObject], listed: &str, unit: StoredUnit, destroying: bool) -> Option<Option<Kept>> {
        let listing = Listing { objects: objects.to_vec(), ids: [listed.to_owned()].into(), ..Listing::default() };
        let (units, once_tracked) = (&[("node".to_owned(), Arc::new(unit))].into(), &["old".to_owned()].into());
        let found = strays(&listing, &Holdings { uuid: "ours", units, once_tracked }, destroying);
        found.iter().find(|one| one.object == objects[0]).map(|one| one.kept)
    }

    #[test]
    fn only_a_free_object_that_no_state_ever_had_is_deleted_even_by_destroy() {
        let new = || object("new");
        let busy = StoredUnit { journal: Some(Journal::default()), ..unit() };
        let unreadable = StoredUnit { unreadable: Some(Coded::interrupted()), ..busy.clone() };
        let set_aside = StoredUnit { set_aside: [("aside".to_owned(), State::blank())].into(), ..unit() };
        for (object, unit, expected) in [
            (new(), unit(), Some(None)),
            (CloudObject { unit: Some("gone".into()), ..new() }, unit(), Some(None)),
            (object("tracked"), unit(), None),
            (CloudObject { uuid: Some("theirs".into()), ..new() }, unit(), None),
            (CloudObject { uuid: None, ..new() }, unit(), None),
            (new(), busy, None),
            (new(), unreadable, Some(Some(Kept::StateInDoubt))),
            (new(), set_aside, Some(Some(Kept::StateInDoubt))),
            (object("old"), unit(), Some(Some(Kept::Forgotten))),
            (CloudObject { holds_data: true, ..new() }, unit(), Some(Some(Kept::HoldsData))),
            (CloudObject { in_use: true, ..new() }, unit(), Some(Some(Kept::InUse))),
            (CloudObject { address: None, ..new() }, unit(), Some(Some(Kept::Untagged))),
        ] {
            for destroying in [false, true] {
                let objects = std::slice::from_ref(&object);
                assert_eq!(verdict(objects, "tracked", unit.clone(), destroying), expected, "{object:?}");
            }
        }
    }

    #[test]
    fn a_machine_is_deleted_only_as_the_lone_double_of_one_that_exists_or_with_the_cluster() {
        let whole_node = [CloudObject { serves: true, ..object("new") }, CloudObject { in_use: true, ..object("nic") }];
        for (objects, listed, destroying, expected) in [
            (&whole_node[..1], "tracked", false, None),
            (&whole_node[..1], "new", false, Some(Kept::InUse)),
            (&whole_node[..], "tracked", false, Some(Kept::InUse)),
            (&whole_node[..], "new", true, None),
        ] {
            assert_eq!(verdict(objects, listed, unit(), destroying), Some(expected), "{objects:?} {listed}");
        }
    }

    #[test]
    fn what_kubernetes_left_is_ours_only_by_where_it_lies() {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        let balancer =
            |subnets, groups| KubernetesObject::LoadBalancer { subnets: words(subnets), groups: words(groups) };
        let group = |network: &str| KubernetesObject::SecurityGroup { network: network.to_owned() };
        let (objects, expected): (_, Vec<_>) = [
            ("inside", balancer("subnet", "its shared"), None),
            ("astride", balancer("subnet other", "shared"), Some(Kept::Elsewhere)),
            ("nowhere", balancer("", ""), Some(Kept::Elsewhere)),
            ("its", group("borrowed"), None),
            ("in-our-vpc", group("vpc"), None),
            ("shared", group("borrowed"), Some(Kept::Elsewhere)),
            ("theirs", group("borrowed"), Some(Kept::Elsewhere)),
            ("volume", KubernetesObject::Volume, Some(Kept::HoldsData)),
        ]
        .into_iter()
        .map(|(id, kind, kept)| (CloudObject { id: id.into(), kubernetes: Some(kind), ..Default::default() }, kept))
        .unzip();
        let found =
            left_by_kubernetes(&Listing { objects, ..Listing::default() }, &["vpc", "subnet"].map(String::from).into());
        assert_eq!(found.iter().map(|one| one.kept).collect::<Vec<_>>(), expected);
    }
}
