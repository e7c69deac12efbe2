use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::global::App;
use super::ui::Text;
use crate::config::Provider;
use crate::error::{Code, OrCode, fail};

/// Work with the built-in providers' templates
#[derive(clap::Args)]
#[command(after_help = "\
To add a file to a built-in provider, you need no copy of it: write
`extends: aws` in your own provider.yaml.

Examples:
  hullctl templates export built-in
  hullctl templates export templates --provider aws")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write the built-in providers out, each into a new folder within DIR
    Export {
        /// It is made if need be
        dir: PathBuf,
        /// Only this one
        #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
        provider: Option<String>,
    },
}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let Command::Export { dir, provider } = self.command;
        let names = provider.map_or_else(Provider::built_in_names, |name| vec![name]);
        let providers = names.iter().map(|name| Provider::find(name, None)).collect::<Result<Vec<_>>>();
        let providers = providers.or_code(Code::InvalidInput)?;
        let folders: Vec<_> = providers.iter().map(|provider| dir.join(&provider.name)).collect();
        if let Some(taken) = folders.iter().find(|folder| folder.symlink_metadata().is_ok()) {
            fail!(Refused, "{} exists, and is left as it is. Name another folder.", taken.display());
        }
        for (provider, folder) in providers.iter().zip(&folders) {
            export(provider, folder).with_context(|| format!("can't write {}", folder.display()))?;
        }
        let written: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
        app.print(&json!({"folders": written}), || Text::of(format!("Wrote {}.", written.join(", ")))).map(|()| 0)
    }
}

fn export(provider: &Provider, folder: &Path) -> std::io::Result<()> {
    provider.files().try_for_each(|(name, content)| {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, content)
    })
}
