//! A root module's files, held in memory so that the store can keep them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hcl::edit::Span;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::pins::LOCK_FILE;
use super::{Pins, tfvars};
use crate::error::fail;
use crate::files;

/// In the name of a folder that hullctl has added for one root module.
pub(super) const GENERATED: &str = ".hullctl-";
const STATE_PLUGINS: &str = "hullctl_state_plugins";

/// One file of a [`ModuleSource`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// Its bytes.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub content: Vec<u8>,
    /// Whether it is written with the permission to execute.
    pub executable: bool,
}

/// A root module with the whole provider folder around it, whose child modules it may call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModuleSource {
    pub(super) root: String,
    pub(super) files: BTreeMap<String, SourceFile>,
    /// The variables that it declares.
    pub(super) variables: BTreeSet<String>,
    /// Identifies the three fields above.
    pub(super) digest: String,
    /// The plugin versions of a recorded module. Current templates have none, and use the cluster's.
    pub(super) pins: Option<Pins>,
}

/// A top-level fact of a module that hullctl must know, and its line.
enum Declaration {
    Variable { name: String, sensitive: bool, ephemeral: bool },
    Backend,
}

impl ModuleSource {
    /// Refuses a module that hullctl can't drive safely. Errors give files as `origin/path`.
    pub fn new(root: &str, files: BTreeMap<String, SourceFile>, origin: &str) -> Result<Self> {
        let mut variables = BTreeSet::new();
        for (path, file) in directly_in(root, &files) {
            let found = declarations(path, &file.content).with_context(|| format!("can't read {origin}/{path}"))?;
            for (line, declaration) in found {
                let place = format!("{origin}/{path}{}", line.map(|line| format!(":{line}")).unwrap_or_default());
                match declaration {
                    Declaration::Backend => fail!(
                        InvalidInput,
                        "{place}: a module must have no backend or cloud block, since hullctl keeps each unit's state. \
                         Remove it, and set `state.store` in the cluster file."
                    ),
                    Declaration::Variable { name, sensitive: false, .. } if name == "secrets" => fail!(
                        InvalidInput,
                        "{place}: the variable `secrets` would show in plans and logs. Declare it `sensitive = true`."
                    ),
                    Declaration::Variable { name, .. } => variables.insert(name),
                };
            }
        }
        let digest = files::digest(serde_json::to_vec(&(root, &files))?);
        Ok(Self { root: root.to_owned(), files, variables, digest, pins: None })
    }

    /// Whether the root module has a variable of this name.
    pub fn declares(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// Whether it has a variable that a saved plan leaves out.
    pub(super) fn has_ephemeral_variables(&self) -> bool {
        let mut found =
            directly_in(&self.root, &self.files).flat_map(|(path, file)| declarations(path, &file.content)).flatten();
        found.any(|(_, found)| matches!(found, Declaration::Variable { ephemeral: true, .. }))
    }

    /// A file of the root module.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.files.get(&format!("{}/{name}", self.root)).map(|file| file.content.as_slice())
    }

    /// The files that are the same for whichever root module runs.
    pub(super) fn shared_files(&self) -> impl Iterator<Item = (&String, &SourceFile)> {
        let is_in_a_module = |name: &str| {
            let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
            directly_in(folder, &self.files).any(|(path, _)| is_configuration(path))
        };
        let is_one_modules = move |name: &str| name.ends_with(LOCK_FILE) || tfvars::is_auto_loaded(name);
        self.files
            .iter()
            .filter(move |(name, _)| !(name.contains(GENERATED) || is_one_modules(name) && is_in_a_module(name)))
    }

    pub(super) fn generated_files(&self) -> impl Iterator<Item = (&String, &SourceFile)> {
        self.files.iter().filter(|(name, _)| name.contains(GENERATED))
    }

    /// The root module's variable files that the engine reads by itself.
    pub(super) fn variable_files(&self) -> impl Iterator<Item = (&String, &SourceFile)> {
        directly_in(&self.root, &self.files).filter(|(name, _)| tfvars::is_auto_loaded(name))
    }

