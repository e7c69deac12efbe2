//! The rules for etcd's quorum and for versions, over every small case.

use hullctl::schedule::{
    KubernetesVersion, MasterFacts, MasterStep, Member, check_upgrade, master_step, may_pause, may_remove,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The master `N` has the member `N`. Each is healthy or not, and votes or not; the first always votes.
fn members() -> impl Strategy<Value = Vec<Member>> {
    prop::collection::vec((prop::bool::weighted(0.7), prop::bool::weighted(0.2)), 1..6).prop_map(|each| {
        let member = |(index, (is_up, learns)): (usize, (bool, bool))| {
            let (id, is_learner) = (index.to_string(), learns && index > 0);
            Member { name: id.clone(), master: Some(id.clone()), id, is_learner, is_healthy: is_up && !is_learner }
        };
        each.into_iter().enumerate().map(member).collect()
    })
}

fn has_quorum(members: &[Member]) -> bool {
    let voters: Vec<_> = members.iter().filter(|member| !member.is_learner).collect();
    voters.iter().filter(|member| member.is_healthy).count() > voters.len() / 2
}

fn version() -> impl Strategy<Value = KubernetesVersion> {
    (31..36u32, 0..3u32).prop_map(|(minor, patch)| KubernetesVersion { minor, patch })
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_member_stops_or_leaves_exactly_when_the_quorum_survives(members in members(), index in 0..5usize) {
        let (index, mut stopped, mut left) = (index % members.len(), members.clone(), members.clone());
        stopped[index].is_healthy = false;
        left.remove(index);
        prop_assert_eq!(may_pause(&members, &index.to_string()), has_quorum(&stopped));
        prop_assert_eq!(may_remove(&members, &index.to_string()), has_quorum(&members) && has_quorum(&left));
    }

    #[test]
    fn a_master_never_starts_a_second_cluster_nor_costs_the_quorum(
        members in members(), index in 0..7usize, has_joined: bool, has_etcd_data: bool, is_alone: bool,
    ) {
        let (master, facts) = (index.to_string(), MasterFacts { has_joined, has_etcd_data, is_alone });
        let known = has_quorum(&members).then_some(&members[..]);
        let other_voters = members.iter().filter(|member| !member.is_learner && member.id != master).count();
        match master_step(&master, facts, known) {
            MasterStep::Resume => prop_assert!(has_etcd_data && known.map_or(is_alone, |_| other_voters == 0)),
            MasterStep::Join { stale } => {
                let left: Vec<_> = members.iter().filter(|member| !stale.contains(&member.id)).cloned().collect();
                prop_assert!(has_quorum(&left) && left.iter().all(|member| !member.is_learner && member.id != master));
                prop_assert_eq!(left.len(), other_voters);
            }
            MasterStep::Stay | MasterStep::AwaitQuorum => prop_assert!(has_joined && has_etcd_data),
            MasterStep::NoQuorum => prop_assert!(known.is_none() || !may_remove(&members, &master)),
        }
    }

    /// Each wish is an edit of the file, whose upgrade ends or is killed half-way.
    #[test]
    fn the_masters_never_go_back_nor_lie_two_minor_versions_apart(
        start in version(), wishes in prop::collection::vec((version(), any::<bool>()), 1..8),
    ) {
        let (mut current, mut begun, mut newest) = (start, None, start);
        for (wanted, ends) in wishes {
            let is_safe = wanted >= newest && wanted.minor - current.minor <= 1;
            prop_assert_eq!(check_upgrade(current, begun, wanted).is_ok(), is_safe);
            if is_safe {
                newest = wanted;
                (current, begun) = if ends { (wanted, None) } else { (current, Some(wanted)) };
            }
        }
    }
}
