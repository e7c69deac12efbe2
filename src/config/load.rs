//! From text to a checked [`Cluster`], reporting every mistake at once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::conform::{Schema, note_altered_numbers};
use super::document::{Document, read_file, read_text};
use super::file::{self, AddressFile, ClusterFile, Encryption, GroupSection};
use super::merge::Lists;
use super::outline::Outline;
use super::paths::resolve;
use super::problem::{Mistake, suggestion};
use super::words::{LONGEST_NAME, duration};
use super::{
    Address, CloudConfig, Cluster, Group, Layout, MASTERS, Provider, Step, StoreUrl, kubernetes, node_template,
};
use crate::encryption::{is_post_quantum, parse_recipient};
use crate::engine::ModuleSource;
use crate::error::{Code, Coded, OrCode};

const MOST_NODES: u32 = 5000;

/// The text of a cluster file.
#[derive(Clone, Debug)]
pub struct ClusterText {
    /// The file's YAML or JSON.
    pub text: String,
    /// How messages name it.
    pub name: String,
    /// The folder to which its paths are relative.
    pub dir: PathBuf,
}

/// The files that describe one cluster. Later ones are merged over earlier ones, and groups by their name.
#[derive(Clone, Debug)]
pub struct ClusterFiles(pub Vec<ClusterText>);

impl ClusterText {
    /// `-` is standard input, whose paths are relative to the current folder.
    pub fn read(path: &Path) -> Result<Self> {
        let (text, name, dir) = if path == Path::new("-") {
            (read_text(std::io::stdin()).context("can't read standard input"), "<stdin>".to_owned(), PathBuf::from("."))
        } else if !path.exists() {
            crate::error::fail!(
                InvalidInput,
                "{} doesn't exist. Name the cluster file with -f, or write one with `hullctl init`.",
                path.display()
            );
        } else {
            (read_file(path), path.display().to_string(), path.with_file_name("."))
        };
        Ok(Self { text: text.or_code(Code::InvalidInput)?, name, dir: std::path::absolute(dir)? })
    }

    /// As [`ClusterFiles::address`], for this file alone.
    pub fn address(&self) -> Result<Address> {
        ClusterFiles(vec![self.clone()]).address()
    }

    /// Validates the whole file, and reads its templates. The error lists every mistake.
    pub fn cluster(&self) -> Result<Cluster> {
        ClusterFiles(vec![self.clone()]).cluster()
    }
}

impl ClusterFiles {
    /// Reads the files, in the order in which they are merged.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        if paths.iter().filter(|path| *path == Path::new("-")).count() > 1 {
            crate::error::fail!(InvalidInput, "standard input can be read only once. Give `-f -` once.");
        }
        paths.iter().map(|path| ClusterText::read(path)).collect::<Result<_>>().map(Self)
    }

    /// Only `prefix`, `state` and `executor` need to be right.
    pub fn address(&self) -> Result<Address> {
        let mut document = self.document()?;
        let templates = own_templates(&document);
        let keys = file::schema()["properties"].clone();
        document.problems.retain(|problem| {
            let top = problem.pointer.split('/').nth(1).unwrap_or_default();
            // An unknown key may be a misspelt `state`.
            ["prefix", "state", "executor"].contains(&top) || keys.get(top).is_none()
        });
        address_in(&mut document, templates)
    }

    /// Merges and validates the files, and reads their templates. The error lists every mistake.
    pub fn cluster(&self) -> Result<Cluster> {
        cluster_in(&mut self.document()?)
    }

    /// Those of the reasons why [`cluster`](Self::cluster) fails that have a place in these files.
    pub(crate) fn mistakes(&self) -> Vec<Mistake> {
        let Ok(mut document) = self.document() else {
            return self.0.iter().filter_map(|file| Outline::read(&file.text, &file.name).err()).collect();
        };
        let _noted_in_the_document = cluster_in(&mut document);
        document.mistakes()
    }

    /// One file that would mean the same in [`Address::dir`]. It has each `!file`'s text, and no defaults.
    pub(crate) fn merged(&self) -> Result<Value> {
        self.merge().map(|document| document.value)
    }

    fn document(&self) -> Result<Document> {
        let mut document = self.merge()?;
        Schema::new(file::schema())?.conform(&mut document, "");
        Ok(document)
    }

    fn merge(&self) -> Result<Document> {
        let mut each = self.0.iter().map(|ClusterText { text, name, dir }| Document::parse(text, name, dir));
        let mut document = each.next().context("no cluster file is named").flatten().or_code(Code::InvalidInput)?;
        let rule = |pointer: &str| if pointer == "/nodeGroups" { Lists::ByName } else { Lists::Replace };
        for later in each {
            document.merge(later.or_code(Code::InvalidInput)?, rule);
        }
        document.anchor_paths();
        Ok(document)
    }
}

