//! Reading one file of a ZIP archive.

use std::io::Read;

use anyhow::{Result, bail};
use flate2::read::DeflateDecoder;

/// The content of the file `name`, which must be deflated.
pub(super) fn entry<'a>(archive: &'a [u8], name: &str) -> Result<impl Read + use<'a>> {
    let zip = rawzip::ZipArchive::from_slice(archive)?;
    let mut entries = zip.entries();
    while let Some(entry) = entries.next_entry()? {
        if entry.file_path().as_ref() == name.as_bytes() {
            let (start, end) = zip.get_entry(entry.wayfinder())?.compressed_data_range();
            return Ok(DeflateDecoder::new(&archive[start.try_into()?..end.try_into()?]));
        }
    }
    bail!("the archive has no file `{name}`")
}
