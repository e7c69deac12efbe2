use anyhow::Result;
use serde_json::json;

use super::global::{App, Format};
use super::ui::{Text, counted, print_bytes, print_json};
use crate::config::{Cluster, Mistake};
use crate::error::Coded;

/// Check the cluster file and its templates; needs no cloud, store or engine
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl validate
  hullctl validate -f prod.yaml -o json
  hullctl validate -f cluster.yaml -f prod.yaml --print")]
pub struct Args {
    /// Print the files merged into one, with the text of each `!file`
    #[arg(long)]
    print: bool,
}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let as_json = app.global.output == Format::Json;
        let text = app.text().or_else(|error| invalid(as_json, error, Vec::new()))?;
        let cluster = text.cluster().or_else(|error| invalid(as_json, error, text.mistakes()))?;
        cluster.warning().inspect(|warning| tracing::warn!("{warning}"));
        let Cluster { address, provider, layout, groups, .. } = cluster;
        let (provider, nodes) = (provider.name, groups.iter().map(|group| group.replicas as usize).sum());
        if self.print && as_json {
            print_json(&text.merged()?)?;
        } else if self.print {
            print_bytes(serde_yaml::to_string(&text.merged()?)?.as_bytes())?;
        } else if as_json {
            print_json(&json!({
                "valid": true, "error": null, "mistakes": [],
                "prefix": address.prefix, "provider": provider, "layout": layout, "nodes": nodes,
            }))?;
        } else {
            let names: Vec<_> = text.0.into_iter().map(|file| file.name).collect();
            let (name, nodes) = (names.join(" with "), counted(nodes, "node"));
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
            mistakes.push(Mistake { file: None, line: None, path: None, message: error.to_string() });
        }
        print_json(&json!({"valid": false, "error": error, "mistakes": mistakes}))?;
    }
    Err(error)
}
