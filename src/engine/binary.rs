//! Finding the engine, and telling which one it is.

use std::fmt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::error::fail;
use crate::files::{self, Folders, digest, write_atomically};

/// Every engine is larger, and every shim that has an engine's name is smaller.
const SMALLEST_ENGINE: u64 = 40 << 20;

/// Which of the two engines it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// HashiCorp's Terraform.
    Terraform,
    /// OpenTofu.
    Tofu,
}

impl Kind {
    /// In the order in which a new cluster prefers them.
    pub(crate) const ALL: [Self; 2] = [Self::Terraform, Self::Tofu];

    /// The name of its binary.
    pub fn program(self) -> &'static str {
        match self {
            Self::Terraform => "terraform",
            Self::Tofu => "tofu",
        }
    }

    /// The host that this engine gives to a short plugin address.
    pub(crate) fn registry(self) -> &'static str {
        match self {
            Self::Terraform => "registry.terraform.io",
            Self::Tofu => "registry.opentofu.org",
        }
    }

    /// What tells version managers which version to run: the variables of tfenv or tofuenv, which tenv reads too, of
    /// asdf and of mise; and the file that the first ones and plain scripts look for.
    fn version_choosers(self) -> ([&'static str; 3], &'static str) {
        match self {
            Self::Terraform => {
                (["TFENV_TERRAFORM_VERSION", "ASDF_TERRAFORM_VERSION", "MISE_TERRAFORM_VERSION"], ".terraform-version")
            }
            Self::Tofu => {
                (["TOFUENV_TOFU_VERSION", "ASDF_OPENTOFU_VERSION", "MISE_OPENTOFU_VERSION"], ".opentofu-version")
            }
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
    /// It may be a version manager's shim, which has to be told the version, since it runs outside the project.
    #[serde(default)]
    is_told_version: bool,
}

impl Engine {
    /// The engine that `named` gives by name or path; or else the cluster's `recorded` kind; or else the first on PATH.
    pub async fn find(named: Option<&str>, recorded: Option<Kind>, folders: &Folders) -> Result<Self> {
        Self::find_for(Path::new("."), named, recorded, folders).await
    }

    /// As [`find`](Self::find). A version manager's shim runs the version that it chooses in the folder `project`.
    pub async fn find_for(
        project: &Path,
        named: Option<&str>,
        recorded: Option<Kind>,
        folders: &Folders,
    ) -> Result<Self> {
        let wanted = match (named, recorded) {
            (Some(name), _) if name.eq_ignore_ascii_case("opentofu") => vec![Kind::Tofu.program()],
            (Some(name), _) => vec![name],
            (None, Some(kind)) => vec![kind.program()],
            (None, None) => Kind::ALL.map(Kind::program).to_vec(),
        };
        match wanted.iter().find_map(|name| locate(name, folders)) {
            Some(path) => Self::identify(std::path::absolute(path)?, project, folders).await,
            None if wanted[0].contains('/') => fail!(InvalidInput, "the engine {} is not a program", wanted[0]),
            None => Err(NotInstalled { wanted: wanted.into_iter().map(str::to_owned).collect() }.into()),
        }
    }

    /// The start of every engine command.
    pub fn command(&self, dir: &Path) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.path);
        super::environment::apply(command.current_dir(dir));
        if self.is_told_version {
            command.envs(self.kind.version_choosers().0.map(|name| (name, &self.version)));
        }
        command
    }

    /// Makes a shim that runs anywhere below `folder` choose this version.
    pub(super) fn choose_version_below(&self, folder: &Path) -> Result<()> {
        let file = folder.join(self.kind.version_choosers().1);
        if self.is_told_version {
            return write_atomically(&file, format!("{}\n", self.version).as_bytes());
        }
        let _ = std::fs::remove_file(file);
        Ok(())
    }

    /// Identifies what [`choose_version_below`](Self::choose_version_below) writes.
    pub(super) fn choice(&self) -> String {
        if self.is_told_version { self.name() } else { String::new() }
    }

    /// Asks a binary once, and remembers the answer until the file changes. A shim is asked each time.
    async fn identify(path: PathBuf, project: &Path, folders: &Folders) -> Result<Self> {
        let unknown = Self { path, kind: Kind::Terraform, version: String::new(), is_told_version: false };
        let project = if project.is_dir() { project } else { Path::new(".") };
        let chosen = if may_be_shim(&unknown.path) { Some(unknown.ask(project).await?) } else { None };
        let key = format!("{:?}{}{:?}", unknown.path, fingerprint(&unknown.path)?, chosen.as_ref().map(Self::name));
        let remembered = folders.cache.join("engines").join(digest(key));
        if let Some(engine) = std::fs::read(&remembered).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(engine);
        }
        let engine = match chosen {
            Some(chosen) => match chosen.held_to_its_version(folders).await? {
                // Its choice outside the project may change at any time.
                free if !free.is_told_version => return Ok(free),
                held => held,
            },
            None => unknown.ask(project).await?,
        };
        write_atomically(&remembered, &serde_json::to_vec(&engine)?)?;
        Ok(engine)
    }

    /// What this program says that it is, when it runs in `dir`.
    async fn ask(&self, dir: &Path) -> Result<Self> {
        let path = self.path.display();
        let output = self.command(dir).arg("version").output().await;
        let output = output.with_context(|| format!("can't run the engine {path}"))?;
        let Some((kind, version)) = parse_version(&String::from_utf8_lossy(&output.stdout)) else {
            let said = String::from_utf8_lossy(&output.stderr);
            let said: String = said.lines().take(5).map(|line| format!("\n{line}")).collect();
            fail!(InvalidInput, "`{path} version` names neither Terraform nor OpenTofu. Check --engine.{said}");
        };
        let numbers: Vec<u64> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if numbers[..] < kind.oldest_supported()[..] {
            let oldest = kind.oldest_supported().map(|number| number.to_string()).join(".");
            fail!(InvalidInput, "{path} is {kind} {version}. Install {oldest} or later.");
        }
        Ok(Self { kind, version, ..self.clone() })
    }

    /// A shim that passes on to the system's engine may refuse to be told a version, and has no need of it.
    async fn held_to_its_version(self, folders: &Folders) -> Result<Self> {
        let elsewhere = files::temporary_folder(&folders.cache.join("engines"), "")?;
        for is_told_version in [true, false] {
            let engine = Self { is_told_version, ..self.clone() };
            engine.choose_version_below(elsewhere.path())?;
            if engine.ask(elsewhere.path()).await.is_ok_and(|found| found.name() == self.name()) {
                return Ok(engine);
            }
        }
        fail!(
            InvalidInput,
            "{} runs {} in the project's folder, but not in hullctl's own. Name that binary with --engine PATH.",
            self.path.display(),
            self.name()
        );
    }

    fn name(&self) -> String {
        format!("{} {}", self.kind, self.version)
    }
}

/// Some version managers' shims are links to the manager's own large binary.
fn may_be_shim(path: &Path) -> bool {
    let target = path.canonicalize().unwrap_or_default();
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    !(Kind::ALL.iter().any(|kind| name.contains(kind.program()))
        && target.metadata().is_ok_and(|meta| meta.len() >= SMALLEST_ENGINE))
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
