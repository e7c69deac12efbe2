mod draft;
mod interview;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use self::draft::{Draft, Kubernetes, MARK, STORE};
use self::interview::{Interview, SSH_KEY};
use super::global::{App, Global, store_url};
use super::ui::{Text, counted, print_bytes};
use crate::config::{ClusterText, Provider, StoreUrl};
use crate::error::{Code, OrCode, fail};

/// Write a commented cluster file to begin with
#[derive(clap::Args)]
#[command(after_help = "\
It writes the file that -f names, and never overwrites one. On a terminal it
asks for what has no default, can't be changed later or is needed to get in.
Elsewhere it takes examples, marked REPLACE, and the store from --state.
For aws and openstack, the file has hullctl install Kubernetes.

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
    /// The public key that gets into the machines, or its file
    #[arg(long, value_name = "FILE|KEY")]
    ssh_key: Option<String>,
    /// A folder of your own providers, relative to the cluster file
    #[arg(long, value_name = "FOLDER")]
    templates: Option<PathBuf>,
    /// Write a file for the machines alone
    #[arg(long)]
    no_kubernetes: bool,
}

impl Args {
    pub fn run(self, app: &App) -> Result<u8> {
        let [path] = &app.global.files[..] else { fail!(InvalidInput, "init writes one file. Give -f once.") };
        let prints = path == Path::new("-");
        if !prints && path.symlink_metadata().is_ok() {
            fail!(Refused, "{} exists, and is left as it is. Name another file with -f.", path.display());
        }
        let dir = std::path::absolute(path.with_file_name("."))?;
        let (text, kubernetes) = self.draft(&dir, app).or_code(Code::InvalidInput)?;
        let file = ClusterText { text, name: "the draft".to_owned(), dir };
        let cluster = file.cluster().context("the cluster file would not be valid")?;
        let key = SSH_KEY.trim_start_matches("settings.");
        let takes_key = cluster.provider.manifest.settings.is_some_and(|schema| schema["properties"][key].is_object());
        if takes_key && !cluster.settings.contains_key(key) && kubernetes != Kubernetes::Installed {
            tracing::warn!("The file has no {SSH_KEY}. Machines that are made without one never get it.");
        } else if !takes_key && self.ssh_key.is_some() {
            fail!(InvalidInput, "the provider {} takes no SSH key. Leave out --ssh-key.", self.provider);
        }
        if prints {
            return print_bytes(file.text.as_bytes()).map(|()| 0);
        }
        let written = std::fs::File::create_new(path).and_then(|mut new| new.write_all(file.text.as_bytes()));
        written.with_context(|| format!("can't write {}", path.display()))?;
        let in_use = file.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let examples = in_use.filter(|line| line.ends_with(MARK)).count();
        let result = json!({"file": path.to_string_lossy(), "valuesToReplace": examples});
        app.print(&result, || next_steps(&app.global, examples)).map(|()| 0)
    }

    fn draft(&self, dir: &Path, app: &App) -> Result<(String, Kubernetes)> {
        let provider = Provider::find(&self.provider, self.templates.as_ref().map(|own| dir.join(own)).as_deref())?;
        // The flag's folder is relative to the current one, and the file's to the file.
        let store = app.global.state.as_deref().map(|url| store_url(url, "--state")).transpose()?;
        let given = [(SSH_KEY, self.ssh_key.clone()), (STORE, store.map(|url| relative(url, dir)))];
        let given = given.into_iter().filter_map(|(path, answer)| Some((path, answer?))).collect();
        let kubernetes = Kubernetes::of(&provider, !self.no_kubernetes);
        let draft = Draft::new(Interview::new(app.terminal.can_ask(), given), kubernetes);
        let text =
            draft.cluster(&provider, self.layout.as_deref(), self.prefix.as_deref(), self.templates.as_deref())?;
        Ok((text, kubernetes))
    }
}

fn relative(store: StoreUrl, dir: &Path) -> String {
    match &store {
        StoreUrl::Folder(folder) if folder != dir => folder.strip_prefix(dir).unwrap_or(folder).display().to_string(),
        _ => store.to_string(),
    }
}

fn next_steps(global: &Global, examples: usize) -> Text {
    let mut text = Text::default();
    text.heading(format!("Wrote {}.", global.files[0].display()));
    if examples > 0 {
        text.line(format!("Give your own values on the {} marked REPLACE.", counted(examples, "line")));
    }
    text.line(format!("Look it over, then run `{}`.", global.command_line("bootstrap")));
    text
}
