//! What a journal says about resources that may exist outside any state.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{Journal, JournalEntry};
use crate::engine::{Action, Change, Creation, Diagnostic, EngineEvent, Instance, Redactor, State};

/// Plugins whose resources exist only in a state or on the local disk, so that making one twice costs nothing.
/// Some of them use a secret as their id.
const NOT_IN_A_CLOUD: [&str; 4] = ["random_", "tls_", "time_", "local_"];

/// Whether a resource of this type can vanish with an account.
pub fn is_in_a_cloud(resource_type: &str) -> bool {
    is_journaled(resource_type) && !["terraform_data", "null_resource"].contains(&resource_type)
}

/// `terraform_data` and `null_resource` are, since their provisioners can make anything.
fn is_journaled(resource_type: &str) -> bool {
    !NOT_IN_A_CLOUD.iter().any(|prefix| resource_type.starts_with(prefix))
}

impl Journal {
    /// The journal with which an apply of `changes` to `state` begins.
    pub fn of(changes: &[Change], state: Option<&State>) -> Self {
        let may_create = |change: &&Change| change.action.creates() || change.action == Action::Unknown;
        let creations = changes.iter().filter(may_create).filter(|change| is_journaled(&change.resource_type));
        let entry = |change: &Change| {
            let replaces = at(state, &change.address).map(Instance::identity).collect();
            (
                change.address.clone(),
                JournalEntry { replaces, creates_first: change.creates_first, ..Default::default() },
            )
        };
        Self { id: uuid::Uuid::new_v4().to_string(), creating: creations.map(entry).collect(), pod: None }
    }

    pub fn stops_its_unit(&self) -> bool {
        self.pod.is_some() || self.creating.is_empty() || self.creating.values().any(|entry| !entry.clashed)
    }

    /// What the operator is told of a journal that is still open.
    pub(super) fn explain(&self, unit: &str, state: Option<&State>) -> String {
        if let Some(pod) = &self.pod {
            return format!(
                "the Pod {pod} may still be applying it. Run bootstrap, converge or destroy with `--executor \
                 kubernetes`, which waits for that Pod. If it is gone for good, run `hullctl unlock --forget-pods`."
            );
        }
        if self.creating.is_empty() {
            return "an apply was cut off. The next bootstrap, converge or destroy takes it up.".to_owned();
        }
        let line = |(address, entry): (&String, &JournalEntry)| {
            // The engine imports nothing to an address that is taken.
            let obstacle = match at(state, address).next() {
                None => String::new(),
                Some(_) if entry.creates_first => {
                    ": the state still has its predecessor, which may be in use. If the new one exists, delete it"
                        .to_owned()
                }
                Some(_) => format!(
                    ": the state still has its predecessor. If the new one exists, first run `hullctl exec {unit} -- \
                     state rm '{address}'`"
                ),
            };
            format!("\n  {address} (id {}){obstacle}", entry.id.as_deref().unwrap_or("unknown"))
        };
        format!(
            "an apply was cut off, and these may exist in the cloud but in no state:{}\nBootstrap, converge and \
             destroy take in those that the provider's inventory finds. If they still name one, look for it there. Take \
             in each that exists with `hullctl exec {unit} -- import ADDRESS ID`, or delete it. Once none of those left exists, \
             run the command again with --assume-absent.",
            self.creating.iter().filter(|(_, entry)| !entry.clashed).map(line).collect::<String>()
        )
    }

    /// Notes the id of a creation that has finished, unless it holds a secret. Says whether that was news.
    pub fn note(&mut self, event: &EngineEvent, redactor: &Redactor) -> bool {
        let Some((address, Creation::Finished { id: Some(id) })) = event.creation() else { return false };
        let entry = self.creating.get_mut(address).filter(|_| redactor.redact(id) == id);
        entry.is_some_and(|entry| entry.id.replace(id.to_owned()).is_none())
    }

