//! What the cloud's answers say about a creation that was cut off.

use std::collections::BTreeSet;

use super::{CloudObject, Listing};
use crate::engine::{Instance, is_among};
use crate::store::JournalEntry;

/// One address that a journal names.
#[derive(Clone, Copy)]
pub struct Doubt<'a> {
    pub uuid: &'a str,
    pub unit: &'a str,
    pub address: &'a str,
    pub entry: &'a JournalEntry,
    /// The ids that states have or have had. None of those is what this apply has made.
    pub accounted: &'a BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub enum Lookup<'a> {
    Found(&'a CloudObject),
    /// There is nothing to take in. What may exist all the same is a stray.
    Absent,
    Unknown,
}

impl Doubt<'_> {
    pub fn in_listing<'a>(&self, listing: &'a Listing) -> Lookup<'a> {
        let own = listing.objects.iter().filter(|one| {
            one.uuid.as_deref() == Some(self.uuid) && one.is_at(self.unit, self.address) && self.may_be(one)
        });
        // Taking the address from a predecessor that still exists would forget that.
        let has_predecessor =
            listing.ids.iter().any(|id| self.entry.replaces.contains(&Instance::identity_of(Some(id))));
        // Of twins, later resources were built on the one that the plugin knew.
        match own.max_by_key(|one| (one.in_use || one.serves, &one.id)) {
            Some(object) if !has_predecessor => Lookup::Found(object),
            _ if is_among(&listing.resources, self.address) => Lookup::Absent,
            _ => Lookup::Unknown,
        }
    }

    /// `answer` is `None` if the module can't look this address up.
    pub fn in_lookup<'a>(&self, answer: Option<&'a Option<CloudObject>>) -> Lookup<'a> {
        match answer {
            Some(Some(object)) if self.accounted.contains(&object.id) => Lookup::Absent,
            Some(Some(_)) if self.entry.creates_first => Lookup::Unknown,
            Some(Some(object)) => Lookup::Found(object),
            Some(None) => Lookup::Absent,
            None => Lookup::Unknown,
        }
    }

    fn may_be(&self, object: &CloudObject) -> bool {
        !self.accounted.contains(&object.id) && self.entry.id.as_ref().is_none_or(|id| *id == object.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_settles_only_what_it_covers_and_never_with_an_older_object() {
        let object = |id: &str| CloudObject {
            id: id.to_owned(),
            uuid: Some(if id == "theirs" { "other" } else { "ours" }.into()),
            unit: Some("base".into()),
            address: Some("net.a/0".into()),
            in_use: id == "a-used",
            ..CloudObject::default()
        };
        for (address, listed, known_id, expected) in [
            ("net.a[0]", "new", None, "new"),
            ("net.a[1]", "new", None, "absent"),
            ("net.b", "new", None, "unknown"),
            ("net.a[0]", "a-used twin", None, "a-used"),
            ("net.a[0]", "a-used twin", Some("twin"), "twin"),
            ("net.a[0]", "forgotten theirs", None, "absent"),
            ("net.a[0]", "predecessor twin", None, "absent"),
        ] {
            let listing = Listing {
                ids: listed.split(' ').map(String::from).collect(),
                objects: listed.split(' ').map(object).collect(),
                resources: vec!["net.a".into()],
                ..Listing::default()
            };
            let replaces = [Instance::identity_of(Some("predecessor"))].into();
            let entry = &JournalEntry { id: known_id.map(String::from), replaces, ..JournalEntry::default() };
            let accounted = &["forgotten", "predecessor"].map(String::from).into();
            let seen = match (Doubt { uuid: "ours", unit: "base", address, entry, accounted }).in_listing(&listing) {
                Lookup::Found(object) => &object.id,
                Lookup::Absent => "absent",
                Lookup::Unknown => "unknown",
            };
            assert_eq!(seen, expected, "{address} among {listed}");
        }
    }
}
