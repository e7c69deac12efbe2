//! The one rule for whether a new plan stays within what was approved. Doing less is fine.

use super::{Class, Proposal};
use crate::config::BASE;
use crate::engine::{Action, Change, PlanValue, Reason};
use crate::store::ApprovedUnit;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secrets {
    Compared,
    Ignored,
}

/// Whether all of `later` stays within what was approved for its unit.
pub fn covers(approved: &ApprovedUnit, later: &Proposal) -> bool {
    // With one definition, a cloud config changes only by hullctl's own earlier steps, as when it names a new master.
    let secrets = if approved.cloud_config == later.cloud_config { Secrets::Compared } else { Secrets::Ignored };
    let is_covered = |change: &Change| {
        // A node's outputs only report, while the base's go into every node.
        let only_reports = change.is_output() && later.unit != BASE;
        let finishes_it = change.reason == Some(Reason::Off) && later.resumes;
        only_reports || finishes_it || approved.changes.iter().any(|one| is_within(change, one, secrets))
    };
    let is_creation = approved.unplanned && later.class() <= Some(Class::Harmless);
    approved.definition == later.definition && (is_creation || later.planned_changes().all(is_covered))
}

/// Those of `later` that are not within any of `approved`.
pub fn changes_beyond<'a>(later: &'a [Change], approved: &[Change]) -> Vec<&'a Change> {
    later.iter().filter(|change| !approved.iter().any(|one| is_within(change, one, Secrets::Compared))).collect()
}

/// An apply that failed half-way leaves a part of its change to do, or a remnant to clear.
pub(super) fn is_within(later: &Change, approved: &Change, secrets: Secrets) -> bool {
    let is_same_object = later.identity == approved.identity;
    let all_fits = || fits(&later.after, &approved.after, secrets);
    let mut changed = later.attributes.iter().map(|attribute| &attribute.name);
    let attribute_fits = |name: &String| fits(later.after.get(name), approved.after.get(name), secrets);
    let was_shown = |name: &String| approved.attributes.iter().any(|attribute| attribute.name == *name);
    later.address == approved.address
        && match (approved.action, later.action) {
            _ if later.is_output() => all_fits(),
            (Action::Create | Action::Replace, Action::Create) => all_fits(),
            (Action::Create | Action::Replace, Action::Replace) if later.reason == Some(Reason::Tainted) => all_fits(),
            (Action::Create | Action::Replace, Action::Update) => changed.all(attribute_fits),
            (Action::Replace, Action::Delete) => later.reason == Some(Reason::Deposed) && is_same_object,
            (Action::Update, Action::Update) => {
                is_same_object && changed.all(|one| was_shown(one) && attribute_fits(one))
            }
            (Action::Move, Action::Move) | (Action::Import, Action::Import) => true,
            (shown, action) => shown == action && is_same_object && all_fits(),
        }
}