    /// Drops what the engine's whole output shows was never created, or is in its last state though no id can show
    /// that. `exited` is true if it is known to have ended by itself.
    pub fn drop_uncreated(&mut self, events: &[EngineEvent], exited: bool) {
        let errors: Vec<_> = events.iter().filter_map(EngineEvent::error).collect();
        // Errors and the summary are printed after the last write of the state.
        let wrote_state = (exited || !errors.is_empty() || events.iter().any(EngineEvent::is_summary))
            && !events.iter().any(EngineEvent::is_forced_exit);
        let last: BTreeMap<_, _> = events.iter().filter_map(EngineEvent::creation).collect();
        self.creating.retain(|address, entry| {
            let in_doubt = || {
                let mut own = errors.iter().filter(|error| error.address.as_ref().is_none_or(|own| own == address));
                own.any(|error| error.leaves_doubt())
            };
            match last.get(address.as_str()) {
                None => false,
                Some(Creation::Finished { .. }) if entry.is_told_by_id() => true,
                Some(_) if !wrote_state || in_doubt() => true,
                Some(_) => {
                    let mut own = errors.iter().filter(|error| error.address.as_ref() == Some(address));
                    own.any(|error| entry.note_clash(error))
                }
            }
        });
    }

    /// For a state that comes from elsewhere: its objects are not those that this apply made, unless an id says so.
    pub(super) fn rebase(&mut self, state: &State) {
        for (address, entry) in &mut self.creating {
            entry.replaces.extend(at(Some(state), address).map(Instance::identity));
        }
    }

    /// Drops what `state` tracks. Ids decide and not addresses: after a kill in the middle of a replacement, the state
    /// still has the old object at that address.
    pub fn drop_tracked(&mut self, state: Option<&State>) {
        self.creating.retain(|address, entry| {
            let is_new = |instance: &Instance| {
                entry.id.is_some() && entry.id == instance.id || !entry.replaces.contains(&instance.identity())
            };
            !at(state, address).any(is_new)
        });
    }
}

impl JournalEntry {
    /// Says whether the error refuses a duplicate.
    fn note_clash(&mut self, error: &Diagnostic) -> bool {
        static CLASH: LazyLock<Regex> = LazyLock::new(|| {
            // Neutron names the rule that is in the way, and nothing else can find that.
            let signs = r"already exists\. Rule id is ([0-9a-f-]{36})|\.Duplicate\b|AlreadyExists|AlreadyAssociated|InvalidSubnet\.Conflict|InvalidNetworkInterface\.InUse|VolumeInUse";
            Regex::new(signs).expect("the pattern is valid")
        });
        let text = format!("{}\n{}", error.summary, error.detail);
        let Some(found) = CLASH.captures(&text) else { return false };
        (self.clashed, self.id) = (true, found.get(1).map(|id| id.as_str().to_owned()));
        true
    }

    /// Whether a state shows if it has the new object. Not every resource has an id to tell it from its predecessor.
    fn is_told_by_id(&self) -> bool {
        self.replaces.is_empty() || self.id.is_some() && !self.replaces.contains(&Instance::identity_of(None))
    }
}