    /// What each lock file in the provider's folder holds, of those that can be read.
    pub(super) fn committed_pins(&self) -> impl Iterator<Item = Pins> {
        let lock_files = self.files.iter().filter(|(name, _)| name.ends_with(LOCK_FILE));
        lock_files.filter_map(|(_, file)| Pins::parse(&file.content).ok())
    }

    /// The same module, tied to these plugin versions.
    pub(crate) fn pinned(&self, pins: &Pins) -> Self {
        Self { pins: Some(pins.clone()), ..self.clone() }
    }

    /// The same module, for which `init` installs these plugins too. A module has only one `required_providers`
    /// block, so they go into an empty child.
    pub(super) fn requiring(&self, plugins: &[&String]) -> Self {
        let required =
            plugins.iter().enumerate().map(|(n, address)| (format!("plugin{n}"), json!({"source": address})));
        let child = json!({"terraform": {"required_providers": required.collect::<Map<_, _>>()}});
        let call = json!({"module": {STATE_PLUGINS: {"source": format!("./{STATE_PLUGINS}")}}});
        let mut source = Self { digest: files::digest(format!("{}{child}", self.digest)), ..self.clone() };
        for (ending, content) in [(".tf.json", call), ("/main.tf.json", child)] {
            let file = SourceFile { content: content.to_string().into_bytes(), executable: false };
            source.files.insert(format!("{}/{STATE_PLUGINS}{ending}", self.root), file);
        }
        source
    }

    /// The same module with one more file, which declares no variable.
    pub(crate) fn with_file(&self, name: &str, content: String) -> Self {
        let mut source = Self { digest: files::digest(format!("{}{name}{content}", self.digest)), ..self.clone() };
        source.files.insert(format!("{}/{name}", self.root), SourceFile { content: content.into(), executable: false });
        source
    }

    /// Another root module of the same provider folder, with the same plugin versions.
    pub(crate) fn beside(&self, layout: &str, name: &str) -> Option<Self> {
        let has_module = |root: &String| directly_in(root, &self.files).any(|(path, _)| is_configuration(path));
        let root = [format!("layouts/{layout}/{name}"), name.to_owned()].into_iter().find(has_module)?;
        Some(Self { pins: self.pins.clone(), ..Self::new(&root, self.files.clone(), "").ok()? })
    }

    /// Identifies the files and the pins.
    pub fn id(&self) -> String {
        self.id_with(self.pins.as_ref())
    }

    /// What `id` would be with other pins.
    pub(crate) fn id_with(&self, pins: Option<&Pins>) -> String {
        files::digest(format!("{}{}", self.digest, json!(pins)))
    }

    /// The files that `folder` doesn't have as they are here. The lock file is the engine's to change.
    pub(super) fn missing_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a String, &'a SourceFile)> {
        let is_there = move |name: &str, file: &SourceFile| {
            std::fs::read(folder.join(name)).is_ok_and(|found| found == file.content)
        };
        self.files.iter().filter(move |(name, file)| !name.ends_with(LOCK_FILE) && !is_there(name, file))
    }

    pub(super) fn write_to(&self, folder: &Path) -> Result<()> {
        for (name, file) in self.missing_in(folder) {
            let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(stays_inside, "the template file {name} is outside its folder");
            let path = folder.join(name);
            files::write_atomically(&path, &file.content)?;
            if file.executable {
                std::fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            }
        }
        Ok(())
    }
}

fn directly_in<'a>(
    folder: &'a str,
    files: &'a BTreeMap<String, SourceFile>,
) -> impl Iterator<Item = (&'a String, &'a SourceFile)> {
    files.iter().filter(move |(path, _)| Path::new(path).parent() == Some(Path::new(folder)))
}

/// Whether an engine reads this file as configuration.
pub fn is_configuration(path: &str) -> bool {
    let hidden = path.rsplit('/').next().is_some_and(|name| name.starts_with(['.', '#']));
    !hidden && [".tf", ".tofu"].iter().any(|ending| path.trim_end_matches(".json").ends_with(ending))
}

/// The line of a backend or cloud block in HCL. A text that doesn't parse has none, and is left to the engine.
pub fn backend_line(text: &str) -> Option<usize> {
    hcl_declarations(text).ok()?.into_iter().find(|(_, found)| matches!(found, Declaration::Backend))?.0
}

