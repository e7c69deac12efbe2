use super::ui::print_error;
use crate::engine::host;
use crate::error::Coded;

/// Lets this program be its own provider host, which makes every later [`Session`](crate::operation::Session) many times
/// faster. Call it first in `main`: where hullctl has started the process as a host, it serves and doesn't return.
pub fn enable_provider_host() {
    let Some(served) = host::serve_if_asked() else { return };
    let failed = served.inspect_err(|error| print_error(None, &Coded::from(error))).is_err();
    std::process::exit(failed.into())
}
