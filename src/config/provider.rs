//! Finding a provider's templates, and reading its `provider.yaml`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::WalkDir;

use super::document::{Document, read_text};
use super::problem::suggestion;
use crate::engine::{ModuleSource, SourceFile, is_configuration};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const LARGEST_PROVIDER: u64 = 16 << 20;
/// The one layout of a provider that names none.
const ONLY_LAYOUT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    BaseInfrastructure,
    MasterNode,
    StaticNode,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A folder of templates for one cloud.
#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    pub manifest: Manifest,
    /// How messages name the folder.
    pub origin: String,
    files: BTreeMap<String, SourceFile>,
}

/// `provider.yaml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    pub description: String,
    /// The first is the default. Never empty in a [`Provider`].
    pub layouts: Vec<Layout>,
    pub requires_zones: bool,
    /// A JSON Schema.
    pub settings: Option<Value>,
    /// A JSON Schema.
    pub instance_class: Option<Value>,
    /// The key of `instanceClass` that is shown as the machine's type.
    pub machine_type: Option<String>,
    /// The resources that `--replace` replaces.
    pub machine: Vec<String>,
    /// Each `attribute`, `type.attribute` or `address.attribute`.
    pub harmless: Option<Vec<String>>,
    pub power: Option<Power>,
    /// The keys of `settings` that can't change once the cluster is built.
    pub permanent: Vec<String>,
    /// Numbers that can't be lowered in place: each a resource type and the path of an attribute.
    pub only_grows: Vec<String>,
    /// The resources whose deletion loses data.
    pub holds_data: Vec<String>,
}

/// How a machine's state tells whether it runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Power {
    /// An attribute of the resources that make up the machine.
    pub attribute: String,
    /// Any other value means that the machine is off.
    pub running: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema that holds beside the provider's.
    pub settings: Option<Value>,
}

impl Provider {
    pub fn built_in_names() -> Vec<String> {
        BUILT_IN.dirs().map(|dir| dir.path().to_string_lossy().into_owned()).collect()
    }

    /// Looks in `own`, and then among the built-in providers.
    pub fn find(name: &str, own: Option<&Path>) -> Result<Self> {
        let own_names = own.map(folders_in).transpose()?.unwrap_or_default();
        if let (Some(own), Some(name)) = (own, pick(name, &own_names)) {
            let folder = own.join(name);
            return Self::new(name, folder.display().to_string(), read_folder(&folder)?);
        }
        let built_in = Self::built_in_names();
        let Some(dir) = pick(name, &built_in).and_then(|name| BUILT_IN.get_dir(name)) else {
            bail!("unknown provider `{name}`. {}", suggestion(name, own_names.iter().chain(&built_in)));
        };
        let name = dir.path().to_string_lossy();
        Self::new(&name, format!("templates/{name}"), embedded_files(dir, dir.path()))
    }

    fn new(name: &str, origin: String, files: BTreeMap<String, SourceFile>) -> Result<Self> {
        let manifest =
            files.get("provider.yaml").map(|file| Manifest::parse(&file.content, &format!("{origin}/provider.yaml")));
        let mut manifest = manifest.transpose()?.unwrap_or_default();
        if manifest.layouts.is_empty() {
            let mut names: BTreeSet<_> =
                files.keys().filter_map(|path| Some(path.strip_prefix("layouts/")?.split_once('/')?.0)).collect();
            names.extend(names.is_empty().then_some(ONLY_LAYOUT));
            manifest.layouts =
                names.into_iter().map(|name| Layout { name: name.to_owned(), ..Layout::default() }).collect();
        }
        Ok(Self { name: name.to_owned(), manifest, origin, files })
    }

    pub fn layout(&self, name: Option<&str>) -> Result<&Layout> {
        let layouts = &self.manifest.layouts;
        let Some(name) = name else { return Ok(&layouts[0]) };
        layouts.iter().find(|layout| layout.name.eq_ignore_ascii_case(name)).with_context(|| {
            format!(
                "unknown layout `{name}` for {}. {}",
                self.name,
                suggestion(name, layouts.iter().map(|one| &one.name))
            )
        })
    }

