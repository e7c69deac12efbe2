//! Planning many nodes in one engine, to find those that have no change.
//!
//! A generated root module calls the node's module once for each node, on their states merged. That state is never
//! saved, and the plan is never applied. A node that shows anything at all gets a plan of its own.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use hcl::edit::structure::{Block, Body};
use regex::Regex;
use serde_json::{Value, json};

use super::source::GENERATED;
use super::{Changes, Job, ModuleSource, Plan, Reading, SourceFile, State, Variables, is_configuration};

/// The variables that differ from node to node. In the root module each is a map by the node's name.
const OWN_VARIABLES: [&str; 2] = ["node", "secrets"];
/// The root module's output, which tells for each node whether its outputs are those in its state.
const SAME_OUTPUTS: &str = "same_outputs";
/// Enough for each node to refresh its resources side by side.
const REQUESTS_FOR_A_NODE: usize = 2;

/// What means something else in a child module, or in another folder.
static DEPENDS_ON_ITS_PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let signs = [
        r"\bpath\s*[.\[]",
        r"\b(file\w*|templatefile|abspath|pathexpand)\s*\(",
        r#"\b(resource|data)\s+"?(external|local_|archive_|terraform_remote_state)"#,
        r"(?m)^\s*(moved|import|removed|check|ephemeral|alias)\b",
    ];
    Regex::new(&signs.join("|")).expect("the pattern is valid")
});

impl ModuleSource {
    /// The root module that calls this one for many nodes. `None` unless this one means the same there.
    pub(crate) fn batched(&self) -> Option<Self> {
        let is_eligible = self.declares("node") && self.variable_files().next().is_none();
        if !is_eligible || !self.is_movable(Path::new(&self.root), 0) {
            return None;
        }
        let (root, child) = (format!("{}{GENERATED}batch", self.root), format!("{}{GENERATED}node", self.root));
        let (mut files, mut hoisted) = (self.files.clone(), Body::new());
        for (name, file) in &self.files {
            let Some(within) = name.strip_prefix(&format!("{}/", self.root)) else { continue };
            let mut copy = file.clone();
            if is_configuration(name) && !within.contains('/') {
                let mut body = parse(file)?;
                // A module that is called with `for_each` may configure no plugin, so the root module does.
                let providers = body.remove_blocks("provider");
                if providers.iter().any(|block| !uses_only_shared_variables(block)) {
                    return None;
                }
                let is_shared = |block: &&Block| !OWN_VARIABLES.iter().any(|own| block.has_exact_labels(&[own]));
                hoisted.extend(providers);
                hoisted
                    .extend(body.get_blocks("terraform").chain(body.get_blocks("variable").filter(is_shared)).cloned());
                copy.content = body.to_string().into_bytes();
            }
            files.insert(format!("{child}/{within}"), copy);
        }
        for (name, text) in [("hoisted.tf", hoisted.to_string()), ("main.tf.json", self.caller(&child).to_string())] {
            files.insert(format!("{root}/{name}"), SourceFile { content: text.into_bytes(), executable: false });
        }
        Self::new(&root, files, "").ok()
    }

    /// Whether the module in `folder`, and each that it calls, is plain HCL that doesn't depend on its place.
    fn is_movable(&self, folder: &Path, depth: usize) -> bool {
        const DEEPEST: usize = 8;
        let own = |name: &&String| is_configuration(name) && Path::new(name).parent() == Some(folder);
        let is_movable = |name: &String| {
            let body = parse(&self.files[name]).filter(|_| name.ends_with(".tf") && !name.ends_with("override.tf"))?;
            let mut called = body.get_blocks("module").map(|block| block.body.get_attribute("source")?.value.as_str());
            let is_local = |source: &&str| source.starts_with("./") || source.starts_with("../");
            let calls_movable = called.all(|source| {
                source.filter(is_local).is_some_and(|source| self.is_movable(&resolve(folder, source), depth + 1))
            });
            Some(calls_movable && !DEPENDS_ON_ITS_PLACE.is_match(&body.to_string()))
        };
        depth < DEEPEST && self.files.keys().filter(own).all(|name| is_movable(name) == Some(true))
    }

    fn caller(&self, child: &str) -> Value {
        let argument = |name: &String| match name.as_str() {
            "node" => "${each.value}".to_owned(),
            "secrets" => "${var.secrets[each.key].own}".to_owned(),
            shared => format!("${{var.{shared}}}"),
        };
        let mut call: Value = self.variables.iter().map(|name| (name.clone(), argument(name))).collect();
        call["source"] = json!(format!("../{}", child.rsplit('/').next().unwrap_or(child)));
        call["for_each"] = json!("${var.node}");
        // A state has no null output.
        let same = "${{for name, outputs in module.node : name => \
                    jsonencode({for key, value in outputs : key => value if value != null}) \
                    == jsonencode(var.secrets[name].outputs)}}";
        json!({
            "variable": {"node": {"type": "any"}, "secrets": {"type": "any", "sensitive": true}},
            "module": {"node": call},
            "output": {SAME_OUTPUTS: {"value": same, "sensitive": true}},
        })
    }
}

fn parse(file: &SourceFile) -> Option<Body> {
    // Blocks are printed as they were read, so the last must end its line.
    format!("{}\n", std::str::from_utf8(&file.content).ok()?.trim_start_matches('\u{feff}')).parse().ok()
}

