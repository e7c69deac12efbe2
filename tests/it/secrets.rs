//! Secrets stay in private files, and show nowhere else.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::project::{Project, on_both_engines};

on_both_engines!(a_canary_shows_in_no_output_log_journal_or_argument);

const MASTER: &str = "demo-master-0";
/// The base's sensitive output begins with it too.
const CANARY: &str = "canary-";
const WORK: &str = "home/.local/state/hullctl";

fn a_canary_shows_in_no_output_log_journal_or_argument(engine: &str) {
    let mut project = Project::gated(engine, 1, 0, "state: {mirrors: [backup]}\n");
    project
        .env
        .extend([("HULLCTL_VERBOSE", "2"), ("TF_LOG", "trace")].map(|(name, value)| (name.into(), value.into())));
    let in_config = format!("{CANARY}in-the-cloud-config");
    project.edit("  replicas: 1 # masters", &format!("  replicas: 1\n  cloudConfig: \"token: {in_config}\""));

    let running = project.held_at(MASTER, "bootstrap --yes -o json");
    let password = project.outputs()["base"]["password"].as_str().unwrap().to_owned();
    let arguments = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
    let arguments = String::from_utf8_lossy(&arguments);
    assert!(arguments.contains(project.path(WORK).to_str().unwrap()), "the engine is among them");
    assert!(!arguments.contains(&password) && !arguments.contains(&in_config));
    let journal = project.read(".hullctl/demo/units/demo-master-0/journal.json");
    assert!(journal.contains("terraform_data.machine") && !journal.contains(CANARY));
    assert_private(&project);

    // The cloud's error quotes both.
    project.write("fail-demo-master-0", &format!("rejected {password} and token: {in_config}"));
    project.release(MASTER);
    running.wait().exits(1).says("rejected (sensitive)").never_says(CANARY);
    project.remove("fail-demo-master-0");
    for command in ["bootstrap --yes --log-format json", "output", "output -o json", "state history demo-master-0"] {
        project.run(command).exits(0).never_says(CANARY);
    }

    // So does the engine's own, in a plan.
    project.edit(&format!("{}/tests/fixtures/", env!("CARGO_MANIFEST_DIR")), "");
    let base = include_str!("../fixtures/templates/gated/base-infrastructure/main.tf");
    project.write("templates/gated/base-infrastructure/main.tf", base);
    let node =
        "variable \"secrets\" { sensitive = true }\nlocals { port = tonumber(nonsensitive(var.secrets.password)) }\n";
    project.write("templates/gated/node/main.tf", node);
    project.run("check -o json").exits(1).says("cannot convert \\\"(sensitive)").never_says(CANARY);
    project.run("destroy --yes --stored-templates").exits(0).never_says(CANARY);

    let left = project.tree("home");
    assert_eq!(left.keys().filter(|path| path.starts_with(project.path(WORK).join("logs"))).count(), 2);
    for (path, bytes) in left {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(&password) && !text.contains(&in_config), "{} has a secret", path.display());
    }
    assert_private(&project);
}

fn assert_private(project: &Project) {
    for folder in [".hullctl", "backup", WORK] {
        assert!(project.path(folder).is_dir());
        for entry in walkdir::WalkDir::new(project.path(folder)).into_iter().flatten() {
            // A running command's drafts come and go.
            let Ok(metadata) = std::fs::symlink_metadata(entry.path()) else { continue };
            if metadata.is_symlink() {
                continue;
            }
            let wanted = if metadata.is_dir() { 0o700 } else { 0o600 };
            assert_eq!(metadata.permissions().mode() & 0o777, wanted, "{}", entry.path().display());
        }
    }
}
