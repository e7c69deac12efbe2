//! Reading Kubernetes objects from YAML.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

const LARGEST_FILE: u64 = 16 << 20;
const MOST_OBJECTS: usize = 5000;

/// Every document that is not empty.
pub(crate) fn yaml_documents(text: &str) -> Result<Vec<Value>> {
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}')) {
        let mut yaml = serde_yaml::Value::deserialize(document)?;
        yaml.apply_merge()?;
        documents.push(serde_json::to_value(yaml)?);
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Adds those of a file, or of a folder's YAML and JSON files in the order of their names.
pub(super) fn read_objects(path: &Path, objects: &mut Vec<Value>) -> Result<()> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let entry = entry.map_err(std::io::Error::from).with_context(|| format!("can't read {}", path.display()))?;
        let extension = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
        let is_manifest = entry.depth() == 0 || ["yaml", "yml", "json"].iter().any(|known| extension == *known);
        if entry.file_type().is_file() && is_manifest {
            read_file(entry.path(), objects).with_context(|| entry.path().display().to_string())?;
        }
    }
    Ok(())
}

fn read_file(path: &Path, objects: &mut Vec<Value>) -> Result<()> {
    ensure!(path.metadata()?.len() <= LARGEST_FILE, "it is larger than the limit of {} MiB", LARGEST_FILE >> 20);
    let text = String::from_utf8(std::fs::read(path)?).ok().context("it is not UTF-8 text. Save it as UTF-8")?;
    for (document, number) in yaml_documents(&text)?.into_iter().zip(1..) {
        let items = document["items"].as_array().filter(|_| document["kind"] == "List").cloned();
        for object in items.unwrap_or_else(|| vec![document]) {
            let Some([_, kind, name]) = identity(&object) else {
                bail!("document {number} is no Kubernetes object: it needs `apiVersion`, `kind` and `metadata.name`");
            };
            let is_same = |other: &Value| {
                identity(other) == identity(&object)
                    && other["metadata"]["namespace"] == object["metadata"]["namespace"]
            };
            ensure!(!objects.iter().any(is_same), "the {kind} {name} is given twice. Keep one.");
            ensure!(objects.len() < MOST_OBJECTS, "the manifests have more than the limit of {MOST_OBJECTS} objects");
            objects.push(object);
        }
    }
    Ok(())
}

fn identity(object: &Value) -> Option<[&str; 3]> {
    Some([object["apiVersion"].as_str()?, object["kind"].as_str()?, object["metadata"]["name"].as_str()?])
}
