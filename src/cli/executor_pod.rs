use anyhow::Result;

use super::global::App;
use crate::pod::executor::serve;

/// What a Pod of `--executor kubernetes` runs
#[derive(clap::Args)]
pub struct Args {
    /// The version of the hullctl that started the Pod
    #[arg(long)]
    started_by: String,
    #[arg(long, env = "HULLCTL_POD_NAMESPACE")]
    namespace: String,
    #[arg(long, env = "HULLCTL_POD_NAME")]
    pod: String,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        serve(&self.started_by, &self.namespace, &self.pod, app.shutdown()?.token()).await.map(|()| 0)
    }
}
