use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::flags::{Fetching, Locking};
use super::global::{App, store_url};
use super::ui::{Text, print_bytes};
use crate::config::BASE;
use crate::engine::State;
use crate::error::{Code, OrCode, fail};
use crate::operation::{Session, nodes_in_order, state};
use crate::store::Ledger;

/// Look at states, and repair or move them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl state list
  hullctl state pull demo-worker-0 > worker-0.tfstate
  hullctl state restore demo-worker-0 3
  hullctl state migrate --to s3://bucket/clusters")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the units that the store has
    List,
    /// Print a unit's state, secrets included
    Pull {
        unit: String,
        /// One that `state history` lists, in place of the current state
        #[arg(long)]
        version: Option<String>,
    },
    /// Replace a unit's state with a file's, as the next serial
    Push {
        unit: String,
        /// `-` is standard input
        #[arg(id = "state_file", value_name = "FILE")]
        file: PathBuf,
        /// Accept a state of another lineage
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        replacing: Replacing,
    },
    /// List the kept versions of a unit
    History { unit: String },
    /// Bring back a kept version, as the next serial
    Restore {
        unit: String,
        version: String,
        #[command(flatten)]
        replacing: Replacing,
    },
    /// Move the cluster to another store, or promote a mirror
    Migrate {
        /// A folder, s3://BUCKET/PATH or kubernetes://NAMESPACE
        #[arg(long, value_name = "URL")]
        to: String,
        #[command(flatten)]
        replacing: Replacing,
    },
}

#[derive(clap::Args)]
struct Replacing {
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    locking: Locking,
}

impl Replacing {
    fn on(&self, session: Session) -> Session {
        Fetching { yes: self.yes }.on(self.locking.on(session))
    }
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let text = app.text()?;
        let session = app.session(&text.address()?).await?;
        let ledger = session.ledger.clone();
        if matches!(self.command, Command::List | Command::Pull { .. } | Command::History { .. }) {
            match &self.command {
                Command::Pull { unit, .. } | Command::History { unit } => ledger.load_to_show(unit).await?,
                _ => ledger.load().await?,
            }
            // States may have been pushed ahead of a bootstrap.
            if ledger.record().is_some() || ledger.units().is_empty() {
                ledger.cluster()?;
            }
        }
        match self.command {
            Command::List => {
                print_rows(app, &["name", "group", "zone", "serial", "resources", "problem"], list(&ledger))?
            }
            Command::Pull { unit, version } => print_bytes(pull(&ledger, &unit, version).await?.bytes())?,
            Command::History { unit } => {
                print_rows(
                    app,
                    &["version", "keptAt", "serial", "resources", "before"],
                    history(&ledger, &unit).await?,
                )?;
            }
            Command::Push { unit, file, force, replacing } => {
                state::push(&replacing.on(session), &unit, read_state(&file)?, replacing.yes, force).await?;
            }
            Command::Restore { unit, version, replacing } => {
                state::restore(&replacing.on(session), &unit, &version, replacing.yes).await?;
            }
            Command::Migrate { to, replacing } => {
                let target = store_url(&to, "--to")?;
                if let Ok(cluster) = text.cluster() {
                    session.ledger.load().await?;
                    state::check_outside(&target.to_string(), &cluster, &session.ledger, "Name another.").await?;
                }
                state::migrate(&replacing.on(session), target.open().await?).await?;
                let next = "Set `state.store` to that wherever hullctl runs; it can't be among `state.mirrors` too.";
                let text = || Text::of(format!("The cluster is now in {target}. {next}"));
                app.print(&json!({"store": target.to_string()}), text)?;
            }
        }
        Ok(0)
    }
}

fn list(ledger: &Ledger) -> Vec<Value> {
    let base = ledger.units().contains_key(BASE).then(|| (BASE.to_owned(), None, ledger.unit(BASE)));
    let nodes = nodes_in_order(ledger).into_iter().map(|(name, node, unit)| (name, Some(node), unit));
    let rows = base.into_iter().chain(nodes).map(|(name, node, unit)| {
        let (group, zone) = node.map(|node| (node.group, node.zone)).unzip();
        let (serial, resources) = size(unit.state.as_ref());
        let problem = unit.check_usable(&name).err().map(|error| error.code);
        json!({"name": name, "group": group, "zone": zone, "serial": serial, "resources": resources, "problem": problem})
    });
    rows.collect()
}

async fn history(ledger: &Ledger, unit: &str) -> Result<Vec<Value>> {
    state::check_name(ledger, unit)?;
    let row = |version: Value, kept_at: Option<String>, state: Option<&State>, before: &str| {
        let (serial, resources) = size(state);
        json!({"version": version, "keptAt": kept_at, "serial": serial, "resources": resources, "before": before})
    };
    let kept = ledger.history(unit).await?.into_iter().map(|(number, past)| match past {
        Some(past) => row(
            json!(number),
            Some(format!("{:.0}", past.kept_at)),
            State::parse(past.state).ok().as_ref(),
            &past.reason,
        ),
        None => row(json!(number), None, None, "(damaged)"),
    });
    let stored = ledger.unit(unit);
    let rows: Vec<_> = kept
        .chain(stored.set_aside.iter().map(|(name, state)| row(json!(name), None, Some(state), "losing the lock")))
        .collect();
    if rows.is_empty() {
        state::check_known(ledger, unit)?;
    }
    Ok(rows)
}

fn size(state: Option<&State>) -> (Option<u64>, Option<usize>) {
    state.map(|state| (state.serial(), state.instances().len())).unzip()
}

async fn pull(ledger: &Ledger, unit: &str, version: Option<String>) -> Result<State> {
    state::check_name(ledger, unit)?;
    if let Some(version) = version {
        return Ok(ledger.version(unit, &version).await?.0);
    }
    state::check_known(ledger, unit)?;
    let stored = ledger.unit(unit);
    match (&stored.state, &stored.unreadable) {
        (Some(state), _) => Ok(state.clone()),
        (None, Some(unreadable)) => Err(unreadable.clone().into()),
        (None, None) => fail!(InvalidInput, "{unit} has no state yet"),
    }
}

fn read_state(file: &Path) -> Result<State> {
    let mut bytes = Vec::new();
    let read = match file.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes),
        _ => std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    let state = read
        .map_err(Into::into)
        .and_then(|_| State::parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)));
    state.with_context(|| format!("can't read the state in {}", file.display())).or_code(Code::InvalidInput)
}

fn print_rows(app: &App, columns: &[&str], rows: Vec<Value>) -> Result<()> {
    app.print(&rows, || Text::table(columns, &rows))
}
