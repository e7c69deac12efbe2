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
}

impl Moto {
    pub fn start() -> Self {
        let mut moto = Self { dir: TempDir::new().unwrap(), env: BTreeMap::new() };
        assert!(moto.script("up"), "moto did not start");
        moto.env = exported(&moto.dir.path().join("env"));
        moto
    }

    pub fn endpoint(&self) -> &str {
        &self.env["AWS_ENDPOINT_URL"]
    }

    fn script(&self, verb: &str) -> bool {
        let script = repository().join("scripts/testbeds/aws-cloud");
        Command::new(script).arg(verb).arg(self.dir.path()).status().is_ok_and(|status| status.success())
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        self.script("down");
    }
}
