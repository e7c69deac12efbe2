//! The paths in a cluster file, each of which is relative to the file that gives it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::StoreUrl;
use super::document::Document;
use super::words::shell_word;

const PATHS: [&str; 3] = ["/templates", "/kubernetes/kubeconfig", "/executor/kubeconfig"];
const COMMANDS: [&str; 3] = ["/hooks/before", "/hooks/ready", "/hooks/after"];

/// `~` is the home folder.
pub(crate) fn resolve(path: &Path, dir: &Path) -> PathBuf {
    let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    in_home.unwrap_or_else(|| dir.join(path).components().collect())
}

impl Document {
    /// The folder of the file that gives `prefix`. A file of overrides, wherever it is, must not move the default store.
    pub fn cluster_dir(&self) -> &Path {
        self.dir_of("/prefix")
    }

    pub fn store_pointers(&self) -> Vec<String> {
        let mirrors = self.value["state"]["mirrors"].as_array().map_or(0, Vec::len);
        (0..mirrors).map(|index| format!("/state/mirrors/{index}")).chain(["/state/store".to_owned()]).collect()
    }

    /// Rewrites what files in other folders give, so that it means the same from the cluster's folder.
    pub fn anchor_paths(&mut self) {
        let manifests = self.value["kubernetes"]["manifests"].as_array().map_or(0, Vec::len);
        let manifests = (0..manifests).map(|index| format!("/kubernetes/manifests/{index}"));
        for pointer in PATHS.map(String::from).into_iter().chain(manifests) {
            self.anchor(&pointer, |path, dir| Some(resolve(Path::new(path), dir).to_str()?.to_owned()));
        }
        for pointer in self.store_pointers() {
            self.anchor(&pointer, |url, dir| Some(StoreUrl::parse(url, dir).ok()?.to_string()));
        }
        for pointer in COMMANDS {
            // The shell's code for a command that can't be run, which is not polled again.
            self.anchor(pointer, |script, dir| Some(format!("cd {} || exit 127\n{script}", shell_word(dir.to_str()?))));
        }
    }

    fn anchor(&mut self, pointer: &str, anchored: impl Fn(&str, &Path) -> Option<String>) {
        let dir = self.dir_of(pointer).to_owned();
        if dir != self.cluster_dir()
            && let Some(Value::String(text)) = self.value.pointer_mut(pointer)
            && let Some(new) = anchored(text, &dir)
        {
            *text = new;
        }
    }
}
