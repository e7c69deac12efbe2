use anyhow::{Context, Result};
use serde_json::json;

use super::global::{App, Format};
use super::ui::{Text, counted, print_json};
use crate::config::Cluster;
use crate::error::{Code, Coded, OrCode};
use crate::store::StoreUrl;

/// Check the cluster file and its templates; needs no cloud, store or engine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl validate
  hullctl validate -f prod.yaml -o json")]
pub struct Args {}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let (read, as_json) = (read(app), app.global.output == Format::Json);
        if let Some(error) = read.as_ref().err().filter(|_| as_json) {
            print_json(&json!({"valid": false, "error": Coded::from(error)}))?;
        }
        let (name, Cluster { address, provider, layout, groups, .. }) = read?;
        let (provider, nodes) = (provider.name, groups.iter().map(|group| group.replicas as usize).sum());
        if as_json {
            let prefix = address.prefix;
            print_json(
                &json!({"valid": true, "error": null, "prefix": prefix, "provider": provider, "layout": layout, "nodes": nodes}),
            )?;
        } else {
            Text::of(format!("{name} is valid: {} on {provider}, layout {layout}.", counted(nodes, "node"))).print()?;
        }
        Ok(0)
    }
}

fn read(app: &App) -> Result<(String, Cluster)> {
    let text = app.text()?;
    let cluster = text.cluster()?;
    let address = &cluster.address;
    for url in address.mirrors.iter().chain([&address.store]) {
        StoreUrl::parse(url, &address.dir)
            .with_context(|| format!("{}: state", text.name))
            .or_code(Code::InvalidInput)?;
    }
    Ok((text.name, cluster))
}
