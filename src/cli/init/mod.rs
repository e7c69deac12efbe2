mod draft;
mod interview;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use self::draft::{Draft, MARK};
use self::interview::Interview;
use super::global::{App, Global};
use super::ui::{Text, counted, print_bytes};
use crate::config::{ClusterText, Provider};
use crate::error::{Code, OrCode, fail};

/// Write a commented cluster file to begin with
#[derive(clap::Args)]
#[command(after_help = "\
It writes the file that -f names, and never overwrites one. On a terminal it
asks for what has no default; elsewhere it takes examples, marked REPLACE.

Examples:
  hullctl init --provider local      # a sandbox, which needs no account
  hullctl init --provider aws --layout with-nat --prefix prod
  hullctl init --provider openstack -f -     # print it")]
pub struct Args {
    /// aws, openstack, local, or a folder within --templates
    #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    provider: String,
    /// One of the provider's network shapes [default: its first]
    #[arg(long, value_name = "NAME")]
    layout: Option<String>,
    /// Names every resource: lower-case letters, digits and hyphens
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,
    /// A folder of your own providers, relative to the cluster file
    #[arg(long, value_name = "FOLDER")]
    templates: Option<PathBuf>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let path = &app.global.file;
        let prints = path == Path::new("-");
        if !prints && path.symlink_metadata().is_ok() {
            fail!(Refused, "{} exists, and is left as it is. Name another file with -f.", path.display());
        }
        let dir = std::path::absolute(path.with_file_name("."))?;
        let text = self.draft(&dir, app.terminal.can_ask()).or_code(Code::InvalidInput)?;
        let file = ClusterText { text, name: "the draft".to_owned(), dir };
        file.cluster().context("the cluster file would not be valid")?;
        if prints {
            return print_bytes(file.text.as_bytes()).map(|()| 0);
        }
        let written = std::fs::File::create_new(path).and_then(|mut new| new.write_all(file.text.as_bytes()));
        written.with_context(|| format!("can't write {}", path.display()))?;
        let examples = file.text.matches(MARK).count();
        let result = json!({"file": path.to_string_lossy(), "valuesToReplace": examples});
        app.print(&result, || next_steps(&app.global, examples)).map(|()| 0)
    }

    fn draft(&self, dir: &Path, asks: bool) -> Result<String> {
        let provider = Provider::find(&self.provider, self.templates.as_ref().map(|own| dir.join(own)).as_deref())?;
        let layout = provider.layout(self.layout.as_deref())?;
        Draft::new(Interview::new(asks)).cluster(&provider, layout, self.prefix.as_deref(), self.templates.as_deref())
    }
}

fn next_steps(global: &Global, examples: usize) -> Text {
    let mut text = Text::default();
    text.heading(format!("Wrote {}.", global.file.display()));
    if examples > 0 {
        text.line(format!("Give your own values on the {} marked REPLACE.", counted(examples, "line")));
    }
    text.line(format!("Look it over, then run `{}`.", global.command_line("bootstrap")));
    text
}
