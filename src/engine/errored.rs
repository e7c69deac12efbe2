//! `errored.tfstate`: the last state of an engine that could write it only to its working directory. All of a module's
//! units share that file's name, so only its lineage tells whose it is.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::State;
use crate::files;

const ERRORED: &str = "errored.tfstate";
/// In the folder of an apply: where its engine runs.
const ENGINE_DIR: &str = "engine-dir";

/// Before an engine changes the state `before` in `dir`. A file from an earlier apply would be taken for this one's.
/// `folder` gets a note for [`rescue`], which may be the work of a later run.
pub(super) fn prepare(dir: &Path, before: &State, folder: &Path) -> Result<()> {
    if let Some((stale, _)) = find(dir, before) {
        std::fs::remove_file(&stale).with_context(|| format!("can't remove {}", stale.display()))?;
    }
    files::write(&folder.join(ENGINE_DIR), dir.as_os_str().as_encoded_bytes())
}

/// Once the engine has ended: moves its file, if it left one, to `place`.
pub fn rescue(folder: &Path, before: &State, place: &Path) -> Result<()> {
    let dir = std::fs::read(folder.join(ENGINE_DIR)).map(|dir| PathBuf::from(OsString::from_vec(dir)));
    let Some((file, state)) = dir.ok().and_then(|dir| find(&dir, before)) else { return Ok(()) };
    let _ = std::fs::set_permissions(&file, Permissions::from_mode(0o600));
    // Renaming needs no room, which the disk may lack.
    if std::fs::rename(&file, place).is_err() {
        files::write_atomically(place, state.bytes())
            .with_context(|| format!("the newest state is in {}: keep it with `hullctl state push`", file.display()))?;
        std::fs::remove_file(file)?;
    }
    Ok(())
}

fn find(dir: &Path, before: &State) -> Option<(PathBuf, State)> {
    let file = dir.join(ERRORED);
    let state = State::parse(std::fs::read(&file).ok()?).ok()?;
    (state.lineage() == before.lineage()).then_some((file, state))
}
