//! Follows a Pod's log through broken connections, giving each line once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::LogParams;
use tracing::debug;

use super::blueprint::CONTAINER;

const PAUSE: Duration = Duration::from_secs(1);
const LAST_READ: Duration = Duration::from_secs(30);

pub struct Log<'a, F> {
    api: &'a Api<Pod>,
    pod: &'a str,
    on_line: F,
    latest: Option<Timestamp>,
}

impl<'a, F: FnMut(&str)> Log<'a, F> {
    pub fn new(api: &'a Api<Pod>, pod: &'a str, on_line: F) -> Self {
        Self { api, pod, on_line, latest: None }
    }

    /// A log that can't be read, as before the container starts, never fails a run.
    pub async fn follow(&mut self) -> Infallible {
        loop {
            if let Err(error) = self.read(true).await {
                debug!("can't follow the log of Pod {}: {error}", self.pod);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub async fn read_the_rest(&mut self) {
        if !matches!(tokio::time::timeout(LAST_READ, self.read(false)).await, Ok(Ok(()))) {
            debug!("can't read the end of the log of Pod {}", self.pod);
        }
    }

    async fn read(&mut self, follow: bool) -> Result<()> {
        let seen = self.latest;
        // kube rounds the time to a whole second, which may be the next.
        let since_time = seen.and_then(|seen| Timestamp::from_second(seen.as_second()).ok());
        let container = Some(CONTAINER.into());
        let params = LogParams { container, follow, since_time, timestamps: true, ..Default::default() };
        let mut stream = Box::pin(self.api.log_stream(self.pod, &params).await?);
        let mut bytes = Vec::new();
        while stream.read_until(b'\n', &mut bytes).await? > 0 {
            // An unfinished line comes whole with the next read.
            if bytes.ends_with(b"\n") || !follow {
                self.deliver(&String::from_utf8_lossy(&bytes), seen);
            }
            bytes.clear();
        }
        Ok(())
    }

    fn deliver(&mut self, stamped: &str, seen: Option<Timestamp>) {
        let Some((stamp, line)) = stamped.split_once(' ') else { return };
        let written = stamp.parse().ok();
        if written > seen {
            self.latest = self.latest.max(written);
            (self.on_line)(line.trim_end_matches(['\r', '\n']));
        }
    }
}