fn cluster_in(document: &mut Document) -> Result<Cluster> {
    let groups = group_pointers(document);
    let own = own_templates(document);
    let templates = templates(document, own.clone().unwrap_or_default().as_deref(), &groups)?;
    check_groups(document, &groups);
    let hook_timeout = hook_timeout(document);
    let install = kubernetes::spec_in(document).map(Arc::new);
    let address = address_in(document, own)?;
    let (provider, layout, modules) = templates.context("a file without problems has templates")?;
    let file: ClusterFile = document.decode()?;
    let sections = [file.master_node_group].into_iter().chain(file.node_groups);
    let groups = sections.map(|section| group(section, &file.zones)).collect::<Result<_>>()?;
    let mut kubernetes = file.kubernetes;
    kubernetes
        .iter_mut()
        .filter_map(|section| section.kubeconfig.as_mut())
        .for_each(|path| *path = resolve(path, &address.dir));
    let (zones, settings, hooks) = (file.zones, file.settings, file.hooks);
    let optional = |name| provider.first_module(&layout, &[name]).or_code(Code::InvalidInput);
    let (start, preflight) = (optional("start")?.map(Arc::new), optional("preflight")?.map(Arc::new));
    Ok(Cluster {
        address,
        provider,
        layout,
        zones,
        settings,
        groups,
        hooks,
        hook_timeout,
        kubernetes,
        install,
        modules,
        start,
        preflight,
        protect: file.protect,
    })
}

fn address_in(document: &mut Document, templates: Result<Option<PathBuf>, Coded>) -> Result<Address> {
    let dir = document.cluster_dir().to_owned();
    for pointer in document.store_pointers() {
        if let Some(url) = document.value.pointer(&pointer).and_then(Value::as_str) {
            document.note(&pointer, StoreUrl::parse(url, &dir));
        }
    }
    check_recipients(document);
    let AddressFile { prefix, state, mut executor } = document.decode()?;
    executor.iter_mut().filter_map(|section| section.kubeconfig.as_mut()).for_each(|path| *path = resolve(path, &dir));
    let store = state.store.unwrap_or_else(|| ".hullctl".to_owned());
    let protect = document.value["protect"] == true;
    let (encryption, declines_encryption) = match state.encryption {
        Some(Encryption::Age(section)) => (Some(section), false),
        other => (None, other.is_some()),
    };
    Ok(Address {
        prefix,
        protect,
        dir,
        store,
        mirrors: state.mirrors,
        encryption,
        declines_encryption,
        executor,
        templates,
    })
}

fn check_recipients(document: &mut Document) {
    let pointer = "/state/encryption/recipients";
    let recipients = texts(document, pointer);
    for (index, recipient) in recipients.iter().enumerate() {
        document.note(&format!("{pointer}/{index}"), parse_recipient(recipient));
    }
    if recipients.iter().any(|one| is_post_quantum(one) != is_post_quantum(&recipients[0])) {
        document.add(pointer, "age doesn't mix post-quantum keys, age1pq1…, with others. List keys of one kind.");
    }
}

