use anyhow::{Context, Result};

use super::global::App;
use super::ui::Text;
use crate::store::StoreUrl;

/// Check the cluster file and its templates; needs no cloud, store or engine
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let text = app.text()?;
        let cluster = text.cluster()?;
        let address = &cluster.address;
        for url in address.mirrors.iter().chain([&address.store]) {
            StoreUrl::parse(url, &address.dir).with_context(|| format!("{}: state", text.name))?;
        }
        let nodes: u32 = cluster.groups.iter().map(|group| group.replicas).sum();
        Text::of(format!(
            "{} is valid: {nodes} nodes on {}, layout {}.",
            text.name, cluster.provider.name, cluster.layout
        ))
        .print()?;
        Ok(0)
    }
}
