//! How an operator names a store.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use url::form_urlencoded;

use super::is_dns_label;

const FORMS: &str = "a store is a folder, s3://BUCKET/PATH or kubernetes://NAMESPACE";

/// The place of one of the built-in stores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreUrl {
    /// An absolute path without `.` or `..`.
    Folder(PathBuf),
    /// `path` may be empty, and has no `/` at either end.
    S3 {
        /// The bucket's name.
        bucket: String,
        /// What all keys begin with.
        path: String,
    },
    /// Secrets in one namespace of a Kubernetes cluster.
    Kubernetes {
        /// The namespace's name.
        namespace: String,
        /// The kubeconfig's context; by default the current one.
        context: Option<String>,
    },
}

impl StoreUrl {
    /// A relative folder is taken from `relative_to`. Doesn't look whether the store exists.
    pub fn parse(text: &str, relative_to: &Path) -> Result<Self> {
        match text.split_once("://") {
            Some(("s3", rest)) => s3(rest),
            Some(("kubernetes", rest)) => kubernetes(rest),
            Some(("file", rest)) => {
                folder(rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest), relative_to)
            }
            Some((scheme, _)) => bail!("unknown kind of store `{scheme}://`; {FORMS}"),
            None => match text.split_once(':') {
                // A slip of one slash must not put shared state into a local folder.
                Some((scheme @ ("s3" | "kubernetes" | "file"), _)) => bail!("`{scheme}:` lacks its `//`; {FORMS}"),
                _ => folder(text, relative_to),
            },
        }
    }

    /// Whether other machines can reach the store.
    pub(crate) fn is_shared(&self) -> bool {
        !matches!(self, Self::Folder(_))
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "{}", path.display()),
            Self::S3 { bucket, path } if path.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, path } => write!(f, "s3://{bucket}/{path}"),
            Self::Kubernetes { namespace, context: None } => write!(f, "kubernetes://{namespace}"),
            Self::Kubernetes { namespace, context: Some(context) } => {
                // Only what parsing would misread is escaped: the contexts of EKS are full of `:` and `/`.
                let context = context.replace('%', "%25").replace('&', "%26").replace('+', "%2B");
                write!(f, "kubernetes://{namespace}?context={context}")
            }
        }
    }
}

fn folder(text: &str, relative_to: &Path) -> Result<StoreUrl> {
    ensure!(!text.trim().is_empty(), "the store's name is empty; {FORMS}");
    let path = match Path::new(text).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("can't expand `~`: HOME is not set")?.join(rest),
        Err(_) => relative_to.join(text),
    };
    let mut normal = PathBuf::new();
    for component in std::path::absolute(&path).with_context(|| format!("can't locate {text}"))?.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    Ok(StoreUrl::Folder(normal))
}

fn s3(rest: &str) -> Result<StoreUrl> {
    // Not quoted, since this is where people put keys.
    ensure!(
        !rest.contains(['@', '?', '#']),
        "an s3:// store takes no credentials or options; set AWS_PROFILE, AWS_REGION or AWS_ENDPOINT_URL_S3 instead"
    );
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    ensure!(!bucket.is_empty(), "s3://{rest} names no bucket; write s3://BUCKET/PATH");
    let is_plain = bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(is_plain, "`{bucket}` is not a bucket's name; write s3://BUCKET/PATH");
    let path = path.trim_matches('/');
    object_store::path::Path::parse(path).with_context(|| format!("s3://{rest} has an unusable path"))?;
    Ok(StoreUrl::S3 { bucket: bucket.to_owned(), path: path.to_owned() })
}

fn kubernetes(rest: &str) -> Result<StoreUrl> {
    const FORM: &str = "write kubernetes://NAMESPACE or kubernetes://NAMESPACE?context=NAME";
    let (namespace, query) = rest.split_once('?').unwrap_or((rest, ""));
    let namespace = namespace.trim_end_matches('/');
    ensure!(!namespace.is_empty(), "the store names no namespace; {FORM}");
    ensure!(is_dns_label(namespace), "`{namespace}` is not a namespace's name; {FORM}");
    let mut context = None;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        ensure!(name == "context", "unknown option `{name}`; {FORM}");
        ensure!(!value.is_empty() && context.is_none(), "`context` takes one name; {FORM}");
        context = Some(value.into_owned());
    }
    Ok(StoreUrl::Kubernetes { namespace: namespace.to_owned(), context })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<StoreUrl> {
        StoreUrl::parse(text, Path::new("/srv/clusters"))
    }

    #[test]
    fn each_spelling_has_one_normal_form_that_parses_back() {
        let home = std::env::home_dir().unwrap().join("states");
        for (text, normal) in [
            (".hullctl", "/srv/clusters/.hullctl"),
            (".", "/srv/clusters"),
            ("./a//b/../c/", "/srv/clusters/a/c"),
            ("../../../x", "/x"),
            ("~/states", home.to_str().unwrap()),
            ("file:///var/states", "/var/states"),
            ("file://localhost/var/states", "/var/states"),
            ("s3://bucket/", "s3://bucket"),
            ("s3://bucket/env=prod/a/", "s3://bucket/env=prod/a"),
            ("kubernetes://infra/", "kubernetes://infra"),
            ("kubernetes://infra?context=arn%3Aaws:eks/a%26b%2B", "kubernetes://infra?context=arn:aws:eks/a%26b%2B"),
        ] {
            let url = parse(text).unwrap();
            assert_eq!(url.to_string(), normal);
            assert_eq!(parse(normal).unwrap(), url);
            assert_eq!(url.is_shared(), !normal.starts_with('/'));
        }
    }

    #[test]
    fn a_bad_name_is_explained() {
        for (text, complaint) in [
            ("", "is empty"),
            ("gs://bucket", "unknown kind of store `gs://`"),
            ("s3:/bucket", "lacks its `//`"),
            ("s3:///path", "names no bucket"),
            ("s3://host:9000/bucket", "not a bucket's name"),
            ("s3://bucket/a/../b", "unusable path"),
            ("s3://id:hunter2@bucket", "takes no credentials"),
            ("kubernetes://", "names no namespace"),
            ("kubernetes://a/b", "not a namespace's name"),
            ("kubernetes://a?contxt=b", "unknown option `contxt`"),
            ("kubernetes://a?context=", "takes one name"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
