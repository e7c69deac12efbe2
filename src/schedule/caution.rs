//! What the operator should know before approving, though nothing is refused for it.

use super::{Health, Node, Work};
use crate::config::MASTERS;

/// `has_hooks`: something drains or awaits a node in this run.
pub fn cautions(nodes: &[Node], has_changes: bool, has_hooks: bool) -> Vec<String> {
    let mut cautions = Vec::new();
    let masters: Vec<_> = nodes.iter().filter(|node| node.group == MASTERS).collect();
    let wanted = masters.iter().filter(|master| master.wanted && !master.surge).count();
    if wanted % 2 == 0 && has_changes {
        cautions.push(format!(
            "{wanted} is an even number of masters: they survive no more failures than {} would. Use an odd number.",
            wanted - 1
        ));
    }
    let loses_service = |node: &Node| {
        node.exists && node.health != Health::Down && matches!(node.steps.front(), Some(Work::Disrupt | Work::Remove))
    };
    if let [lone] = masters[..]
        && loses_service(lone)
        && !lone.keeps_running
    {
        cautions.push(format!("{} is the only master: changing it means downtime for the Kubernetes API.", lone.name));
    }
    if !has_hooks && nodes.iter().any(loses_service) {
        cautions.push(
            "Nothing drains a node before it is taken out of service, or waits until it is ready again. The `kubernetes` \
             section does both, and `hooks` can."
                .to_owned(),
        );
    }
    cautions
}
