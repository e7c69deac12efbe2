//! Which nodes are wanted, and in which zone each belongs.

use std::collections::BTreeMap;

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

/// The zone of every wanted node, by name. A node keeps its `recorded` zone while its group allows that zone; any
/// other goes to the group's emptiest.
pub fn place(
    prefix: &str,
    zones: &[String],
    groups: &[Group],
    recorded: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Option<String>>, Refusal> {
    if let Some((node, zone)) = recorded.iter().find(|(_, zone)| !zones.contains(zone)) {
        return Err(Refusal::ZoneInUse { zone: zone.clone(), node: node.clone() });
    }
    let mut placed = BTreeMap::new();
    for group in groups {
        let names: Vec<_> = (0..group.replicas).map(|index| node_name(prefix, &group.name, index)).collect();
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