fn uses_only_shared_variables(provider: &Block) -> bool {
    let text = Body::from_iter([provider.clone()]).to_string();
    !["local.", "data.", "module.", "var.node", "var.secrets"].iter().any(|other| text.contains(other))
}

fn resolve(folder: &Path, relative: &str) -> PathBuf {
    Path::new(relative).components().fold(folder.to_owned(), |mut path, part| {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::Normal(name) => path.push(name),
            _ => {}
        }
        path
    })
}

impl Job {
    /// The variables that all nodes of a batch must have alike.
    pub(crate) fn shared_variables(&self) -> Variables {
        let mut shared = self.declared_variables();
        shared.retain(|name, _| !OWN_VARIABLES.contains(&name.as_str()));
        shared
    }

    /// One job for these, which have states, the same shared variables, and the module that `batched` was made from.
    pub(crate) fn batch(batched: Arc<ModuleSource>, jobs: &[Job]) -> Result<Self> {
        let first = jobs.first().context("a batch has a job")?;
        let states = jobs.iter().map(|job| Some((module_of(job), job.state.as_ref()?))).collect::<Option<Vec<_>>>();
        let states = states.context("a job of a batch has a state")?;
        let each =
            |value: &dyn Fn(&Job) -> Value| jobs.iter().map(|job| (job.unit.clone(), value(job))).collect::<Value>();
        let secrets = |job: &Job| {
            let outputs =
                job.state.iter().flat_map(State::outputs).map(|(name, output)| (name.clone(), output.value.clone()));
            json!({"own": job.variables.get("secrets"), "outputs": outputs.collect::<Variables>()})
        };
        let mut variables = first.shared_variables();
        variables.insert("node".to_owned(), each(&|job| json!(job.variables.get("node"))));
        variables.insert("secrets".to_owned(), each(&secrets));
        let all_same =
            json!({"value": each(&|_| json!(true)), "type": ["object", each(&|_| json!("bool"))], "sensitive": true});
        let state = State::merged(&states, &json!({SAME_OUTPUTS: all_same}))?;
        let reading = Reading { requests_at_once: Some(REQUESTS_FOR_A_NODE * jobs.len()), ..first.reading.clone() };
        Ok(Self { reading, ..Self::new(&first.unit, batched, variables, Some(state)) })
    }
}

fn module_of(job: &Job) -> String {
    format!("module.node[{}]", json!(job.unit))
}

impl Plan {
    /// From a batch's plan, the plan of one of its jobs if that has no change.
    pub(crate) fn of_unchanged(&self, job: &Job) -> Option<Self> {
        let prefix = format!("{}.", module_of(job));
        let own = |address: &String| Some(address.strip_prefix(&prefix)?.to_owned());
        let Changes { resources, outputs, vanished, observed, warnings } = &self.changes;
        let has_same_outputs =
            outputs.is_empty() || self.outputs.get(SAME_OUTPUTS).is_some_and(|same| same.value[&job.unit] == true);
        let is_touched = resources.iter().map(|change| &change.address).chain(vanished).any(|one| own(one).is_some());
        // Neither of these tells which node it is about.
        let is_plain = warnings.is_empty() && self.mended.is_none();
        let observed: BTreeMap<_, _> =
            observed.iter().filter_map(|(address, value)| Some((own(address)?, value.clone()))).collect();
        let plan =
            Self { changes: Changes { observed, ..Changes::default() }, pins: self.pins.clone(), ..Self::default() };
        (has_same_outputs && !is_touched && is_plain).then_some(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_module_that_means_the_same_as_a_child_is_batched() {
        for (name, text, expected) in [
            ("node/more.tf", "provider \"aws\" { region = var.settings.region }", true),
            ("node/more.tf", "module \"tags\" { source = \"../modules/plain\" }", true),
            ("node/more.tf", "module \"tags\" { source = \"../modules/reads\" }", false),
            ("node/more.tf", "module \"vpc\" { source = \"example/vpc/aws\" }", false),
            ("node/more.tf", "provider \"aws\" { region = var.node.zone }", false),
            ("node/more.tf", "provider \"aws\" { region = local.region }", false),
            ("node/more.tf", "provider \"aws\" {\n  alias = \"west\"\n}", false),
            ("node/more.tf", "locals { a = \"${path.module}/a\" }", false),
            ("node/more.tf", "locals { a = fileexists(\"a\") }", false),
            ("node/more.tf", "data \"external\" \"a\" {}", false),
            ("node/more.tf", "moved {\n  from = a.b\n  to = a.c\n}", false),
            ("node/more.tf.json", "{}", false),
            ("node/more_override.tf", "", false),
            ("node/terraform.tfvars", "", false),
            ("base/main.tf", "locals { a = file(\"a\") }", true),
        ] {
            let files = [
                ("node/main.tf", "variable \"node\" {}"),
                ("modules/plain/main.tf", ""),
                ("modules/reads/main.tf", "locals { a = file(\"a\") }"),
                (name, text),
            ];
            let files =
                files.map(|(name, text)| (name.to_owned(), SourceFile { content: text.into(), executable: false }));
            assert_eq!(ModuleSource::new("node", files.into(), "own").unwrap().batched().is_some(), expected, "{text}");
        }
    }
}
