//! The files that hold all that a failed engine or hook has printed, of which an error quotes only a little.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::files;

/// The most that one log holds. Its disk also has the states that are not saved yet.
pub const LONGEST: u64 = 128 << 20;
const KEPT_OF_EACH_NAME: usize = 5;
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

/// Stores what `write` gives as the newest log of that name, and removes old ones. `None` if it can't be written.
pub fn keep(folder: &Path, name: &str, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Option<PathBuf> {
    files::create_folder(folder).ok()?;
    let file = NamedTempFile::new_in(folder).ok()?;
    let mut log = Capped::new(BufWriter::new(file.as_file()), LONGEST);
    write(&mut log).ok()?;
    log.finish().ok()?;
    let path = folder.join(format!("{}-{name}.log", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    file.persist(&path).ok()?;
    remove_old(folder, name);
    Some(path)
}

/// The name that [`keep`] was given for this log.
pub fn name_of(log: &Path) -> Option<&str> {
    Some(log.file_name()?.to_str()?.strip_suffix(".log")?.split_once("Z-")?.1)
}

fn remove_old(folder: &Path, name: &str) {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let (mut same, others): (Vec<_>, Vec<_>) = all.partition(|log| name_of(log) == Some(name));
    same.sort();
    let age = |log: &PathBuf| log.metadata().ok()?.modified().ok()?.elapsed().ok();
    let expired = others.iter().filter(|log| name_of(log).is_some() && age(log) > Some(KEPT_FOR));
    // Another run may be removing them too.
    same.iter().rev().skip(KEPT_OF_EACH_NAME).chain(expired).for_each(|log| drop(std::fs::remove_file(log)));
}

/// Passes on a text's beginning and its end, in at most `room` bytes, and says how much lay between.
pub struct Capped<W> {
    inner: W,
    room: u64,
    end: Vec<u8>,
    beyond_room: u64,
}

impl<W: Write> Capped<W> {
    const END: usize = 64 << 10;
    const NOTE: usize = 64;

    pub fn new(inner: W, room: u64) -> Self {
        Self { inner, room: room - (Self::END + Self::NOTE) as u64, end: Vec::new(), beyond_room: 0 }
    }

    pub fn finish(mut self) -> std::io::Result<W> {
        if self.beyond_room > self.end.len() as u64 {
            write!(self.inner, "\n[{} bytes are left out]\n", self.beyond_room - self.end.len() as u64)?;
        }
        self.inner.write_all(&self.end)?;
        self.inner.flush().map(|()| self.inner)
    }
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let (fitting, rest) = bytes.split_at(self.room.min(bytes.len() as u64) as usize);
        self.inner.write_all(fitting)?;
        self.room -= fitting.len() as u64;
        self.beyond_room += rest.len() as u64;
        keep_end(&mut self.end, rest, Self::END);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.inner.flush()
    }
}

/// Appends to `end`, and leaves only its last `length` bytes.
pub fn keep_end(end: &mut Vec<u8>, more: &[u8], length: usize) {
    end.extend_from_slice(more);
    end.drain(..end.len().saturating_sub(length));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_logs_of_a_name_stay_and_none_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let keep = |name| {
            std::thread::sleep(Duration::from_millis(2));
            keep(folder.path(), name, |log| log.write_all(b"text")).unwrap()
        };
        let (expired, other, foreign) = (keep("gone"), keep("a-worker-1"), folder.path().join("notes.txt"));
        for old in [&expired, &foreign] {
            files::open(old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        let logs = ["worker-1"; 7].map(keep);
        assert_eq!(logs.map(|log| log.exists()), [false, false, true, true, true, true, true]);
        assert_eq!([expired, other, foreign].map(|log| log.exists()), [false, true, true]);
    }
}
