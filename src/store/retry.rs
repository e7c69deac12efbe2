//! Waiting for a store that has dropped out.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};

use super::Conflict;
use crate::error::Code;

/// Repeats a write with back-off for about `patience`, unless no repetition can help it.
pub async fn retry_write<T, F: Future<Output = Result<T>>>(patience: Duration, write: impl FnMut() -> F) -> Result<T> {
    let deadline = tokio::time::Instant::now() + patience;
    let back_off = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(3))
        .without_max_times();
    let mut said = false;
    write
        .retry(back_off)
        .when(|error| may_pass(error) && tokio::time::Instant::now() < deadline)
        .notify(|error, _| {
            if !std::mem::replace(&mut said, true) {
                tracing::warn!("{error:#}; trying again for up to {}", humantime::format_duration(patience));
            }
        })
        .await
}

fn may_pass(error: &anyhow::Error) -> bool {
    let lasting =
        [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::StorageFull, ErrorKind::NotADirectory];
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    matches!(Code::of(error), Code::Other | Code::Store)
        && !error.is::<Conflict>()
        && !causes.any(|cause| lasting.contains(&cause.kind()))
}
