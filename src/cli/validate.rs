use anyhow::Result;
use serde_json::json;

use super::global::{App, Format};
use super::ui::{Text, counted, print_json};
use crate::config::{Cluster, Mistake};
use crate::error::Coded;

/// Check the cluster file and its templates; needs no cloud, store or engine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl validate
  hullctl validate -f prod.yaml -o json")]
pub struct Args {}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let as_json = app.global.output == Format::Json;
        let text = app.text().or_else(|error| invalid(as_json, error, Vec::new()))?;
        let cluster = text.cluster().or_else(|error| invalid(as_json, error, text.mistakes()))?;
        cluster.warning().inspect(|warning| tracing::warn!("{warning}"));
        let Cluster { address, provider, layout, groups, .. } = cluster;
        let (provider, nodes) = (provider.name, groups.iter().map(|group| group.replicas as usize).sum());
        if as_json {
            print_json(&json!({
                "valid": true, "error": null, "mistakes": [],
                "prefix": address.prefix, "provider": provider, "layout": layout, "nodes": nodes,
            }))?;
        } else {
            let (name, nodes) = (text.name, counted(nodes, "node"));
            Text::of(format!("{name} is valid: {nodes} on {provider}, layout {layout}.")).print()?;
        }
        Ok(0)
    }
}

/// Fails with `error`, once a script has had it as JSON.
fn invalid<T>(as_json: bool, error: anyhow::Error, mut mistakes: Vec<Mistake>) -> Result<T> {
    if as_json {
        let error = Coded::from(&error);
        if mistakes.is_empty() {
            mistakes.push(Mistake { line: None, path: None, message: error.to_string() });
        }
        print_json(&json!({"valid": false, "error": error, "mistakes": mistakes}))?;
    }
    Err(error)
}
