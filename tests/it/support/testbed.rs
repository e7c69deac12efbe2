//! The real servers that `scripts/test` provides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn required(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this test with scripts/test"))
}

/// The administrator's kubeconfig for an API server that all tests share.
pub fn kubeconfig() -> PathBuf {
    required("TESTBED_KUBECONFIG").into()
}

/// The variables that a testbed's `env` file exports.
pub fn exported(file: &Path) -> BTreeMap<String, String> {
    let text = std::fs::read_to_string(file).unwrap();
    let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// An empty AWS emulator of this test's own.
pub struct Moto {
    dir: TempDir,
    pub env: BTreeMap<String, String>,
    testbed: &'static str,
    /// What a program must be started through to reach it.
    pub launcher: Vec<String>,
}

impl Moto {
    pub fn start() -> Self {
        let mut moto = Self::up("aws-cloud");
        moto.env = exported(&moto.dir.path().join("env"));
        moto
    }

    /// One whose instances boot, in a network of its own.
    pub fn booting() -> Self {
        let cache = required("BOOTING_CLOUD_CACHE");
        let mut moto = Self::up("booting-cloud");
        moto.env = [("BOOTING_CLOUD_CACHE", cache.as_str()), ("AWS_REGION", "us-east-1")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        moto.launcher =
            [&moto.script_path(), Path::new("run"), moto.dir.path()].map(|word| word.display().to_string()).into();
        moto
    }

    fn up(testbed: &'static str) -> Self {
        let moto = Self { dir: TempDir::new().unwrap(), env: BTreeMap::new(), testbed, launcher: Vec::new() };
        assert!(moto.script("up"), "moto did not start");
        moto
    }

    pub fn folder(&self) -> &Path {
        self.dir.path()
    }

    fn script_path(&self) -> PathBuf {
        repository().join("scripts/testbeds").join(self.testbed)
    }

    pub fn endpoint(&self) -> &str {
        &self.env["AWS_ENDPOINT_URL"]
    }

    fn script(&self, verb: &str) -> bool {
        Command::new(self.script_path()).arg(verb).arg(self.dir.path()).status().is_ok_and(|status| status.success())
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        self.script("down");
    }
}