/// The variables that a `.tf` file declares as sensitive.
pub fn sensitive_variables(text: &str) -> Vec<String> {
    let name = |(_, found)| match found {
        Declaration::Variable { name, sensitive: true, .. } => Some(name),
        _ => None,
    };
    hcl_declarations(text).into_iter().flatten().filter_map(name).collect()
}

fn declarations(path: &str, content: &[u8]) -> Result<Vec<(Option<usize>, Declaration)>> {
    if !is_configuration(path) {
        return Ok(Vec::new());
    }
    let text = std::str::from_utf8(content)?.trim_start_matches('\u{feff}');
    if path.ends_with(".json") { json_declarations(text) } else { hcl_declarations(text) }
}

fn hcl_declarations(text: &str) -> Result<Vec<(Option<usize>, Declaration)>> {
    let body = hcl::edit::parser::parse_body(text)?;
    let line = |block: &hcl::edit::structure::Block| block.span().map(|span| text[..span.start].split('\n').count());
    let settings = body.get_blocks("terraform").flat_map(|block| block.body.blocks());
    let backends = settings
        .filter(|block| block.has_ident("backend") || block.has_ident("cloud"))
        .map(|block| (line(block), Declaration::Backend));
    let variables = body.get_blocks("variable").filter_map(|block| {
        let is = |key| block.body.get_attribute(key).and_then(|attribute| attribute.value.as_bool()) == Some(true);
        let name = block.labels.first()?.as_str().to_owned();
        Some((line(block), Declaration::Variable { name, sensitive: is("sensitive"), ephemeral: is("ephemeral") }))
    });
    Ok(backends.chain(variables).collect())
}

fn json_declarations(text: &str) -> Result<Vec<(Option<usize>, Declaration)>> {
    /// Each level of a JSON module may be an object or a list of them.
    fn entries(value: &Value) -> Vec<(&String, &Value)> {
        match value {
            Value::Array(objects) => objects.iter().flat_map(entries).collect(),
            other => other.as_object().into_iter().flatten().collect(),
        }
    }
    let document: Value = serde_json::from_str(text)?;
    let mut found = Vec::new();
    for (block, content) in entries(&document) {
        for (name, body) in entries(content) {
            match (block.as_str(), name.as_str()) {
                ("terraform", "backend" | "cloud") => found.push((None, Declaration::Backend)),
                ("variable", _) => {
                    let is = |wanted| entries(body).iter().any(|(key, value)| *key == wanted && **value == true);
                    let (sensitive, ephemeral) = (is("sensitive"), is("ephemeral"));
                    found.push((None, Declaration::Variable { name: name.clone(), sensitive, ephemeral }));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(name: &str, text: &str) -> Result<ModuleSource> {
        let file = SourceFile { content: text.into(), executable: false };
        ModuleSource::new("node", [(format!("node/{name}"), file)].into(), "own")
    }

    fn refusal(name: &str, text: &str) -> String {
        let error = module(name, text).unwrap_err();
        assert_eq!(crate::error::Code::of(&error), crate::error::Code::InvalidInput);
        error.to_string()
    }

    #[test]
    fn a_backend_is_refused_with_its_place() {
        let error = module("main.tf", "# backend\nterraform {\n  backend \"s3\" {}\n}\n").unwrap_err();
        assert!(error.to_string().starts_with("own/node/main.tf:3: a module must have no backend"), "{error}");
        assert!(refusal("main.tf.json", r#"{"terraform": [{"cloud": {}}]}"#).contains("no backend or cloud"));
        assert!(refusal("main.tofu", "terraform {\n  cloud {}\n}\n").contains("no backend or cloud"));
    }

    #[test]
    fn secrets_must_be_sensitive() {
        assert!(refusal("main.tf", "variable \"secrets\" {}").contains("sensitive = true"));
        assert!(module("main.tf", "variable \"secrets\" {\r\n  sensitive = true\r\n}").unwrap().declares("secrets"));
        assert!(module("a.tf.json", r#"{"variable": {"secrets": {"sensitive": true}}}"#).unwrap().declares("secrets"));
    }
}
