//! Which nodes are wanted, and in which zone each belongs.

use std::collections::{BTreeMap, BTreeSet};

use super::Refusal;
use crate::config::Group;

pub fn node_name(prefix: &str, group: &str, index: u32) -> String {
    format!("{prefix}-{group}-{index}")
}

/// The group and the index in a node's name.
pub fn split_name<'a>(prefix: &str, name: &'a str) -> Option<(&'a str, u32)> {
    let (group, index) = name.strip_prefix(prefix)?.strip_prefix('-')?.rsplit_once('-')?;
    Some((group, index.parse().ok()?))
}

/// Gives each new zone the next number, and takes none away.
pub fn number_zones(numbers: &mut BTreeMap<String, u32>, zones: &[String]) {
    for zone in zones {
        let next = numbers.values().max().map_or(0, |highest| highest + 1);
        numbers.entry(zone.clone()).or_insert(next);
    }
}

/// The indexes of a group's nodes: the lowest of the `recorded` ones, and then the lowest free ones. None is `removed`.
pub fn members(replicas: u32, recorded: &BTreeSet<u32>, removed: &BTreeSet<u32>) -> BTreeSet<u32> {
    let free = (0..).filter(|index| !recorded.contains(index));
    recorded.iter().copied().chain(free).filter(|index| !removed.contains(index)).take(replicas as usize).collect()
}

/// The zone of each group's members, by name. A node keeps its `recorded` zone while its group allows that zone; any
/// other goes to the group's emptiest.
pub fn place(
    prefix: &str,
    zones: &[String],
    groups: &[(&Group, BTreeSet<u32>)],
    recorded: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Option<String>>, Refusal> {
    if let Some((node, zone)) = recorded.iter().find(|(_, zone)| !zones.contains(zone)) {
        return Err(Refusal::ZoneInUse { zone: zone.clone(), node: node.clone() });
    }
    let mut placed = BTreeMap::new();
    for (group, members) in groups {
        let names: Vec<_> = members.iter().map(|index| node_name(prefix, &group.name, *index)).collect();
        let kept = |name: &String| recorded.get(name).filter(|zone| group.zones.contains(zone));
        let population = |zone| names.iter().filter(|name| kept(name) == Some(zone)).count();
        let mut populations: Vec<_> = group.zones.iter().map(|zone| (zone, population(zone))).collect();
        for name in &names {
            let zone = kept(name).or_else(|| {
                let (zone, population) = populations.iter_mut().min_by_key(|(_, population)| *population)?;
                *population += 1;
                Some(*zone)
            });
            placed.insert(name.clone(), zone.cloned());
        }
    }
    Ok(placed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_members_are_the_recorded_ones() {
        for (replicas, recorded, removed, expected) in [
            (2, &[][..], &[][..], &[0, 1][..]),
            (2, &[0, 2], &[], &[0, 2]),
            (2, &[0, 2, 5], &[], &[0, 2]),
            (4, &[0, 2], &[], &[0, 1, 2, 3]),
            (2, &[0, 1, 2], &[1], &[0, 2]),
            (3, &[0, 1, 2], &[1], &[0, 2, 3]),
            (3, &[0, 2, 3], &[1], &[0, 2, 3]),
        ] {
            let set = |indexes: &[u32]| indexes.iter().copied().collect();
            assert_eq!(members(replicas, &set(recorded), &set(removed)), set(expected), "{recorded:?} {removed:?}");
        }
    }

    #[test]
    fn a_zone_keeps_its_number_and_cannot_leave_while_it_holds_a_node() {
        let mut numbers = BTreeMap::new();
        for zones in [&["a", "b"][..], &["c", "b"], &["d", "a"]] {
            number_zones(&mut numbers, &zones.iter().map(|zone| zone.to_string()).collect::<Vec<_>>());
        }
        assert_eq!(numbers.into_values().collect::<Vec<_>>(), [0, 1, 2, 3]);
        let refusal = place("p", &["a".into()], &[], &[("p-web-0".into(), "b".into())].into());
        assert_eq!(refusal, Err(Refusal::ZoneInUse { zone: "b".into(), node: "p-web-0".into() }));
    }
}
