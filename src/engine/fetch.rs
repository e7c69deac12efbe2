//! Downloading OpenTofu, for a computer that has no engine.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use tempfile::NamedTempFile;
use url::{Host, Url};

use super::{Kind, zip};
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
    /// Download without asking the operator.
    pub agreed: bool,
}

/// This computer's name in the release, and the SHA-256 of its ZIP archive. The checksums go with [`VERSION`]; they
/// are those in `opentofu.hcl` of github.com/cashapp/hermit-packages.
fn platform() -> Result<(&'static str, &'static str)> {
    use std::env::consts::{ARCH, OS};
    Ok(match (OS, ARCH) {
        ("linux", "x86_64") => ("linux_amd64", "901121681e751574d739de5208cad059eddf9bd739b575745cf9e3c961b28a13"),
        ("linux", "aarch64") => ("linux_arm64", "1b79f8fe3cbf7ac0540507bb6bd0ecab1675c78393bbf492867eaabb79840eec"),
        ("macos", "x86_64") => ("darwin_amd64", "511d2b9953971b686eea76e86b316e80b7187ad467edfc7e08f7ab05c225b075"),
        ("macos", "aarch64") => ("darwin_arm64", "ce81702643dcdea497259b4de4639d9ee73746560683b9d2b778aae8f7d62827"),
        _ => fail!(InvalidInput, "hullctl can't download OpenTofu for {OS} on {ARCH}. Install it yourself."),
    })
}

/// The name of the archive that a mirror serves for this computer.
pub fn archive_name() -> Result<String> {
    Ok(format!("tofu_{VERSION}_{}.tar.gz", platform()?.0))
}

/// Puts `tofu` among the fetched engines, whole or not at all. The archive from [`RELEASES`] must match the checksum
/// that hullctl holds. Another mirror is trusted: its archive must match its own `SHA256SUMS`, which catches damage.
pub async fn fetch(mirror: &str, folders: &Folders) -> Result<()> {
    let pinned = (mirror.trim_end_matches('/') == RELEASES).then_some(platform()?.1);
    fetch_into(&folders.fetched_engines(), mirror, pinned).await
}

async fn fetch_into(folder: &Path, mirror: &str, pinned: Option<&str>) -> Result<()> {
    let mirror = parse_mirror(mirror)?;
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
    let (name, expected) = match pinned {
        Some(checksum) => (format!("tofu_{VERSION}_{}.zip", platform()?.0), checksum.to_owned()),
        None => {
            let (name, sums_name) = (archive_name()?, format!("tofu_{VERSION}_SHA256SUMS"));
            let Some(checksum) = checksum_of(&name, &String::from_utf8_lossy(&get(&sums_name).await?)) else {
                fail!(Refused, "{sums_name} from {origin} has no checksum for {name}. Check --engine-mirror.");
            };
            (name, checksum)
        }
    };
    let archive = get(&name).await?;
    let found = digest(&archive);
    if found != expected {
        fail!(
            Refused,
            "{name} from {origin} has the checksum {found}, and should have {expected}. Nothing was installed."
        );
    }
    let (unpack, into) = (if pinned.is_some() { unpack_zip } else { unpack_tar }, folder.to_owned());
    tokio::task::spawn_blocking(move || unpack(&archive, &into))
        .await?
        .with_context(|| format!("can't unpack {name}"))?;
    tracing::info!("Its checksum is right. It is kept in {}.", folder.display());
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

fn unpack_zip(archive: &[u8], folder: &Path) -> Result<()> {
    install(zip::entry(archive, Kind::Tofu.program())?, folder)
}

fn unpack_tar(archive: &[u8], folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.path()? == Path::new(Kind::Tofu.program()) && entry.header().entry_type().is_file() {
            return install(entry, folder);
        }
    }
    bail!("it holds no file `tofu`")
}

fn install(mut program: impl Read, folder: &Path) -> Result<()> {
    create_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    std::io::copy(&mut program, &mut file)?;
    file.as_file().set_permissions(Permissions::from_mode(0o700))?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path().persist(folder.join(Kind::Tofu.program()))?)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    fn zip_of(files: &[(&str, &str)]) -> Result<Vec<u8>> {
        let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
        for (name, text) in files {
            let (mut entry, config) =
                archive.new_file(*name).compression_method(rawzip::CompressionMethod::DEFLATE).start()?;
            let mut writer = config.wrap(flate2::write::DeflateEncoder::new(&mut entry, Default::default()));
            std::io::copy(&mut text.as_bytes(), &mut writer)?;
            let (encoder, descriptor) = writer.finish()?;
            encoder.finish()?;
            entry.finish(descriptor)?;
        }
        Ok(archive.finish()?)
    }

    /// The URL of a server on loopback that answers one request with `body`.
    async fn serve_once(body: Vec<u8>) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            lines.get_mut().write_all(&[head.into_bytes(), body].concat()).await.unwrap();
        });
        url
    }

    #[tokio::test]
    async fn only_the_archive_with_the_pinned_checksum_is_installed() {
        let [genuine, other] = ["genuine", "other"].map(|text| zip_of(&[("LICENSE", ""), ("tofu", text)]).unwrap());
        let (folder, pinned) = (tempfile::tempdir().unwrap(), digest(&genuine));
        let refusal = fetch_into(folder.path(), &serve_once(other).await, Some(&pinned)).await.unwrap_err();
        assert_eq!((Code::of(&refusal), folder.path().read_dir().unwrap().count()), (Code::Refused, 0));
        fetch_into(folder.path(), &serve_once(genuine).await, Some(&pinned)).await.unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join("tofu")).unwrap(), "genuine");
    }

    #[test]
    fn a_mirror_needs_tls_unless_it_is_on_loopback() {
        for url in [RELEASES, "http://127.0.0.1:1/x", "http://[::1]:1", "http://localhost:1"] {
            assert!(parse_mirror(url).is_ok(), "{url}");
        }
        for url in ["http://mirror.example", "http://localhost.example", "/srv/mirror", "file:///srv/mirror"] {
            assert_eq!(Code::of(&parse_mirror(url).unwrap_err()), Code::InvalidInput, "{url}");
        }
    }
}
