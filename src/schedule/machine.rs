//! What a plan does to a node's machine, as against the resources that outlive it.

use crate::engine::{Action, Changes, State, is_among};
use crate::store::{NodeAction, is_in_a_cloud};

/// The resources that a provider names as the machine. If it names none, any may be.
#[derive(Clone, Debug, Default)]
pub struct Machine(pub Vec<String>);

impl Machine {
    pub fn includes(&self, address: &str) -> bool {
        self.0.is_empty() || is_among(&self.0, address)
    }

    /// The machine's addresses in a state; `None` if they can't be told from what is meant to outlive it.
    pub fn addresses(&self, state: Option<&State>) -> Option<Vec<String>> {
        let all = state.into_iter().flat_map(State::instances).map(|one| one.address.clone());
        let own: Vec<_> = all.filter(|address| self.includes(address)).collect();
        (!self.0.is_empty() || own.len() <= 1).then_some(own)
    }

    /// Whether the cloud no longer has it. If it is not named, all of the unit must have vanished.
    pub fn has_vanished(&self, state: Option<&State>, changes: &Changes) -> bool {
        let mut all = state.into_iter().flat_map(State::instances);
        changes.vanished.iter().any(|address| self.includes(address))
            && (!self.0.is_empty() || all.all(|one| changes.vanished.contains(&one.address)))
    }

    /// Whether `later` has a part of it that `earlier` hasn't.
    pub fn is_new(&self, earlier: Option<&State>, later: Option<&State>) -> bool {
        let mut own = later.into_iter().flat_map(State::instances).filter(|one| self.includes(&one.address));
        own.any(|one| !earlier.is_some_and(|earlier| earlier.tracks(one)))
    }

    /// Whether a state has no sound part of it.
    pub fn is_missing(&self, state: Option<&State>) -> bool {
        !state.into_iter().flat_map(State::instances).any(|one| !one.tainted && self.includes(&one.address))
    }

    /// What hooks are told of disruptive `changes` to an existing node. `pending` is an earlier change that is unfinished.
    /// It is a creation, for which nothing is drained, only if no running machine is touched.
    pub fn action(&self, changes: &Changes, pending: Option<NodeAction>) -> NodeAction {
        let does = |action| changes.resources.iter().any(|one| one.action == action && self.includes(&one.address));
        let is_made = does(Action::Create) && (!self.0.is_empty() || !changes.vanished.is_empty());
        let only_adds = changes.resources.iter().all(|one| one.action == Action::Create);
        match pending {
            _ if does(Action::Replace) => NodeAction::Replace,
            _ if does(Action::Update) || does(Action::Delete) => NodeAction::Update,
            Some(unfinished @ (NodeAction::Replace | NodeAction::Create)) if is_made || only_adds => unfinished,
            _ if is_made => NodeAction::Create,
            _ => NodeAction::Update,
        }
    }
}

/// Whether a state has cloud resources, and the cloud has none of them.
pub fn has_all_vanished(state: Option<&State>, changes: &Changes) -> bool {
    let mut in_cloud =
        state.into_iter().flat_map(State::instances).filter(|one| is_in_a_cloud(&one.resource_type)).peekable();
    in_cloud.peek().is_some() && in_cloud.all(|one| changes.vanished.contains(&one.address))
}

#[cfg(test)]
mod tests {
    use Action::{Create, Replace, Update};

    use super::*;
    use crate::engine::Change;

    #[test]
    fn only_a_machine_that_is_not_running_is_created() {
        let (named, unnamed) = (Machine(vec!["vm.a".into()]), Machine::default());
        let (create, replace) = (Some(NodeAction::Create), Some(NodeAction::Replace));
        for (machine, plan, vanished, pending, expected) in [
            (&named, &[("vm.a[0]", Replace), ("link.a", Replace)][..], "", None, NodeAction::Replace),
            (&named, &[("disk.a", Replace)], "", None, NodeAction::Update),
            (&named, &[("vm.a", Create), ("link.a", Replace)], "vm.a", None, NodeAction::Create),
            (&named, &[("disk.a", Create)], "disk.a", None, NodeAction::Update),
            (&named, &[("vm.a", Create)], "", replace, NodeAction::Replace),
            (&named, &[("link.a", Create)], "", replace, NodeAction::Replace),
            (&named, &[("vm.a", Update)], "", create, NodeAction::Update),
            (&named, &[("disk.a", Update)], "", create, NodeAction::Update),
            (&unnamed, &[("vm.a", Create)], "vm.a", None, NodeAction::Create),
            (&unnamed, &[("disk.a", Create)], "", None, NodeAction::Update),
            (&unnamed, &[("file.a", Create), ("vm.a", Update)], "file.a", None, NodeAction::Update),
        ] {
            let changes = Changes {
                resources: plan
                    .iter()
                    .map(|&(address, action)| Change::plain(address.into(), action, vec![]))
                    .collect(),
                vanished: vanished.split_whitespace().map(String::from).collect(),
                ..Changes::default()
            };
            assert_eq!(machine.action(&changes, pending), expected, "{plan:?}");
        }
    }
}
