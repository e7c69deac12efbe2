//! Downloading OpenTofu, for a computer that has no engine.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use tempfile::NamedTempFile;
use url::{Host, Url};

use super::Kind;
use crate::error::{Code, OrCode, fail};
use crate::files::{Folders, create_folder, digest};

/// The release that hullctl is tested with.
pub const VERSION: &str = "1.11.5";
pub const RELEASES: &str = "https://github.com/opentofu/opentofu/releases/download";

const LARGEST_DOWNLOAD: usize = 256 << 20;
const SILENCE: Duration = Duration::from_secs(60);

/// Where OpenTofu may be downloaded from, and whether that needs a question.
#[derive(Clone, Debug, Default)]
pub struct Download {
    /// Has `v<VERSION>/` with the release's files, as [`RELEASES`] has. With `None`, nothing is downloaded.
    pub mirror: Option<String>,
    pub agreed: bool,
}

/// The name of the release's archive for this computer.
pub fn archive_name() -> Result<String> {
    use std::env::consts::{ARCH, OS};
    let (os, arch) = match (OS, ARCH) {
        ("linux", "x86_64") => ("linux", "amd64"),
        ("linux", "aarch64") => ("linux", "arm64"),
        ("macos", "x86_64") => ("darwin", "amd64"),
        ("macos", "aarch64") => ("darwin", "arm64"),
        _ => fail!(InvalidInput, "hullctl can't download OpenTofu for {OS} on {ARCH}. Install it yourself."),
    };
    Ok(format!("tofu_{VERSION}_{os}_{arch}.tar.gz"))
}

/// Puts `tofu` among the fetched engines, whole or not at all. The archive must match the release's `SHA256SUMS`, which
/// comes from the same mirror: that catches damage, but the mirror itself has to be trusted.
pub async fn fetch(mirror: &str, folders: &Folders) -> Result<()> {
    let (mirror, name) = (parse_mirror(mirror)?, archive_name()?);
    let origin = mirror.origin().ascii_serialization();
    tracing::info!("Downloading OpenTofu {VERSION} from {origin}.");
    crate::system::install_tls_provider();
    let client = reqwest::Client::builder().https_only(mirror.scheme() == "https");
    let client = client.connect_timeout(SILENCE).read_timeout(SILENCE).build()?;
    let get = async |file: &str| {
        let url = format!("{}/v{VERSION}/{file}", mirror.as_str().trim_end_matches('/'));
        download(&client, &url)
            .await
            .with_context(|| format!("can't download {file} from {origin}"))
            .or_code(Code::Network)
    };
    let sums_name = format!("tofu_{VERSION}_SHA256SUMS");
    let sums = get(&sums_name).await?;
    let Some(expected) = checksum_of(&name, &String::from_utf8_lossy(&sums)) else {
        fail!(Refused, "{sums_name} from {origin} has no checksum for {name}. Check --engine-mirror.");
    };
    let archive = get(&name).await?;
    let found = digest(&archive);
    if found != expected {
        fail!(
            Refused,
            "{name} from {origin} has the checksum {found}, and should have {expected}. Nothing was installed."
        );
    }
    let folder = folders.fetched_engines();
    tokio::task::spawn_blocking(move || install(&archive, &folder))
        .await?
        .with_context(|| format!("can't unpack {name}"))?;
    tracing::info!("Its checksum is right. It is kept in {}.", folders.fetched_engines().display());
    Ok(())
}

/// Messages don't quote it, since it may hold a password.
fn parse_mirror(text: &str) -> Result<Url> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match Url::parse(text) {
        Ok(url) if url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url) => Ok(url),
        _ => fail!(InvalidInput, "--engine-mirror must be an https:// URL, an http:// URL on loopback, or `off`"),
    }
}

async fn download(client: &reqwest::Client, url: &str) -> Result<Vec<u8>> {
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let (mut response, mut bytes) = (response.map_err(reqwest::Error::without_url)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend_from_slice(&chunk);
        anyhow::ensure!(bytes.len() <= LARGEST_DOWNLOAD, "it is larger than {} MiB", LARGEST_DOWNLOAD >> 20);
    }
    Ok(bytes)
}

fn checksum_of(name: &str, sums: &str) -> Option<String> {
    let mut entries = sums.lines().filter_map(|line| line.split_once(' '));
    entries.find(|(_, file)| file.trim_matches([' ', '*']) == name).map(|(sum, _)| sum.to_lowercase())
}

fn install(archive: &[u8], folder: &Path) -> Result<()> {
    let program = Path::new(Kind::Tofu.program());
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()? == program && entry.header().entry_type().is_file() {
            create_folder(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            std::io::copy(&mut entry, &mut file)?;
            file.as_file().set_permissions(Permissions::from_mode(0o700))?;
            file.as_file().sync_all()?;
            return Ok(file.into_temp_path().persist(folder.join(program))?);
        }
    }
    bail!("it holds no file `tofu`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_needs_tls_unless_it_is_on_loopback() {
        for url in [RELEASES, "http://127.0.0.1:1/x", "http://[::1]:1", "http://localhost:1"] {
            assert!(parse_mirror(url).is_ok(), "{url}");
        }
        for url in ["http://mirror.example", "http://localhost.example", "/srv/mirror", "file:///srv/mirror"] {
            assert!(parse_mirror(url).is_err(), "{url}");
        }
    }
}