fn own_templates(document: &Document) -> Result<Option<PathBuf>, Coded> {
    match document.mistakes().iter().find(|mistake| mistake.path.as_deref() == Some("templates")) {
        Some(mistake) => Err(Coded::new(Code::InvalidInput, mistake.to_string())),
        None => Ok(document.value["templates"].as_str().map(|own| resolve(Path::new(own), document.cluster_dir()))),
    }
}

/// Finds the provider, and holds the file to its schemas. `None` only after a problem was noted.
fn templates(
    document: &mut Document,
    own: Option<&Path>,
    groups: &[String],
) -> Result<Option<(Provider, String, Modules)>> {
    let text = |key: &str| document.value[key].as_str().map(str::to_owned);
    let (Some(name), layout) = (text("provider"), text("layout")) else { return Ok(None) };
    let blamed = if own.is_some_and(|own| !own.is_dir()) { "/templates" } else { "/provider" };
    let Some(provider) = document.note(blamed, Provider::find(&name, own)) else { return Ok(None) };
    let Some(layout) = document.note("/layout", provider.layout(layout.as_deref()).cloned()) else {
        return Ok(None);
    };
    conform_to_provider(document, &provider, &layout, groups).or_code(Code::InvalidInput)?;

    let steps = [Step::BaseInfrastructure, Step::MasterNode, Step::StaticNode].into_iter().take(1 + groups.len());
    let module = |step| Ok((step, Arc::new(provider.module(&layout.name, step)?)));
    let modules = document.note("/provider", steps.map(module).collect());
    Ok(modules.map(|modules| (provider, layout.name, modules)))
}

type Modules = BTreeMap<Step, Arc<ModuleSource>>;

fn conform_to_provider(document: &mut Document, provider: &Provider, layout: &Layout, groups: &[String]) -> Result<()> {
    let manifest = &provider.manifest;
    let compile = |json: &Option<Value>, key: &str| {
        json.clone().map(Schema::new).transpose().with_context(|| format!("{}/provider.yaml: {key}", provider.origin))
    };
    let settings = compile(&manifest.settings, "settings")?;
    let instance_class = compile(&manifest.instance_class, "instanceClass")?;
    let classes = groups.iter().map(|group| (format!("{group}/instanceClass"), &instance_class));
    for (pointer, schema) in classes.chain([("/settings".to_owned(), &settings)]) {
        if let Some(schema) = schema.as_ref().filter(|_| document.is_sound(&pointer)) {
            schema.conform(document, &pointer);
        }
        note_altered_numbers(document, &pointer, schema.as_ref());
    }
    if let Some(schema) = compile(&layout.settings, "layouts")? {
        schema.conform(document, "/settings");
    }
    if manifest.requires_zones && texts(document, "/zones").is_empty() {
        document.add("/zones", format!("is required by the provider {}. List at least one zone.", provider.name));
    }
    Ok(())
}

/// The masters' first.
pub(super) fn group_pointers(document: &Document) -> Vec<String> {
    let workers =
        (0..document.value["nodeGroups"].as_array().map_or(0, Vec::len)).map(|index| format!("/nodeGroups/{index}"));
    ["/masterNodeGroup".to_owned()].into_iter().chain(workers).collect()
}

pub(super) fn texts(document: &Document, pointer: &str) -> Vec<String> {
    document.value.pointer(pointer).and_then(|list| serde_json::from_value(list.clone()).ok()).unwrap_or_default()
}