    pub fn module(&self, layout: &str, step: Step) -> Result<ModuleSource> {
        let names = [Some(step.to_string()), (step != Step::BaseInfrastructure).then(|| "node".to_owned())];
        let names: Vec<_> = names.iter().flatten().map(String::as_str).collect();
        self.first_module(layout, &names)?.with_context(|| {
            format!("{} has no module for the step {step}. Put .tf files in {}/.", self.origin, names.join("/ or "))
        })
    }

    /// The module in the first of these folders that has one. A layout's own folders come before the others.
    pub(super) fn first_module(&self, layout: &str, names: &[&str]) -> Result<Option<ModuleSource>> {
        let in_layout = names.iter().map(|name| format!("layouts/{layout}/{name}"));
        let holds_module = |root: &String| {
            self.files.keys().any(|path| is_configuration(path) && Path::new(path).parent() == Some(Path::new(root)))
        };
        let root = in_layout.chain(names.iter().map(|name| name.to_string())).find(holds_module);
        root.map(|root| ModuleSource::new(&root, self.files.clone(), &self.origin)).transpose()
    }

    pub fn harmless(&self) -> Vec<String> {
        self.manifest.harmless.clone().unwrap_or_else(|| vec!["tags".to_owned(), "tags_all".to_owned()])
    }

    /// The machine's type in words, from a group's `instanceClass`.
    pub fn machine_type(&self, instance_class: &serde_json::Map<String, Value>) -> Option<String> {
        let usual = ["instanceType", "machineType", "flavor", "flavorName", "size"];
        let mut keys = self.manifest.machine_type.as_deref().into_iter().chain(usual);
        keys.find_map(|key| instance_class.get(key)?.as_str()).map(str::to_owned)
    }
}

impl Manifest {
    fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let text = read_text(bytes).with_context(|| format!("can't read {name}"))?;
        let mut document = Document::parse(&text, name, Path::new(name).parent().unwrap_or(Path::new(".")))?;
        // A layout may be given by its name alone.
        for layout in document.value.get_mut("layouts").and_then(Value::as_array_mut).into_iter().flatten() {
            if layout.is_string() {
                *layout = serde_json::json!({"name": layout});
            }
        }
        document.decode()
    }
}

/// Capitals don't matter, unless they tell two names apart.
fn pick<'a>(name: &str, names: &'a [String]) -> Option<&'a String> {
    names.iter().find(|one| *one == name).or_else(|| names.iter().find(|one| one.eq_ignore_ascii_case(name)))
}

fn folders_in(folder: &Path) -> Result<Vec<String>> {
    let entries =
        std::fs::read_dir(folder).with_context(|| format!("can't read the templates in {}", folder.display()))?;
    let names = entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

fn embedded_files(dir: &Dir, root: &Path) -> BTreeMap<String, SourceFile> {
    let own = dir.files().filter_map(|file| {
        let path = file.path().strip_prefix(root).ok()?.to_string_lossy().into_owned();
        Some((path, SourceFile { content: file.contents().to_vec(), executable: false }))
    });
    own.chain(dir.dirs().flat_map(|dir| embedded_files(dir, root))).collect()
}

fn read_folder(folder: &Path) -> Result<BTreeMap<String, SourceFile>> {
    // What running the engine by hand leaves behind is no part of the templates.
    let is_template = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        ![".terraform", ".git", ".hullctl", ".DS_Store"].contains(&&*name)
            && !name.contains(".tfstate")
            && !name.starts_with(".#")
    };
    let (mut files, mut size) = (BTreeMap::new(), 0);
    for entry in WalkDir::new(folder).follow_links(true).into_iter().filter_entry(is_template) {
        let entry = entry.with_context(|| format!("can't read the templates in {}", folder.display()))?;
        let meta = entry.metadata()?;
        if !meta.is_file() {
            continue;
        }
        size += meta.len();
        if size > LARGEST_PROVIDER {
            bail!(
                "{} holds more than the limit of {} MiB. Keep only templates there.",
                folder.display(),
                LARGEST_PROVIDER >> 20
            );
        }
        let content = std::fs::read(entry.path()).with_context(|| format!("can't read {}", entry.path().display()))?;
        let path = entry.path().strip_prefix(folder)?.to_string_lossy().into_owned();
        files.insert(
            path,
            SourceFile { content, executable: std::fs::metadata(entry.path())?.permissions().mode() & 0o100 != 0 },
        );
    }
    Ok(files)
}
