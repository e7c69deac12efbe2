use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hullctl::store::{Attempt, FolderStore, Holder, Store, key_lock};

use super::bed::*;
use super::suite::count;

super::for_every_store!(Bed::folder(), #[cfg(unix)]);

fn tree(root: impl AsRef<Path>) -> Vec<(String, u32, Vec<u8>)> {
    let describe = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(&root).unwrap().display().to_string();
        (
            name,
            entry.path().metadata().unwrap().permissions().mode() & 0o777,
            fs::read(entry.path()).unwrap_or_default(),
        )
    };
    walkdir::WalkDir::new(&root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
        .map(describe)
        .collect()
}

#[tokio::test]
async fn reading_and_locking_leave_no_trace() {
    let bed = Bed::folder();
    let store = bed.open();
    for key in ["demo-2/cluster.json", KEY, "demo/cluster.json"] {
        let before = tree(&bed.dir);
        assert!(store.get(key).await.unwrap().is_none());
        store.get_all("demo/units/").await.unwrap();
        store.delete("demo/history/a/1.json").await.unwrap();
        assert_eq!((store.holder("demo").await.unwrap(), store.break_lock("demo").await.unwrap()), (None, None));
        assert_eq!(tree(&bed.dir), before);
        lock(&store).await.0.release.await.unwrap();
        assert_eq!(tree(&bed.dir), before);
        store.put(key, b"x", None).await.unwrap();
    }
}

#[tokio::test]
async fn files_are_private_and_emptied_folders_go() {
    let bed = Bed::folder();
    let store = bed.open();
    store.put(KEY, b"x", None).await.unwrap();
    for (name, mode, bytes) in tree(&bed.dir) {
        assert_eq!(mode, if bytes.is_empty() { 0o700 } else { 0o600 }, "{name}");
    }
    store.delete(KEY).await.unwrap();
    assert_eq!(tree(&bed.name), [(".gitignore".into(), 0o600, b"*\n".to_vec())]);
}

#[tokio::test]
async fn git_sees_the_users_files_and_none_of_the_stores() {
    let bed = Bed::folder();
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&bed.dir);
        String::from_utf8(git.args(args).output().unwrap().stdout).unwrap()
    };
    git(&["init"]);
    fs::write(bed.dir.path().join("cluster.yaml"), "").unwrap();
    bed.open().put(KEY, b"secret", None).await.unwrap();
    let beside_the_file = FolderStore::new(&bed.dir);
    beside_the_file.put(KEY, b"secret", None).await.unwrap();
    assert_eq!(git(&["status", "--porcelain", "--untracked-files=all"]), "?? cluster.yaml\n");

    fs::write(bed.dir.path().join("demo/.gitignore"), "*.log\n").unwrap();
    assert!(complaint(beside_the_file.put("demo/a", b"secret", None).await).contains("would let git see"));
}

#[tokio::test]
async fn pruning_never_trips_a_writer_of_another_key() {
    let bed = Bed::folder();
    let churn = async |unit: usize| {
        let (store, key) = (bed.open(), format!("demo/units/{}/{unit}", unit % 2));
        for _ in 0..30 {
            store.put(&key, b"x", None).await.unwrap();
            assert!(store.list("demo/").await.unwrap().contains(&key));
            store.delete(&key).await.unwrap();
        }
    };
    join_all((0..4).map(churn)).await;
    assert!(bed.open().list("demo/").await.unwrap().is_empty());
}

#[tokio::test]
async fn racing_processes_lose_no_update() {
    if let Some(folder) = store_of_second_process() {
        return count(Arc::new(FolderStore::new(folder)), 25).await;
    }
    let bed = Bed::folder();
    let run = || succeeds(&mut second_process(&this_program(), "folder::racing_processes_lose_no_update", &bed.name));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
    assert_eq!(content(&bed.open(), KEY).await, b"100");
}

#[tokio::test]
async fn the_lock_dies_with_its_holder_and_not_before() {
    if let Some(folder) = store_of_second_process() {
        let _held = lock(&(Arc::new(FolderStore::new(folder)) as Arc<dyn Store>)).await;
        return drop(std::io::read_to_string(std::io::stdin()));
    }
    let bed = Bed::folder();
    let store = bed.open();
    let mut command =
        second_process(&this_program(), "folder::the_lock_dies_with_its_holder_and_not_before", &bed.name);
    let mut other = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    until(async || store.holder("demo").await.unwrap().is_some()).await;
    let named = try_lock(&store, &Holder::this_process("destroy")).await.err().unwrap();
    assert_eq!(named.pid, other.id());
    assert!(complaint(store.break_lock("demo").await).contains(&format!("{named}; stop that process")));

    other.kill().unwrap();
    other.wait().unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), None);
    assert_eq!(lock(&store).await.0.took_over, Some(named));
}

