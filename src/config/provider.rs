//! Finding a provider's templates.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::WalkDir;

use super::manifest::{Layout, MANIFEST, Manifest};
use super::problem::suggestion;
use crate::engine::{ModuleSource, SourceFile, is_configuration};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const LARGEST_PROVIDER: u64 = 16 << 20;
/// The one layout of a provider that names none.
const ONLY_LAYOUT: &str = "default";
/// The module that serves both masters and workers.
const ANY_NODE: &str = "node";

/// By path within the provider's folder.
type Files = BTreeMap<String, SourceFile>;

/// Which of a provider's modules a unit is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The network, and all else that the nodes share.
    BaseInfrastructure,
    /// A machine of the control plane.
    MasterNode,
    /// A worker.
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
    /// As the cluster file's `provider` gives it.
    pub name: String,
    #[doc(hidden)]
    pub manifest: Manifest,
    /// How messages name the folder.
    pub(crate) origin: String,
    pub(crate) is_built_in: bool,
    files: Files,
}

impl Provider {
    #[doc(hidden)]
    pub fn built_in_names() -> Vec<String> {
        BUILT_IN.dirs().map(|dir| dir.path().to_string_lossy().into_owned()).collect()
    }

    /// Looks in `own`, and then among the built-in providers.
    #[doc(hidden)]
    pub fn find(name: &str, own: Option<&Path>) -> Result<Self> {
        let Some(provider) = Self::search(name, own)? else {
            let known = folders_in(own)?.into_iter().chain(Self::built_in_names());
            bail!("unknown provider `{name}`. {}", suggestion(name, known));
        };
        Ok(provider)
    }

    /// As [`find`](Self::find), with `None` if there is no provider of that name.
    pub(super) fn search(name: &str, own: Option<&Path>) -> Result<Option<Self>> {
        let own_names = folders_in(own)?;
        if let (Some(own), Some(name)) = (own, pick(name, &own_names)) {
            let folder = own.join(name);
            return Self::new(name, folder.display().to_string(), read_folder(&folder)?).map(Some);
        }
        let found = built_in(name).map(|(name, files)| Self::new(&name, format!("templates/{name}"), files));
        Ok(found.transpose()?.map(|provider| Self { is_built_in: true, ..provider }))
    }

    /// Each file's path within the provider's folder, and its content.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(path, file)| (path.as_str(), file.content.as_slice()))
    }

    fn new(name: &str, origin: String, mut files: Files) -> Result<Self> {
        let mut document = files.get(MANIFEST).map(|file| Manifest::document(&file.content, &origin)).transpose()?;
        match document.take_if(|own| own.value["extends"].is_string()) {
            Some(mut own) => {
                let extended = own.value["extends"].as_str().unwrap_or_default().to_owned();
                document = Some(match built_in(&extended) {
                    Some((name, under)) => {
                        let mut merged = Manifest::document(&under[MANIFEST].content, &format!("templates/{name}"))?;
                        merged.merge(own, Manifest::list_rule);
                        files = laid_over(under, files);
                        merged
                    }
                    None => {
                        let advice = suggestion(&extended, Self::built_in_names());
                        own.add("/extends", format!("`{extended}` is no built-in provider. {advice}"));
                        own
                    }
                });
            }
            None => refuse_additions_alone(name, &origin, &files)?,
        }
        let mut manifest: Manifest = document.map(|mut document| document.decode()).transpose()?.unwrap_or_default();
        if manifest.layouts.is_empty() {
            let mut names: BTreeSet<_> =
                files.keys().filter_map(|path| Some(path.strip_prefix("layouts/")?.split_once('/')?.0)).collect();
            names.extend(names.is_empty().then_some(ONLY_LAYOUT));
            manifest.layouts =
                names.into_iter().map(|name| Layout { name: name.to_owned(), ..Layout::default() }).collect();
        }
        Ok(Self { name: name.to_owned(), manifest, origin, is_built_in: false, files })
    }

    pub(crate) fn layout(&self, name: Option<&str>) -> Result<&Layout> {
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

    pub(crate) fn module(&self, layout: &str, step: Step) -> Result<ModuleSource> {
        let names = [Some(step.to_string()), (step != Step::BaseInfrastructure).then(|| ANY_NODE.to_owned())];
        let names: Vec<_> = names.iter().flatten().map(String::as_str).collect();
        self.first_module(layout, &names)?.with_context(|| {
            format!(
                "{} has no module for the step {step}. Put .tf files in {}/, or name a built-in provider as `extends` \
                 in its {MANIFEST}.",
                self.origin,
                names.join("/ or ")
            )
        })
    }

    /// The module that lists a cluster's objects in the cloud, if it has one.
    pub(crate) fn inventory(&self, layout: &str) -> Result<Option<ModuleSource>> {
        self.first_module(layout, &["inventory"])
    }

    /// The module in the first of these folders that has one. A layout's own folders come before the others.
    pub(super) fn first_module(&self, layout: &str, names: &[&str]) -> Result<Option<ModuleSource>> {
        let in_layout = names.iter().map(|name| format!("layouts/{layout}/{name}"));
        let mut roots = in_layout.chain(names.iter().map(|name| name.to_string()));
        let root = roots.find(|root| module_folders(&self.files).contains(root.as_str()));
        root.map(|root| ModuleSource::new(&root, self.files.clone(), &self.origin)).transpose()
    }

    /// Fills into a module's variables the defaults of `settings` and `instanceClass` that they lack.
    pub(crate) fn add_defaults(&self, variables: &mut Value) {
        for (pointer, schema) in
            [("/settings", &self.manifest.settings), ("/node/instanceClass", &self.manifest.instance_class)]
        {
            if let Some((value, schema)) = variables.pointer_mut(pointer).zip(schema.as_ref()) {
                super::conform::normalise(schema, value);
            }
        }
    }

    #[doc(hidden)]
    pub fn harmless(&self) -> Vec<String> {
        self.manifest.harmless.clone().unwrap_or_else(|| vec!["tags".to_owned(), "tags_all".to_owned()])
    }

    /// The machine's type in words, from a group's `instanceClass`.
    pub(crate) fn machine_type(&self, instance_class: &serde_json::Map<String, Value>) -> Option<String> {
        let usual = ["instanceType", "machineType", "flavor", "flavorName", "size"];
        let mut keys = self.manifest.machine_type.as_deref().into_iter().chain(usual);
        keys.find_map(|key| instance_class.get(key)?.as_str()).map(str::to_owned)
    }
}