/// Works on what the file has, right or not, so that one mistake doesn't hide another.
fn check_groups(document: &mut Document, groups: &[String]) {
    let zones = texts(document, "/zones");
    let prefix = document.value["prefix"].as_str().unwrap_or_default().to_owned();
    let (mut names, mut nodes) = (BTreeSet::new(), 0);
    for pointer in groups {
        let group = document.value.pointer(pointer).cloned().unwrap_or_default();
        let name = if pointer == &groups[0] { Some(MASTERS) } else { group["name"].as_str() };
        match name.filter(|name| !names.insert(name.to_string())) {
            Some(MASTERS) => {
                document.add(format!("{pointer}/name"), "`master` is the masters' group. Choose another name.")
            }
            Some(name) => document
                .add(format!("{pointer}/name"), format!("duplicate group name `{name}`. Give each group its own.")),
            None => {}
        }
        let replicas = group["replicas"].as_u64().filter(|count| *count <= MOST_NODES.into()).unwrap_or(0);
        let surge = group["maxSurge"].as_u64().unwrap_or(0).min(replicas);
        let last = format!("{prefix}-{}-{}", name.unwrap_or_default(), (replicas + surge).saturating_sub(1));
        if last.len() > LONGEST_NAME && document.is_sound("/prefix") {
            document.add(pointer, format!("the node name {last} is longer than {LONGEST_NAME} characters. Shorten the prefix or the group's name."));
        }
        nodes += replicas;
        if group["maxUnavailable"] == 0 && group["maxSurge"].as_u64().unwrap_or(0) == 0 {
            let message = "with 0, no node could ever be changed. Set it to 1 or more, or give the group a `maxSurge`.";
            document.add(format!("{pointer}/maxUnavailable"), message);
        }
        for (index, zone) in
            texts(document, &format!("{pointer}/zones")).iter().enumerate().filter(|(_, zone)| !zones.contains(zone))
        {
            document.add(
                format!("{pointer}/zones/{index}"),
                format!("`{zone}` is not among the cluster's `zones`. {}", suggestion(zone, &zones)),
            );
        }
        node_template::check(document, &format!("{pointer}/nodeTemplate"));
        if let Some(source) = group["cloudConfig"].as_str() {
            document.note(&format!("{pointer}/cloudConfig"), CloudConfig::new(source.to_owned()));
        }
    }
    if nodes > MOST_NODES.into() {
        document.add("/nodeGroups", format!("the cluster has {nodes} nodes, and the limit is {MOST_NODES}"));
    }
}

fn hook_timeout(document: &mut Document) -> Duration {
    let typed = document.typed("/hooks/timeout").map(str::to_owned);
    if let Some(seconds) = document.value.pointer_mut("/hooks/timeout").filter(|value| value.is_number()) {
        *seconds = typed.unwrap_or(seconds.to_string()).into();
    }
    let text = document.value["hooks"]["timeout"].as_str().unwrap_or("10m").to_owned();
    let parsed = duration(&text).ok().filter(|timeout| !timeout.is_zero());
    document
        .note("/hooks/timeout", parsed.with_context(|| format!("`{text}` is not a duration such as 90s or 10m")))
        .unwrap_or_default()
}

fn group(section: GroupSection, cluster_zones: &[String]) -> Result<Group> {
    let max_surge = section.max_surge.unwrap_or(0) as usize;
    Ok(Group {
        name: section.name.unwrap_or_else(|| MASTERS.to_owned()),
        replicas: section.replicas,
        instance_class: section.instance_class,
        zones: if section.zones.is_empty() { cluster_zones.to_vec() } else { section.zones },
        max_unavailable: section.max_unavailable.unwrap_or((max_surge == 0).into()) as usize,
        max_surge,
        cloud_config: section.cloud_config.map(CloudConfig::new).transpose()?,
        node_template: section.node_template,
    })
}

impl Document {
    pub(super) fn note<T>(&mut self, pointer: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(pointer, format!("{error:#}"))).ok()
    }

    /// Fails with every problem so far, or with the place at which the value is not a `T`.
    pub(super) fn decode<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.finish()?;
        let decoded = serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let steps = error.path().iter().map(|step| format!("/{}", step.to_string().trim_matches(['[', ']'])));
            (steps.collect::<String>(), error.into_inner().to_string())
        });
        let decoded = decoded.map_err(|(pointer, message)| self.add(pointer, message)).ok();
        self.finish()?;
        decoded.context("a value that has no problem decodes")
    }
}
