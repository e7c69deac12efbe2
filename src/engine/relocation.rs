//! Paths into a cluster's working folder, as `abspath` and `path.cwd` put them into states.
//!
//! A state may come from another computer, or from hullctl 0.2, which ran engines in its cache. The same file under
//! another folder's name is no reason to replace a machine.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use regex::Regex;
use serde_json::json;

use super::State;
use crate::files::{Folders, digest};

/// One folder of a path whose start is not known. It can't have what usually ends a path within a command.
const NAME: &str = r#"[^/\s"'\\:=,;]"#;

pub(super) struct Relocation {
    pattern: String,
    compiled: OnceLock<Regex>,
    /// Stands for the folder on any computer.
    neutral: PathBuf,
}

impl Relocation {
    pub fn new(folders: &Folders, cluster_uuid: &str) -> Self {
        let known = |folder: &Path| regex::escape(&in_json(&folder.canonicalize().unwrap_or(folder.to_owned())));
        let (work, cache, uuid) = (known(&folders.work), known(&folders.cache), regex::escape(cluster_uuid));
        let working = format!("(?:{work}|(?:/{NAME}+)*)/modules/{uuid}");
        let cached = format!("(?:{cache}|(?:/{NAME}+)*/{NAME}*hullctl{NAME}*(?:/{NAME}+)*)/modules/[0-9a-f]{{32}}");
        let neutral = format!("/HULLCTL_WORK_DIR/modules/{cluster_uuid}/{}", "0".repeat(16)).into();
        Self { neutral, pattern: format!("(?:{working}|{cached})/([0-9a-f]{{16}})"), compiled: OnceLock::new() }
    }

    /// With each such path leading into `top`.
    pub fn json<'a>(&self, text: &'a str, top: &Path) -> Cow<'a, str> {
        if !text.contains("/modules/") {
            return text.into();
        }
        let regex = self.compiled.get_or_init(|| Regex::new(&self.pattern).expect("what is not ours is escaped"));
        let (mut moved, mut copied) = (String::new(), 0);
        // Where a path starts may be a guess, so one that is right already is not touched.
        for path in regex.captures_iter(text).filter(|path| !top.ends_with(&path[1])) {
            let (whole, mark) = (path.get_match().range(), &path[1]);
            let start = proven_start(&text[copied..whole.end - mark.len() - 1], mark)
                .map_or(whole.start, |start| copied + start);
            moved += &(text[copied..start].to_owned() + &in_json(top));
            copied = whole.end;
        }
        (moved + &text[copied..]).into()
    }

    /// With each such path as it reads on every computer. [`json`](Self::json) takes that back.
    pub fn anywhere<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.json(text, &self.neutral)
    }

    /// `None` if it has no path that leads elsewhere.
    pub fn state(&self, state: &State, top: &Path) -> Result<Option<State>> {
        let text = std::str::from_utf8(state.bytes())?;
        Some(self.json(text, top)).filter(|moved| moved != text).map(|moved| State::parse(moved.as_bytes())).transpose()
    }
}

/// Where the path begins that `text` ends with. A working folder's `mark` is a digest of the path that leads to it.
fn proven_start(text: &str, mark: &str) -> Option<usize> {
    const DEEPEST: usize = 32;
    text.rmatch_indices('/')
        .take(DEEPEST)
        .map(|(start, _)| start)
        .find(|start| digest(&text[*start..]).starts_with(mark))
}

fn in_json(path: &Path) -> String {
    let quoted = json!(path.to_string_lossy()).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_into_this_clusters_folders_are_moved() {
        let folders = Folders { cache: "/my home/cache".into(), work: "/my home/work".into() };
        let (relocation, here) = (Relocation::new(&folders, "u-1"), "/my home/work/modules/u-1/aaaaaaaaaaaaaaaa");
        let moved = |text: &str| relocation.json(text, Path::new(here)).into_owned();
        let (mark, key) = ("b".repeat(16), "c".repeat(32));
        for there in [
            format!("/home/ci/.local/state/hullctl/modules/u-1/{mark}"),
            format!("/home/ci/.cache/hullctl/modules/{key}/{mark}"),
            format!("/my home/cache/modules/{key}/{mark}"),
            format!("/Users/a b/c d/modules/u-1/{}", &digest("/Users/a b/c d/modules/u-1")[..16]),
        ] {
            for around in ["{}/node/boot.sh", "/bin/sh {}/boot.sh", "file://{}", r#"{\"a\":\"x\n{}\"}"#, "PATH=/bin:{}"]
            {
                assert_eq!(moved(&around.replace("{}", &there)), around.replace("{}", here));
                assert_eq!(moved(&relocation.anywhere(&around.replace("{}", &there))), around.replace("{}", here));
            }
        }
        let others = [format!("/srv/modules/u-2/{mark}"), format!("https://example.com/modules/{key}/{mark}")];
        for kept in others.into_iter().chain([format!("s3://bucket{here}")]) {
            assert_eq!(moved(&kept), kept);
        }
    }
}
