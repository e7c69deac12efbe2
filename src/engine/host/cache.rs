//! Schemas on disk, one file for each plugin binary. The cache only saves time, so its failures are misses.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::protobuf::{encode, field};
use super::schema::Schema;

// A file is a CRC-32, then a message with these fields.
const PROTOCOL: u32 = 1;
const TYPES: u32 = 2;
const IDENTITIES: u32 = 3;

/// Longer than a fetch takes. A holder that has been suspended must not block other commands for good.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub struct Entry {
    folder: PathBuf,
    file: PathBuf,
}

impl Entry {
    pub fn new(folder: &Path, checksum: &str) -> Result<Self> {
        ensure!(!checksum.is_empty() && checksum.chars().all(|c| c.is_ascii_hexdigit()), "its checksum is not hex");
        Ok(Self { folder: folder.into(), file: folder.join(format!("{checksum}.schema")) })
    }

    /// The cached schema, or else what `fetch` gives. Of several processes that miss at once, one fetches.
    pub async fn get_or_fetch(&self, fetch: impl Future<Output = Result<Schema>>) -> Result<Schema> {
        if let Some(schema) = self.load() {
            return Ok(schema);
        }
        let _lock = tokio::time::timeout(LOCK_PATIENCE, self.lock()).await;
        if let Some(schema) = self.load() {
            return Ok(schema);
        }
        let schema = fetch.await?;
        let _ = self.store(&schema);
        Ok(schema)
    }

    async fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.file.with_extension("lock"))?;
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(file)
    }

    fn load(&self) -> Option<Schema> {
        let content = Bytes::from(fs::read(&self.file).ok()?);
        let (_, message) = content.split_first_chunk().filter(|(sum, message)| **sum == crc(message))?;
        let part = |number| Some(content.slice_ref(field(message, number).ok()??));
        let schema = Schema { protocol: *part(PROTOCOL)?.first()?, types: part(TYPES)?, identities: part(IDENTITIES) };
        let _ = File::open(&self.file).and_then(|file| file.set_modified(SystemTime::now()));
        Some(schema)
    }

    fn store(&self, schema: &Schema) -> io::Result<()> {
        let identities = schema.identities.as_ref().map(|message| encode(IDENTITIES, message)).unwrap_or_default();
        let message = [encode(PROTOCOL, &[schema.protocol]), encode(TYPES, &schema.types), identities].concat();
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&crc(&message))?;
        file.write_all(&message)?;
        file.persist(&self.file)?;
        Ok(())
    }
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn schema() -> Schema {
        Schema { protocol: 6, types: "types".into(), identities: Some(Bytes::new()) }
    }

    async fn get(entry: &Entry, fetches: &Cell<u32>) {
        let fetch = async {
            fetches.set(fetches.get() + 1);
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(schema())
        };
        assert_eq!(entry.get_or_fetch(fetch).await.unwrap(), schema());
    }

    #[tokio::test(start_paused = true)]
    async fn concurrent_misses_fetch_once() {
        let (folder, fetches) = (tempfile::tempdir().unwrap(), Cell::new(0));
        let entry = Entry::new(&folder.path().join("new"), "ab12").unwrap();
        tokio::join!(get(&entry, &fetches), get(&entry, &fetches), get(&entry, &fetches));
        assert_eq!(fetches.get(), 1);
    }

    #[test]
    fn a_damaged_file_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry::new(folder.path(), "ab12").unwrap();
        entry.store(&schema()).unwrap();
        let whole = fs::read(&entry.file).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&entry.file, damaged).unwrap();
                assert_eq!(entry.load(), None);
            }
        }
    }

    #[test]
    fn a_hit_marks_the_file_as_used() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry::new(folder.path(), "ab12").unwrap();
        entry.store(&schema()).unwrap();
        File::open(&entry.file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(entry.load(), Some(schema()));
        assert!(entry.file.metadata().unwrap().modified().unwrap() > SystemTime::UNIX_EPOCH);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_that_cannot_be_written_only_costs_time() {
        let (not_a_folder, fetches) = (tempfile::NamedTempFile::new().unwrap(), Cell::new(0));
        let entry = Entry::new(not_a_folder.path(), "ab12").unwrap();
        get(&entry, &fetches).await;
        get(&entry, &fetches).await;
        assert_eq!(fetches.get(), 2);
    }

    #[test]
    fn a_checksum_cannot_name_another_folder() {
        assert_eq!(Entry::new(Path::new("cache"), "../ab12").err().unwrap().to_string(), "its checksum is not hex");
    }
}
