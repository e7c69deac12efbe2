//! A module means under hullctl what it means under the engine alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::project::{Project, on_both_engines};

on_both_engines!(
    #[ignore = "needs the plugin mirror"]
    awkward_modules_plan_and_leave_the_same_either_way,
);

const FILE: &str = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: awkward\ntemplates: templates\n\
                    masterNodeGroup: {replicas: 1}\n";
const NODE: &str = "demo-master-0";
/// hullctl's templates, and the checkout in which the engine runs alone.
const COPIES: [&str; 2] = ["templates/awkward", "alone"];

struct Twins<'a> {
    project: Project,
    engine: &'a str,
}

impl<'a> Twins<'a> {
    fn new(engine: &'a str) -> Self {
        let mut project = Project::new(engine, FILE);
        project.env.insert("TF_VAR_from_environment".into(), "environment".into());
        project.write("node.tfvars.json", &json!({"node": {"name": NODE}}).to_string());
        std::fs::create_dir(project.path("templates")).unwrap();
        COPIES.iter().for_each(|copy| project.copy("tests/fixtures/awkward", copy));
        project.shell("tar -czf packed.tar.gz -C alone/modules/child main.tf").exits(0);
        let twins = Self { project, engine };
        // This puts the project's folder in.
        twins.edit("node/paths.tf", |text| text);
        twins.alone("init");
        twins
    }

    fn edit(&self, name: &str, change: impl Fn(String) -> String) {
        for path in COPIES.map(|copy| format!("{copy}/{name}")) {
            self.project.write(&path, &change(self.project.read(&path)));
        }
    }

    fn alone(&self, args: &str) -> Vec<u8> {
        let mut command = assert_cmd::Command::new(self.engine);
        command.args(args.split(' ')).current_dir(self.project.path("alone/node")).env_clear().envs(&self.project.env);
        command.assert().success().get_output().stdout.clone()
    }

    /// Runs the engine and then `command`, and compares their plans, outputs and files. Returns the plan.
    fn both(&self, engine_flags: &str, command: &str) -> Vec<String> {
        self.alone(&format!("plan{engine_flags} -var-file=../../node.tfvars.json -out=../../plan"));
        let plan: Value = serde_json::from_slice(&self.alone("show -json ../../plan")).unwrap();
        let mut planned: Vec<_> = plan["resource_changes"].as_array().unwrap().iter().filter_map(action).collect();
        self.alone("apply ../../plan");

        let unit = self.project.run(&format!("{command} --yes -o json")).exits(0).unit(NODE);
        let changes = unit["changes"].as_array().unwrap().iter().filter(|change| change["address"] != "output");
        let changes = changes.map(|change| format!("{} {}", text(&change["action"]), text(&change["address"])));
        let mut done: Vec<_> = changes.filter(|change| !change.contains(" output.")).collect();
        planned.sort();
        done.sort();
        assert_eq!(done, planned);

        let outputs: BTreeMap<String, Value> = serde_json::from_slice(&self.alone("output -json")).unwrap();
        if !outputs.is_empty() {
            let values: BTreeMap<_, _> = outputs.iter().map(|(name, output)| (name, &output["value"])).collect();
            assert_eq!(self.project.outputs()["nodes"][NODE]["outputs"], json!(values));
        }
        let working = self.project.tree("home/.local/state/hullctl/modules").into_keys();
        let working = working.filter(|path| path.ends_with("node/boot.sh")).collect::<Vec<_>>();
        assert_eq!(working.len(), 1, "{working:?}");
        assert_eq!(files(working[0].ancestors().nth(2).unwrap()), files(&self.project.path("alone")));
        planned
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// In the words of hullctl's report.
fn action(change: &Value) -> Option<String> {
    let action = match &change["change"]["actions"].as_array().unwrap()[..] {
        [_, _] => "replace",
        [only] if only == "no-op" && change["previous_address"].is_string() => "move",
        [only] if only != "no-op" && only != "read" => text(only),
        _ => return None,
    };
    Some(format!("{action} {}", text(&change["address"])))
}

/// All but the engine's own.
fn files(top: &Path) -> BTreeMap<PathBuf, String> {
    let paths = walkdir::WalkDir::new(top).into_iter().flatten().map(|entry| entry.path().to_owned());
    let is_the_engines =
        |name: &str| [".terraform/providers", ".lock.hcl", ".tfstate"].iter().any(|s| name.contains(s));
    let read = |path: PathBuf| Some((path.strip_prefix(top).ok()?.to_owned(), std::fs::read_to_string(&path).ok()?));
    paths.filter(|path| !is_the_engines(path.to_str().unwrap())).filter_map(read).collect()
}

fn awkward_modules_plan_and_leave_the_same_either_way(engine: &str) {
    let twins = Twins::new(engine);
    assert_eq!(twins.both("", "bootstrap").len(), 10);

    twins.edit("README.md", |_| "Awkward modules.\n".into());
    twins.edit("node/files.tf", |text| text + "# A comment.\n");
    twins.project.remove("home/.cache");
    assert_eq!(twins.both("", "converge"), [""; 0]);

    COPIES.iter().for_each(|copy| twins.project.remove(&format!("{copy}/node/old.tf")));
    let moved = "moved {\n  from = terraform_data.renamed\n  to = terraform_data.new\n}\n";
    twins.edit("node/new.tf", |_| format!("resource \"terraform_data\" \"new\" {{}}\n{moved}"));
    twins.edit("node/files/more/two.txt", |_| "two".into());
    twins.edit("node/files.tf", |text| text.replace("/out/", "/keys/"));
    let changes = twins.both("", "converge --allow-destructive");
    let wanted = ["delete terraform_data.dropped", "move terraform_data.new", "replace local_sensitive_file.key"];
    assert_eq!(changes, [&wanted[..], &["replace terraform_data.listing"]].concat());

    assert_eq!(twins.both(" -destroy", "destroy").len(), 9);
    let mut left = twins.project.tree("home").into_keys();
    assert_eq!(left.find(|path| path.ends_with("note.txt") || path.extension().is_some_and(|e| e == "pem")), None);
}
