//! Finding the engine, and telling which one it is.

use std::fmt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::error::fail;
use crate::files::{Folders, digest, write_atomically};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Terraform,
    Tofu,
}

impl Kind {
    /// In the order in which a new cluster prefers them.
    pub const ALL: [Self; 2] = [Self::Terraform, Self::Tofu];

    pub fn program(self) -> &'static str {
        match self {
            Self::Terraform => "terraform",
            Self::Tofu => "tofu",
        }
    }

    /// The host that this engine gives to a short plugin address.
    pub fn registry(self) -> &'static str {
        match self {
            Self::Terraform => "registry.terraform.io",
            Self::Tofu => "registry.opentofu.org",
        }
    }

    fn oldest_supported(self) -> [u64; 3] {
        match self {
            Self::Terraform => [1, 5, 7],
            Self::Tofu => [1, 9, 0],
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program())
    }
}

/// No engine of the wanted name is installed.
#[derive(Debug, thiserror::Error)]
#[error("{} is not on PATH. Install it, or name an engine with --engine PATH.", .wanted.join(" or "))]
pub struct NotInstalled {
    pub wanted: Vec<String>,
}

impl NotInstalled {
    pub fn tofu_would_do(&self) -> bool {
        self.wanted.iter().any(|name| name == Kind::Tofu.program())
    }
}

/// A `terraform` or `tofu` binary of a supported version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engine {
    pub path: PathBuf,
    pub kind: Kind,
    pub version: String,
}

impl Engine {
    /// The engine that `named` gives by name or path; or else the cluster's `recorded` kind; or else the first on PATH.
    pub async fn find(named: Option<&str>, recorded: Option<Kind>, folders: &Folders) -> Result<Self> {
        let wanted = match (named, recorded) {
            (Some(name), _) if name.eq_ignore_ascii_case("opentofu") => vec![Kind::Tofu.program()],
            (Some(name), _) => vec![name],
            (None, Some(kind)) => vec![kind.program()],
            (None, None) => Kind::ALL.map(Kind::program).to_vec(),
        };
        match wanted.iter().find_map(|name| locate(name, folders)) {
            Some(path) => Self::identify(std::path::absolute(path)?, folders).await,
            None if wanted[0].contains('/') => fail!(InvalidInput, "the engine {} is not a program", wanted[0]),
            None => Err(NotInstalled { wanted: wanted.into_iter().map(str::to_owned).collect() }.into()),
        }
    }

    /// The start of every engine command.
    pub fn command(&self, dir: &Path) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.path);
        super::environment::apply(command.current_dir(dir));
        command
    }

    /// Asks each binary once, and remembers the answer until the file changes.
    async fn identify(path: PathBuf, folders: &Folders) -> Result<Self> {
        let remembered = folders.cache.join("engines").join(digest(format!("{path:?}{}", fingerprint(&path)?)));
        if let Some(engine) = std::fs::read(&remembered).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(engine);
        }
        let mut command = tokio::process::Command::new(&path);
        super::environment::apply(&mut command);
        let output = command.arg("version").output().await;
        let output = output.with_context(|| format!("can't run the engine {}", path.display()))?;
        let Some((kind, version)) = parse_version(&String::from_utf8_lossy(&output.stdout)) else {
            fail!(InvalidInput, "`{} version` names neither Terraform nor OpenTofu. Check --engine.", path.display());
        };
        let numbers: Vec<u64> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if numbers[..] < kind.oldest_supported()[..] {
            let oldest = kind.oldest_supported().map(|number| number.to_string()).join(".");
            fail!(InvalidInput, "{} is {kind} {version}. Install {oldest} or later.", path.display());
        }
        let engine = Self { path, kind, version };
        write_atomically(&remembered, &serde_json::to_vec(&engine)?)?;
        Ok(engine)
    }
}

fn locate(name: &str, folders: &Folders) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0);
    if name.contains('/') {
        return Some(PathBuf::from(name)).filter(runs);
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain([folders.fetched_engines()]).map(|folder| folder.join(name)).find(runs)
}

fn parse_version(output: &str) -> Option<(Kind, String)> {
    output.lines().find_map(|line| match line.trim().split_once(" v")? {
        ("Terraform", version) => Some((Kind::Terraform, version.to_owned())),
        ("OpenTofu", version) => Some((Kind::Tofu, version.to_owned())),
        _ => None,
    })
}

/// Changes whenever the file does, without reading it: the change time can't be set back.
pub(super) fn fingerprint(path: &Path) -> Result<String> {
    let meta = path.metadata().with_context(|| format!("can't read {}", path.display()))?;
    Ok(format!("{}:{}:{}.{}", meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
}
