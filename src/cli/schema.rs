use anyhow::Result;

use super::ui::print_json;
use crate::config::editor_schema;

/// Print the cluster file's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Editors find it by this first line of the cluster file:
`# yaml-language-server: $schema=cluster.schema.json`

Examples:
  hullctl schema > cluster.schema.json")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<u8> {
        print_json(&editor_schema()?).map(|()| 0)
    }
}