fn at<'a>(state: Option<&'a State>, address: &'a str) -> impl Iterator<Item = &'a Instance> {
    state.into_iter().flat_map(State::instances).filter(move |instance| instance.address == address)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(id: &str) -> State {
        let resource = json!({"mode": "managed", "type": "a", "name": "x", "instances": [{"attributes": {"id": id}}]});
        State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap()
    }

    fn journal(addresses: &[&str], before: Option<&State>) -> Journal {
        let changes: Vec<_> = addresses.iter().map(|&one| Change::plain(one.into(), Action::Create, vec![])).collect();
        Journal::of(&changes, before)
    }

    fn hook(kind: &str, address: &str) -> EngineEvent {
        EngineEvent::parse(
            &json!({"type": kind, "hook": {"resource": {"addr": address}, "action": "create"}}).to_string(),
        )
    }

    fn error(summary: &str, address: &str) -> EngineEvent {
        EngineEvent::parse(
            &json!({"diagnostic": {"severity": "error", "summary": summary, "address": address}}).to_string(),
        )
    }

    #[test]
    fn the_old_object_at_an_address_does_not_settle_its_replacement() {
        let mut journal = journal(&["a.x"], Some(&state("old")));
        journal.drop_tracked(Some(&state("old")));
        assert_eq!(journal.creating.len(), 1);
        journal.drop_tracked(Some(&state("new")));
        assert!(journal.creating.is_empty());
    }

    #[test]
    fn a_request_whose_answer_was_lost_may_have_created_something() {
        let mut journal = journal(&["a.lost", "a.unsent", "a.gateway", "a.broken", "a.capacity"], None);
        let events = [
            hook("apply_errored", "a.lost"),
            hook("apply_errored", "a.unsent"),
            hook("apply_errored", "a.gateway"),
            hook("apply_errored", "a.broken"),
            hook("apply_errored", "a.capacity"),
            error("Error creating openstack_networking_network_v2: Internal Server Error", "a.broken"),
            error("Expected HTTP response code [202] when accessing [POST /servers], but got 504 instead", "a.gateway"),
            error("StatusCode: 500, api error InsufficientInstanceCapacity", "a.capacity"),
            error("read tcp 10.0.0.1:1->10.0.0.2:443: read: connection reset by peer", "a.lost"),
            error("dial tcp 10.0.0.2:443: i/o timeout", "a.unsent"),
        ];
        journal.drop_uncreated(&events, true);
        assert_eq!(journal.creating.into_keys().collect::<Vec<_>>(), ["a.broken", "a.gateway", "a.lost"]);
    }

    #[test]
    fn the_engines_last_write_settles_a_replacement_that_has_no_id() {
        let resource = json!({"mode": "managed", "type": "a", "name": "x", "instances": [{"attributes": {}}]});
        let state = State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap();
        for (exited, left) in [(true, 0), (false, 1)] {
            let mut journal = journal(&["a.x"], Some(&state));
            journal.drop_uncreated(&[hook("apply_complete", "a.x")], exited);
            journal.drop_tracked(Some(&state));
            assert_eq!(journal.creating.len(), left);
        }
    }

    #[test]
    fn a_refused_duplicate_is_kept_for_recovery_and_stops_nothing() {
        let (mut journal, rule) = (journal(&["a.group", "a.rule"], None), "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f");
        let events = [
            hook("apply_errored", "a.group"),
            hook("apply_errored", "a.rule"),
            error("api error InvalidGroup.Duplicate", "a.group"),
            error(
                &format!("SecurityGroupRuleExists: Security group rule already exists. Rule id is {rule}."),
                "a.rule",
            ),
        ];
        journal.drop_uncreated(&events, true);
        assert_eq!(journal.creating.values().map(|one| one.id.as_deref()).collect::<Vec<_>>(), [None, Some(rule)]);
        assert!(!journal.stops_its_unit());
    }

    #[test]
    fn an_action_that_we_do_not_know_may_create() {
        assert_eq!(Journal::of(&[Change::plain("a.x".into(), Action::Unknown, vec![])], None).creating.len(), 1);
    }

    #[test]
    fn neither_a_deposed_object_nor_a_restored_one_settles_a_creation() {
        let instances = ["tainted", "deposed"].map(|id| json!({"attributes": {"id": id}}));
        let resource = json!({"mode": "managed", "type": "a", "name": "x", "instances": instances});
        let both = State::parse(json!({"version": 4, "serial": 1, "resources": [resource]}).to_string()).unwrap();
        let mut journal = journal(&["a.x"], Some(&both));
        journal.drop_tracked(Some(&both));
        journal.rebase(&state("restored"));
        journal.drop_tracked(Some(&state("restored")));
        assert_eq!(journal.creating.len(), 1);
    }

    #[test]
    fn only_a_creation_that_never_began_or_plainly_failed_is_dropped() {
        let left = |events: &[EngineEvent]| {
            let mut journal = journal(&["a.never", "a.refused", "a.unanswered", "random_string.x"], None);
            journal.drop_uncreated(events, false);
            journal.creating.into_keys().collect::<Vec<_>>()
        };
        let mut events = vec![hook("apply_errored", "a.refused"), hook("apply_errored", "a.unanswered")];
        assert_eq!(left(&events), ["a.refused", "a.unanswered"], "killed before its last write");
        events.extend([error("quota", "a.refused"), error("Plugin did not respond", "a.unanswered")]);
        assert_eq!(left(&events), ["a.unanswered"]);
    }
}
