//! What hullctl needs of the process that it runs in.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most that macOS grants.
const OPEN_FILES: u64 = 10_240;

/// Sixty engines with their plugin connections, their hooks and a shared store need more than the 256 that macOS
/// starts with.
pub fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// Makes `ring` the process's TLS provider, unless the program has chosen one. Clients panic without any.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the one provider that is built in")]
pub fn install_tls_provider() {
    let _already_chosen = rustls::crypto::ring::default_provider().install_default();
}
