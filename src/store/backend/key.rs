//! What a key may look like. Names that begin with a dot are left to the stores themselves.

use anyhow::{Result, ensure};

const RULE: &str = "each part holds letters, digits, `.`, `_` and `-`, and doesn't begin with a dot";

pub fn is_part(part: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !part.is_empty() && !part.starts_with('.') && part.bytes().all(allowed)
}

pub fn is_key(key: &str) -> bool {
    key.contains('/') && key.split('/').all(is_part)
}

pub fn check(key: &str) -> Result<()> {
    ensure!(is_key(key), "`{key}` is not a key: it begins with a cluster's prefix and `/`; {RULE}");
    Ok(())
}

pub fn check_folder(folder: &str) -> Result<()> {
    let valid = folder.strip_suffix('/').is_some_and(|path| path.split('/').all(is_part));
    ensure!(valid, "`{folder}` is not a folder of keys: it ends in `/`; {RULE}");
    Ok(())
}

pub fn check_cluster(cluster: &str) -> Result<()> {
    ensure!(is_part(cluster), "`{cluster}` is not a cluster's prefix");
    Ok(())
}

pub fn cluster_of(key: &str) -> &str {
    key.split_once('/').map_or(key, |(cluster, _)| cluster)
}