/// Its name as hullctl spells it, and its files.
fn built_in(name: &str) -> Option<(String, Files)> {
    let name = pick(name, &Provider::built_in_names())?.clone();
    let dir = BUILT_IN.get_dir(&name)?;
    Some((name, embedded_files(dir, dir.path())))
}

/// A file in `master-node/` or `static-node/` adds to the module that would have served those nodes.
fn laid_over(mut under: Files, own: Files) -> Files {
    for step in [Step::MasterNode, Step::StaticNode].map(|step| step.to_string()) {
        if module_folders(&own).contains(step.as_str()) && !module_folders(&under).contains(step.as_str()) {
            let shared = under.iter().chain(&own).filter_map(|(path, file)| {
                Some((format!("{step}/{}", path.strip_prefix(ANY_NODE)?.strip_prefix('/')?), file.clone()))
            });
            under.extend(shared.collect::<Files>());
        }
    }
    under.extend(own);
    under
}

/// A folder with a built-in provider's name takes its place, which whoever puts only an extra file there doesn't expect.
fn refuse_additions_alone(name: &str, origin: &str, own: &Files) -> Result<()> {
    let Some((name, hidden)) = built_in(name) else { return Ok(()) };
    let declares_input = Regex::new(r#"variable\s+"?(cluster|settings|node|base)\b|"variable"\s*:"#)?;
    let is_whole_module = |(path, file): (&String, &SourceFile)| {
        is_configuration(path) && (hidden.contains_key(path) || declares_input.is_match(&file.content))
    };
    if !own.iter().any(is_whole_module) {
        bail!(
            "{origin} takes the place of the whole built-in provider `{name}`, but holds only a part of one. To add \
             its files to the built-in ones, write `extends: {name}` in {origin}/{MANIFEST}."
        );
    }
    Ok(())
}

fn module_folders(files: &Files) -> BTreeSet<&str> {
    files.keys().filter(|path| is_configuration(path)).filter_map(|path| Some(path.rsplit_once('/')?.0)).collect()
}

/// Capitals don't matter, unless they tell two names apart.
fn pick<'a>(name: &str, names: &'a [String]) -> Option<&'a String> {
    names.iter().find(|one| *one == name).or_else(|| names.iter().find(|one| one.eq_ignore_ascii_case(name)))
}

fn folders_in(folder: Option<&Path>) -> Result<Vec<String>> {
    let Some(folder) = folder else { return Ok(Vec::new()) };
    let entries =
        std::fs::read_dir(folder).with_context(|| format!("can't read the templates in {}", folder.display()))?;
    let names = entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

fn embedded_files(dir: &Dir, root: &Path) -> Files {
    let own = dir.files().filter_map(|file| {
        let path = file.path().strip_prefix(root).ok()?.to_string_lossy().into_owned();
        Some((path, SourceFile { content: file.contents().to_vec(), executable: false }))
    });
    own.chain(dir.dirs().flat_map(|dir| embedded_files(dir, root))).collect()
}

fn read_folder(folder: &Path) -> Result<Files> {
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
