use anyhow::Result;

use super::ui::print_json;
use crate::config::editor_schema;

/// Print the cluster file's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  hullctl schema > cluster.schema.json
and begin cluster.yaml with the line
  # yaml-language-server: $schema=cluster.schema.json")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<u8> {
        print_json(&editor_schema()?).map(|()| 0)
    }
}
