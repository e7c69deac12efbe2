//! Keeps the cache and the work folder from growing for ever.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

use crate::files::Folders;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const KEEP: Duration = DAY.saturating_mul(30);

/// Removes what killed commands left, which may hold secrets.
pub(super) fn abandoned_scratch(folders: &Folders) {
    remove_unused(&folders.scratch(), Duration::from_secs(10));
}

/// Removes what no command has used for thirty days. The caller holds the lock that every `init` takes.
pub(super) fn cache(folders: &Folders) {
    for folder in ["modules", "schemas", "engines"] {
        remove_unused(&folders.cache.join(folder), KEEP);
    }
    remove_unused(&folders.logs(), KEEP);
    remove_unused(&folders.working(), KEEP);

    let links = WalkDir::new(folders.cache.join("modules")).into_iter().flatten();
    let in_use: Vec<PathBuf> = links.filter_map(|entry| std::fs::read_link(entry.path()).ok()).collect();
    // host/namespace/name/version/platform
    for package in WalkDir::new(folders.cache.join("plugins")).min_depth(5).max_depth(5).into_iter().flatten() {
        let is_linked = in_use.iter().any(|target| package.path().ends_with(last_five(target)));
        if !is_linked && is_older(package.path(), KEEP) {
            let _ = std::fs::remove_dir_all(package.path());
        }
    }
}

fn last_five(path: &Path) -> PathBuf {
    path.iter().skip(path.iter().count().saturating_sub(5)).collect()
}

/// Whoever uses an entry of `folder` holds a shared lock on it.
fn remove_unused(folder: &Path, age: Duration) {
    for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(entry) = File::open(&path)
            && is_older(&path, age)
            && entry.try_lock().is_ok()
        {
            let _ = if path.is_dir() { std::fs::remove_dir_all(&path) } else { std::fs::remove_file(&path) };
        }
    }
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|meta| meta.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_old_entries_that_nobody_uses_are_removed() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders { cache: root.path().into(), work: root.path().into() };
        let entry = |name: &str, days: u32| {
            std::fs::create_dir_all(root.path().join(name)).unwrap();
            let folder = File::open(root.path().join(name)).unwrap();
            folder.set_modified(SystemTime::now() - DAY * days).unwrap();
            folder
        };
        let names = ["modules/new", "modules/busy", "modules/old", "plugins/h/n/a/1/linux", "plugins/h/n/a/2/linux"];
        let open =
            [entry(names[0], 1), entry(names[1], 40), entry(names[2], 40), entry(names[3], 40), entry(names[4], 40)];
        open[1].lock_shared().unwrap();
        std::os::unix::fs::symlink(root.path().join(names[3]), root.path().join("modules/new/plugin")).unwrap();
        cache(&folders);
        assert_eq!(names.map(|name| root.path().join(name).exists()), [true, true, false, true, false]);
    }
}
