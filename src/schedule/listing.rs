//! What a provider's `inventory` module answers. `docs/providers/own.md` describes each field.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::engine::State;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Listing {
    /// Of all that it has seen of this cluster.
    pub ids: BTreeSet<String>,
    /// Those whose ids it was not handed.
    pub objects: Vec<CloudObject>,
    /// The resources of which it sees every object, from its creation on.
    pub resources: Vec<String>,
    /// The resources that leave nothing behind when they are created twice.
    pub repeatable: Vec<String>,
    pub account: Option<Account>,
    /// A text in the error of a lookup that finds nothing.
    pub not_found: Vec<String>,
    /// How long a listing may take to show a change.
    pub lag_seconds: u64,
}

/// Whose the credentials are, as a state's objects tell it in one of their attributes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub attribute: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CloudObject {
    #[serde(rename = "type")]
    pub resource_type: String,
    /// As a state has it, and as `import` takes it.
    pub id: String,
    /// That of its cluster.
    pub uuid: Option<String>,
    pub unit: Option<String>,
    /// As [`address_tag`] gives it.
    pub address: Option<String>,
    pub in_use: bool,
    pub holds_data: bool,
    /// It does its work with nothing attached to it, as a machine or a firewall rule does.
    pub serves: bool,
    /// No update finishes a creation that was cut off.
    pub remake: bool,
    /// It may not exist: a lookup must tell.
    pub unconfirmed: bool,
    /// Set if it is Kubernetes that has made it.
    pub kubernetes: Option<KubernetesObject>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum KubernetesObject {
    LoadBalancer { subnets: Vec<String>, groups: Vec<String> },
    SecurityGroup { network: String },
    Volume,
}

impl Listing {
    /// Whether the credentials are for the account that `state` was made in; `None` if nothing tells.
    pub fn is_account_of(&self, state: Option<&State>) -> Option<bool> {
        let account = self.account.as_ref()?;
        let owners = state?.values_of(&account.attribute);
        (!owners.is_empty()).then(|| owners.values().any(|owner| *owner == account.value))
    }

    /// The uuids that it has seen, other than these.
    pub fn other_clusters(&self, own: &[&str]) -> BTreeSet<&str> {
        self.objects.iter().filter_map(|one| one.uuid.as_deref()).filter(|uuid| !own.contains(uuid)).collect()
    }
}

impl CloudObject {
    pub fn is_at(&self, unit: &str, address: &str) -> bool {
        self.unit.as_deref() == Some(unit) && self.address == Some(address_tag(address))
    }
}

/// An address with `/KEY` in place of `[KEY]`, since many tags can hold neither brackets nor quotes.
pub fn address_tag(address: &str) -> String {
    address.replace('[', "/").replace(['"', ']'], "")
}

/// The address that [`address_tag`] has made this of.
pub fn tagged_address(tag: &str) -> String {
    match tag.split_once('/') {
        None => tag.to_owned(),
        Some((resource, key)) if key.parse::<u64>().is_ok() => format!("{resource}[{key}]"),
        Some((resource, key)) => format!("{resource}[\"{key}\"]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_being_a_tag() {
        for (address, tag) in [("a.b", "a.b"), ("a.b[0]", "a.b/0"), ("a.b[\"10.0.0.0/8\"]", "a.b/10.0.0.0/8")] {
            assert_eq!((address_tag(address).as_str(), tagged_address(tag).as_str()), (tag, address));
        }
    }
}