/// Whether `later` is `approved` with some of its unknown parts filled in.
fn fits(later: &PlanValue, approved: &PlanValue, secrets: Secrets) -> bool {
    match (later, approved) {
        (_, PlanValue::Unknown) => true,
        (PlanValue::Sensitive(_), PlanValue::Sensitive(_)) if secrets == Secrets::Ignored => true,
        (PlanValue::Map(_), PlanValue::Map(_)) => {
            later.keys_with(approved).into_iter().all(|key| fits(later.get(key), approved.get(key), secrets))
        }
        (PlanValue::List(items), PlanValue::List(shown)) if items.len() == shown.len() => {
            // A set's order can change once its elements are known.
            let is_reordered = || {
                approved.has(|part| *part == PlanValue::Unknown)
                    && items.iter().all(|item| shown.iter().any(|one| fits(item, one, secrets)))
                    && shown.iter().all(|one| items.iter().any(|item| fits(item, one, secrets)))
            };
            items.iter().zip(shown).all(|(item, one)| fits(item, one, secrets)) || is_reordered()
        }
        _ => later == approved || later.is_blank() && approved.is_blank(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ACTION ID NAME=VALUE...`, where `?` is unknown, `*` begins a secret, and commas make a list.
    fn change(text: &str) -> Change {
        fn value(text: &str) -> PlanValue {
            match text {
                _ if text.contains(',') => PlanValue::List(text.split(',').map(value).collect()),
                "?" => PlanValue::Unknown,
                _ if text.starts_with('*') => PlanValue::Sensitive(text.into()),
                _ => PlanValue::Plain(text.into()),
            }
        }
        let words: Vec<_> = text.split_whitespace().collect();
        let (action, reason) = match words[0] {
            "tainted" => (Action::Replace, Some(Reason::Tainted)),
            "deposed" => (Action::Delete, Some(Reason::Deposed)),
            action => (serde_json::from_value(action.into()).unwrap(), None),
        };
        let values = words[2..].iter().filter_map(|word| word.split_once('='));
        let after = PlanValue::Map(values.clone().map(|(name, text)| (name.to_owned(), value(text))).collect());
        let plain = Change::plain("vm.a".into(), action, values.map(|(name, _)| name.to_owned()).collect());
        Change { identity: words[1].into(), reason, after, ..plain }
    }

    #[test]
    fn a_plan_may_shrink_and_fill_in_what_was_unknown_but_do_nothing_else() {
        for (approved, later, expected) in [
            ("update 1 size=2 tags=a", "update 1 tags=a", true),
            ("update 1 size=2", "update 1 size=3", false),
            ("update 1 size=2", "update 1 size=?", false),
            ("update 1 size=2", "update 2 size=2", false),
            ("update 1 size=2", "update 1 size=2 tags=a", false),
            ("update 1 size=2", "replace 1 size=2", false),
            ("update 1 key=*a", "update 1 key=*b", false),
            ("update 1 rules=a,?", "update 1 rules=b,a", true),
            ("update 1 rules=a,?", "update 1 rules=b,c", false),
            ("update 1 rules=a,?", "update 1 rules=a,b,c", false),
            ("update 1 disks=a,b", "update 1 disks=b,a", false),
            ("replace 1 image=2", "replace 1 image=2", true),
            ("replace 1 image=2", "replace 1 image=3", false),
            ("replace 1 image=2", "replace 2 image=2", false),
            ("replace 1 machine=?", "replace 1 machine=9", true),
            ("replace 1 image=2", "create - image=2", true),
            ("replace 1 image=2", "create - image=3", false),
            ("replace 1 image=2", "create - image=2 open=yes", false),
            ("replace 1 image=2", "tainted 2 image=2", true),
            ("replace 1 image=2", "tainted 2 image=3", false),
            ("replace 1 image=2", "deposed 1", true),
            ("replace 1 image=2", "deposed 2", false),
            ("replace 1 image=2", "delete 1", false),
            ("replace 1 net=? size=2", "update 1 size=2", true),
            ("create - image=2", "replace 1 image=2", false),
            ("delete 1", "delete 1", true),
            ("delete 1", "delete 2", false),
        ] {
            let beyond = changes_beyond(&[change(later)], &[change(approved)]).len();
            assert_eq!(beyond == 0, expected, "{later} after {approved}");
        }
    }

    #[test]
    fn an_output_of_the_base_and_a_start_need_to_have_been_shown() {
        let output = |value: &str| Change {
            after: PlanValue::Plain(value.into()),
            ..Change::of_output("image", Action::Update)
        };
        let with =
            |unit: &str, value| Proposal { unit: unit.into(), outputs: vec![output(value)], ..Proposal::default() };
        assert!(covers(&with(BASE, "two").approved(), &with(BASE, "two")));
        assert!(!covers(&with(BASE, "two").approved(), &with(BASE, "three")));
        assert!(covers(&with("node", "two").approved(), &with("node", "three")));

        let changes = vec![(Change { reason: Some(Reason::Off), ..change("update 1 power=on") }, Class::Disruptive)];
        for resumes in [false, true] {
            let later = Proposal { changes: changes.clone(), resumes, ..Proposal::default() };
            assert_eq!(covers(&Proposal::default().approved(), &later), resumes);
        }
    }

    #[test]
    fn a_secret_may_follow_the_runs_own_steps_but_not_the_file() {
        let proposal = |key: &str, definition: &str, secrets: &str| Proposal {
            changes: vec![(change(&format!("replace 1 data={key}")), Class::Destructive)],
            definition: definition.into(),
            cloud_config: secrets.into(),
            ..Proposal::default()
        };
        let approved = proposal("*a", "file", "one").approved();
        assert!(covers(&approved, &proposal("*b", "file", "two")));
        assert!(!covers(&approved, &proposal("*b", "file", "one")));
        assert!(!covers(&approved, &proposal("*b", "edited", "two")));
    }
}