#[tokio::test]
async fn looking_at_the_lock_never_keeps_a_run_from_taking_it() {
    let bed = Bed::folder();
    let store = bed.open();
    let look = async {
        loop {
            store.holder("demo").await.unwrap();
        }
    };
    let take = async {
        for _ in 0..200 {
            lock(&store).await.0.release.await.unwrap();
        }
    };
    tokio::select! { _ = look => (), () = take => () }
    assert_eq!(tree(&bed.dir), []);
}

#[tokio::test]
async fn deleting_the_lock_file_loses_the_lock() {
    let bed = Bed::folder();
    let store = bed.open();
    let (first, _) = lock(&store).await;
    fs::remove_file(Path::new(&bed.name).join("demo/.lock")).unwrap();
    let (_next, second) = lock(&store).await;
    until(async || first.lost.is_cancelled()).await;
    first.release.await.unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), Some(second));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_named_and_keeps_the_old_content() {
    let bed = Bed::folder();
    let store = bed.open();
    let version = store.put(KEY, b"old", None).await.unwrap();
    let before = tree(&bed.dir);
    std::os::unix::fs::symlink("/dev/full", Path::new(&bed.name).join(KEY).with_file_name(".draft")).unwrap();
    assert!(complaint(store.put(KEY, b"new", Some(&version)).await).contains("the disk is full"));
    assert_eq!(tree(&bed.dir), before);
}

#[tokio::test]
async fn a_read_only_folder_can_be_read_and_refuses_the_rest() {
    if let Some(folder) = store_of_second_process() {
        let store = Arc::new(FolderStore::new(folder));
        let old = store.get("demo/a").await.unwrap().unwrap();
        assert_eq!(store.holder("demo").await.unwrap(), None);
        assert!(complaint(store.put("demo/a", b"new", Some(&old.version)).await).contains("read-only"));
        return assert!(complaint(store.try_lock("demo", &Holder::this_process("test")).await).contains("read-only"));
    }
    let bed = Bed::folder();
    let (root, program) = (bed.dir.path(), bed.dir.path().join("tests"));
    let store = bed.open_with(root.to_str().unwrap(), LONG);
    store.put("demo/a", b"old", None).await.unwrap();
    let chmod = |name: &str, mode| fs::set_permissions(root.join(name), Permissions::from_mode(mode)).unwrap();
    let test = "folder::a_read_only_folder_can_be_read_and_refuses_the_rest";
    let mut command = second_process(&this_program(), test, store.url());
    if rustix::process::geteuid().is_root() {
        // Modes don't bind root, and another user may not reach the build folder. A file that this process had
        // written itself could still be open in a fork, and so refuse to run.
        assert!(Command::new("cp").arg(this_program()).arg(&program).status().unwrap().success());
        chmod("tests", 0o755);
        command = second_process(&program, test, store.url());
        command.uid(65534);
    }
    [("", 0o755), ("demo/a", 0o444), ("demo", 0o555)].into_iter().for_each(|(name, mode)| chmod(name, mode));
    succeeds(&mut command);
    chmod("demo", 0o700);
    assert_eq!(content(&store, "demo/a").await, b"old");
}

#[tokio::test]
async fn any_store_can_lock_with_its_own_keys() {
    let bed = Bed::folder();
    let store = bed.open();
    let (first, second) = (Holder::this_process("first"), Holder::this_process("second"));
    let take = async |holder, ttl| key_lock::try_lock_for(store.clone(), "demo", holder, ttl).await.unwrap();
    drop(take(&first, Duration::from_secs(1)).await);
    until(async || key_lock::holder(&*store, "demo").await.unwrap().is_none()).await;
    let Attempt::Acquired(held) = take(&second, LONG).await else { panic!("the lock had expired") };
    assert_eq!(held.took_over.as_ref(), Some(&first));
    assert!(matches!(take(&first, LONG).await, Attempt::Held(named) if named == second));
    assert!(store.list("demo/").await.unwrap().is_empty());
    held.release.await.unwrap();
    assert_eq!(key_lock::holder(&*store, "demo").await.unwrap(), None);

    fs::write(Path::new(&bed.name).join("demo.lock/lease.json"), "{").unwrap();
    assert!(complaint(key_lock::try_lock(store.clone(), "demo", &first).await).contains("hullctl unlock"));
    key_lock::break_lock(&*store, "demo").await.unwrap();
    assert!(matches!(take(&first, LONG).await, Attempt::Acquired(_)));
}
