//! `state.encryption`: turning it on, changing keys, and what happens without the right one.

mod keys;
mod kills;
mod shared;

use std::sync::Arc;

use hullctl::engine::State;
use hullctl::error::Code;
use hullctl::store::{FolderStore, LockedLedger, Store};
use serde_json::json;

use self::keys::{Key, RECORD, ledger, opened, stored};
use crate::ledger::locked;
use crate::old_states::store_of_format_1;
use crate::support::project::{Project, first_engine};

const MASTER: &str = "demo-master-0";
const STATE: &str = "demo/units/demo-master-0/state.tfstate";
const MINIMAL: &str = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nstate: {store: store, mirrors: [backup]}\n";

fn folder(project: &Project, name: &str) -> Arc<dyn Store> {
    Arc::new(FolderStore::new(project.path(name)))
}

/// The first release's store, and a file that asks for a mirror and for encryption.
fn asking_for(key: &Key) -> Project {
    let project = store_of_format_1();
    project.edit("{store: store}", &format!("{{store: store, mirrors: [backup], {}}}", key.entry()));
    project
}

fn encrypted_for(key: &Key) -> Project {
    let mut project = asking_for(key);
    project.hold_keys(&[key]);
    project.run("converge --yes").exits(0);
    project
}

/// Fails unless each command ends so, and leaves the store and its mirror as they were.
#[track_caller]
fn assert_changes_nothing(project: &Project, commands: &[&str], code: i32, says: &str) {
    let trees = || [project.tree("store"), project.tree("backup")];
    let before = trees();
    for command in commands {
        project.run(command).exits(code).says(says).never_says("AGE-SECRET-KEY-1");
        assert!(trees() == before, "{command} has changed something");
    }
}

