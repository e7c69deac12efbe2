//! Whether a new plan stays within the one that was approved.

use anyhow::Result;

use crate::engine::{Action, Change, Changes};
use crate::error::fail;

/// Fails, naming them, if `planned` has changes that `approved` doesn't. Doing less is fine.
pub fn check_within(planned: &Changes, approved: &Changes) -> Result<()> {
    let beyond = planned.resources.iter().filter(|change| !approved.resources.iter().any(|one| covers(one, change)));
    let lines: String = beyond.map(describe).collect();
    if !lines.is_empty() {
        fail!(
            Refused,
            "its plan has gone beyond what was approved, so nothing was changed:{lines}\nRun the command again to see \
             the new plan."
        );
    }
    Ok(())
}

fn covers(approved: &Change, later: &Change) -> bool {
    let is_approved = |name: &String| approved.attributes.iter().any(|attribute| attribute.name == *name);
    (&later.address, later.action) == (&approved.address, approved.action)
        && match later.action {
            Action::Create | Action::Move | Action::Import => true,
            Action::Update => later.attributes.iter().all(|attribute| is_approved(&attribute.name)),
            Action::Replace | Action::Delete | Action::Forget | Action::Unknown => later.identity == approved.identity,
        }
}

fn describe(Change { action, address, attributes, .. }: &Change) -> String {
    let names: Vec<_> = attributes.iter().map(|attribute| attribute.name.as_str()).collect();
    let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    format!("\n  {action} {address}{names}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(address: &str, action: Action, attributes: &[&str], identity: &str) -> Changes {
        let change = Change::plain(address.into(), action, attributes.iter().map(|&name| name.into()).collect());
        Changes { resources: vec![Change { identity: identity.into(), ..change }], ..Changes::default() }
    }

    #[test]
    fn a_plan_may_shrink_but_not_grow() {
        let update = plan("a.x", Action::Update, &["size", "tags"], "1");
        let replace = plan("a.x", Action::Replace, &["image"], "1");
        for (planned, approved, is_within) in [
            (&update, &update, true),
            (&replace, &replace, true),
            (&Changes::default(), &update, true),
            (&plan("a.x", Action::Update, &["tags"], "1"), &update, true),
            (&plan("a.x", Action::Update, &["tags", "type"], "1"), &update, false),
            (&plan("a.y", Action::Update, &["tags"], "1"), &update, false),
            (&replace, &update, false),
            (&plan("a.x", Action::Replace, &["image"], "2"), &replace, false),
            (&plan("a.x", Action::Delete, &[], "1"), &replace, false),
        ] {
            assert_eq!(check_within(planned, approved).is_ok(), is_within, "{planned:?}");
        }
    }
}