#[tokio::test]
async fn a_store_of_format_1_is_encrypted_whole_once_the_key_in_hand_would_open_it() {
    let (key, other) = (Key::new(), Key::new());
    let mut project = asking_for(&key);
    let mut before = stored(&*folder(&project, "store")).await;
    assert_changes_nothing(&project, &["check", "check --diff"], 2, "hullctl.encryption");
    assert_changes_nothing(&project, &["converge --yes"], 1, "no key is given");
    assert_changes_nothing(&project, &["state migrate --to new"], 1, "would get the states in plain text");
    project.hold_keys(&[&other]);
    assert_changes_nothing(&project, &["converge --yes"], 1, &format!("is that of {}", other.public));
    project.hold_keys(&[&key]);
    project.converse("converge", &[("[y/N]", "n")]);
    assert!(stored(&*folder(&project, "store")).await == before && !project.path("backup/demo").exists());

    project.run("converge --yes").exits(0).says(&format!("is encrypted for {}", key.public)).never_says("warning");
    // A converge brings the records up to date.
    before.retain(|name, _| name != RECORD && !name.ends_with("unit.json"));
    for name in ["store", "backup"] {
        let files = opened(&*folder(&project, name), &key, &[&other]).await;
        before.iter().for_each(|(name, bytes)| assert!(files[name] == *bytes, "{name} has changed"));
    }
    assert_changes_nothing(&project, &["check", "check --state backup"], 0, "In sync: 2 units");
    assert_eq!(project.pulled("demo-master-0 --version 1")["outputs"]["image"]["value"], "one");
    project.remove("templates");
    project.run("destroy --yes").exits(0).says("Destroyed: 2 units");
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_an_error_of_its_own() {
    let (key, other) = (Key::new(), Key::new());
    let mut project = encrypted_for(&key);
    project.write("pulled.json", &project.pulled(MASTER).to_string());
    let commands = [
        "check",
        "bootstrap --yes",
        "converge --yes --allow-destructive",
        "destroy --yes",
        "status",
        "output",
        "state list --state backup",
        "state push demo-master-0 pulled.json --yes --force",
        "state migrate --to new",
        "exec demo-master-0 -- show",
    ];
    for held in [&[][..], &[&other]] {
        project.hold_keys(held);
        assert_changes_nothing(&project, &commands, 1, &format!("is encrypted for {}", key.public));
    }
    assert_eq!(project.run("check -o json").exits(1).json()["error"]["code"], "age_key");
    project.env.insert("HULLCTL_AGE_KEY".into(), format!("# mine\n{}X", key.secret));
    assert_changes_nothing(&project, &["state list"], 1, "line 2 of HULLCTL_AGE_KEY is not a secret key");
    project.hold_keys(&[]);
    project.write("key.txt", &format!("{}\r\n", key.secret));
    for (file, code, says) in [("gone", 1, "can't read"), (&key.secret, 1, "holds a key"), ("key.txt", 0, MASTER)] {
        project.env.insert("HULLCTL_AGE_KEY_FILE".into(), file.to_owned());
        assert_changes_nothing(&project, &["state list"], code, says);
    }

    // Damage is told apart from that, and the mirror keeps its good copy.
    let path = project.path("store").join(STATE);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes.pop();
    std::fs::write(&path, bytes).unwrap();
    assert_changes_nothing(&project, &["converge --yes"], 1, "either damaged or another store's");
    project.shell("hullctl --state backup state pull demo-master-0 | hullctl state push demo-master-0 - -y").exits(0);
    project.assert_in_sync();
    project.remove("store/demo/cluster.json");
    assert_changes_nothing(&project, &["bootstrap --yes"], 1, "is missing, and holds the keys");

    // A store that is brought back from before the encryption doesn't undo it in the mirror.
    project.remove("store");
    project.copy("tests/fixtures/store-format-1/store", "store");
    assert_changes_nothing(&project, &["destroy --yes"], 1, "a key that this store doesn't have");
}

#[tokio::test]
async fn changing_or_dropping_recipients_is_destructive_and_its_approval_outlasts_a_kill() {
    let (old, new, other) = (Key::new(), Key::post_quantum(), Key::new());
    let mut project = encrypted_for(&old);
    let stores = ["store", "backup"].map(|name| folder(&project, name));
    let ids = |project: &Project| {
        let report = project.run("check -o json").exits(2).json();
        ["approvalId", "planId"].map(|id| report[id].as_str().unwrap().to_owned())
    };
    project.edit(&old.public, &other.public);
    let for_another = ids(&project);
    project.edit(&other.public, &new.public);
    assert_changes_nothing(&project, &["converge --yes --allow-destructive"], 1, "nothing was changed");
    project.hold_keys(&[&old, &new]);
    assert_changes_nothing(&project, &["converge --yes"], 2, "hullctl.encryption");
    for id in for_another {
        assert_changes_nothing(&project, &[&format!("converge --yes --approve {id}")], 1, &id);
    }

    let own = ids(&project);
    assert!(!kills::change(&stores, &[&old, &new], &new.recipients(), 3).await);
    project.hold_keys(&[&new]);
    assert_eq!(ids(&project), own);
    project.run(&format!("converge --yes --approve {}", own[0])).exits(0);
    for store in &stores {
        opened(&**store, &new, &[&old]).await;
    }
    project.assert_in_sync();

    project.edit(&format!(", {}", new.entry()), "");
    assert_changes_nothing(&project, &["converge --yes"], 2, "hullctl.encryption");
    project.run(&format!("converge --approve {}", ids(&project)[1])).exits(0).says("is no longer encrypted");
    project.hold_keys(&[]);
    assert_changes_nothing(&project, &["check", "check --state backup"], 0, "In sync");
    assert!(project.read("store/demo/cluster.json").contains("\"format\": 1"));
}

#[tokio::test]
async fn no_secret_is_written_in_plain_text_and_no_program_gets_the_key() {
    let key = Key::new();
    let section = format!("state: {{store: store, mirrors: [backup], {}}}\n", key.entry());
    let mut project = Project::gated(first_engine(), 1, 0, &format!("hooks: {{before: 'env >>seen'}}\n{section}"));
    let engine = crate::support::project::on_path(first_engine()).unwrap();
    project.write_script("bin/engine", &format!("env >>{{dir}}/seen\nexec {} \"$@\"", engine.display()));
    project.write("key.txt", &key.secret);
    project.hold_keys(&[&key]);
    let more = [("HULLCTL_AGE_KEY_FILE", "key.txt"), ("HULLCTL_ENGINE", "bin/engine"), ("HULLCTL_VERBOSE", "2")];
    project.env.extend(more.map(|(name, value)| (name.into(), value.into())));
    project.edit("  replicas: 1 # masters", "  replicas: 1\n  cloudConfig: \"canary {{ joinToken }}\"");
    let search = async |names: &[&str]| {
        for name in names {
            let files = opened(&*folder(&project, name), &key, &[]).await;
            assert!(files.values().any(|plain| String::from_utf8_lossy(plain).contains("canary")));
        }
    };

    let early = json!({"version": 4, "lineage": "canary", "serial": 1, "resources": []});
    project.write("early.json", &early.to_string());
    project.run("state push base-infrastructure early.json --yes").exits(0);
    search(&["store", "backup"]).await;
    project.run("bootstrap --yes").exits(0).never_says(&key.secret);
    search(&["store", "backup"]).await;

    // From here on, no file says anything of encryption.
    project.edit(&format!(", {}", key.entry()), "");
    project.write("minimal.yaml", MINIMAL);
    project.write("pulled.json", &project.pulled(MASTER).to_string());
    for command in [
        "exec demo-master-0 -- state rm terraform_data.disk",
        "-f minimal.yaml state push demo-master-0 pulled.json --yes",
        "-f minimal.yaml state restore demo-master-0 1 --yes",
    ] {
        project.run(command).exits(0);
        search(&["store", "backup"]).await;
    }
    project.run("-f minimal.yaml state migrate --to new").exits(0);
    project.run("-f minimal.yaml --state new destroy --yes").exits(0);
    search(&["store", "backup", "new"]).await;
    project.run("--state new bootstrap --yes").exits(2).says("hullctl.encryption");

    let seen = project.read("seen");
    assert!(seen.contains("TF_IN_AUTOMATION") && seen.contains("HULLCTL_NODE") && !seen.contains("HULLCTL_AGE_KEY"));
    assert!(project.tree("home").values().all(|bytes| !String::from_utf8_lossy(bytes).contains(&key.secret)));
}

#[tokio::test]
async fn runs_without_the_lock_follow_a_change_of_keys() {
    let (project, old, new) = (store_of_format_1(), Key::new(), Key::new());
    let (stores, keys) = (["store", "backup"].map(|name| folder(&project, name)), [&old, &new]);
    let caught_up = async |ledger: LockedLedger| ledger.catch_up_mirrors().await.map(|()| ledger);
    let outlived = locked(&ledger(&stores[0], &stores[1..], &keys), caught_up).await.unwrap();
    assert!(kills::change(&stores, &keys, &old.recipients(), usize::MAX).await);
    let reader = ledger(&stores[0], &[], &keys);
    reader.load().await.unwrap();
    assert!(kills::change(&stores, &keys, &new.recipients(), usize::MAX).await);
    reader.version(MASTER, "1").await.unwrap();

    let state = State::parse(json!({"version": 4, "lineage": "canary", "serial": 1, "resources": []}).to_string());
    let state = state.unwrap();
    assert_eq!(Code::of(&outlived.save_state("late", &state).await.unwrap_err()), Code::LockLost);
    outlived.offer_to_mirrors("late", &state);
    let version = outlived.set_aside("late", "apply", &state).await.unwrap();
    outlived.flush_mirrors(std::time::Duration::ZERO).await.unwrap();
    for store in &stores {
        assert_eq!(opened(&**store, &new, &[&old]).await[&format!("demo/units/late/{version}.tfstate")], state.bytes());
    }
}

#[tokio::test]
async fn a_mirror_that_has_missed_a_change_of_keys_gives_its_newer_state_and_is_rewritten() {
    let (project, old, new) = (store_of_format_1(), Key::new(), Key::new());
    let (stores, keys) = (["store", "backup"].map(|name| folder(&project, name)), [&old, &new]);
    assert!(kills::change(&stores, &keys, &old.recipients(), usize::MAX).await);
    // The store loses a unit that only the mirror has from then on.
    project.remove("store/demo/units/demo-master-0");
    let without_it = [stores[0].clone(), folder(&project, "other")];
    assert!(kills::change(&without_it, &keys, &new.recipients(), usize::MAX).await);

    assert!(kills::change(&stores, &[&new], &new.recipients(), usize::MAX).await);
    let files = opened(&*stores[0], &new, &[&old]).await;
    assert!(files.contains_key(STATE) && files == opened(&*stores[1], &new, &[&old]).await);
}

#[test]
fn recipients_are_checked_and_a_secret_key_among_them_is_not_shown() {
    let (key, post_quantum) = (Key::new(), Key::post_quantum());
    for (recipients, complaint) in [
        (format!("{}, {}", key.public, key.secret), "state.encryption.recipients[1]: this is a secret key"),
        (format!("{}x", key.public), "state.encryption.recipients[0]: this is not a public key"),
        (format!("{}, {}", key.public, post_quantum.public), "List keys of one kind"),
        (String::new(), "state.encryption.recipients: "),
    ] {
        let section = format!("state: {{encryption: {{recipients: [{recipients}]}}}}\n");
        let run = Project::local(first_engine(), 1, 0, &section).run("validate").exits(1);
        run.says("cluster.yaml:13").says(complaint).never_says(&key.secret);
    }
    let section = format!("state: {{encryption: {{recipients: {}}}}}\n", key.secret);
    Project::local(first_engine(), 1, 0, &section).run("validate").exits(1).never_says(&key.secret[..30]);
}
