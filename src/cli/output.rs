use std::io::IsTerminal;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::global::{App, Format};
use super::inventory::inventory;
use super::ui::{Text, print_bytes, print_json, yaml};
use crate::config::{BASE, suggestion};
use crate::engine::{HIDDEN, State};
use crate::error::fail;
use crate::operation::nodes_in_order;
use crate::operation::state::check_known;
use crate::store::{Ledger, StoredUnit};

/// Print the outputs of the base and of every node, from the store alone
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl output
  hullctl output -o json
  ssh \"$(hullctl output demo-master-0 ssh_address)\"
  hullctl output --inventory > inventory.yaml")]
pub struct Args {
    /// Only this node, or base-infrastructure
    #[arg(conflicts_with_all = ["status", "inventory"])]
    unit: Option<String>,
    /// Only this output, bare, for a script
    name: Option<String>,
    /// Print sensitive values too
    #[arg(long)]
    show_sensitive: bool,
    /// Print an Ansible inventory in Kubespray's groups, which goes through the bastion if there is one
    #[arg(long, conflicts_with = "status")]
    inventory: bool,
    /// Print only the base's `status` output, such as OpenStack's InfrastructureStatus, as JSON
    #[arg(long)]
    status: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let ledger = app.store_session().await?.ledger;
        match &self.unit {
            Some(unit) => ledger.load_to_show(unit).await?,
            None => ledger.load().await?,
        }
        let record = ledger.living_cluster()?;
        let as_json = app.global.output == Format::Json;
        if let Some(unit) = &self.unit {
            return self.print_unit(app, &ledger, unit).map(|()| 0);
        }
        ledger.check_readable()?;
        let base = self.outputs(&ledger.unit(BASE));
        let nodes = nodes_in_order(&ledger).into_iter().filter(|(.., unit)| unit.state.is_some());
        let nodes = nodes.map(|(name, node, unit)| (name, node, self.outputs(&unit)));
        if self.status {
            let Some(status) = base.get("status") else {
                fail!(InvalidInput, "the base of the provider {} has no output `status`", record.provider);
            };
            // A module that Gardener's client reads can have only strings as outputs.
            let decoded = status.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
            print_json(decoded.as_ref().unwrap_or(status))?;
        } else if self.inventory {
            let inventory = inventory(&base, nodes.map(|(name, node, outputs)| (name, node.group, outputs)))?;
            if as_json { print_json(&inventory) } else { print_bytes(yaml::block(&inventory, 0).as_bytes()) }?;
        } else if as_json {
            let nodes = nodes.map(|(name, node, outputs)| {
                (name, json!({"group": node.group, "index": node.index, "zone": node.zone, "outputs": outputs}))
            });
            let nodes: Map<_, _> = nodes.collect();
            print_json(&json!({"prefix": ledger.prefix(), "uuid": record.uuid, "base": base, "nodes": nodes}))?;
        } else {
            let mut text = listing(BASE, &base);
            nodes.for_each(|(name, _, outputs)| text.append(listing(&name, &outputs)));
            text.print()?;
        }
        Ok(0)
    }

    fn print_unit(&self, app: &App, ledger: &Ledger, unit: &str) -> Result<()> {
        check_known(ledger, unit)?;
        let stored = ledger.unit(unit);
        stored.unreadable.clone().map_or(Ok(()), Err)?;
        let outputs = self.outputs(&stored);
        let Some(name) = &self.name else {
            return app.print(&outputs, || listing(unit, &outputs));
        };
        match outputs.get(name) {
            None => fail!(InvalidInput, "{unit} has no output `{name}`. {}", suggestion(name, outputs.keys())),
            Some(_) if !self.show_sensitive && stored.outputs(true).contains_key(name) => {
                fail!(Refused, "the output `{name}` of {unit} is sensitive. Pass --show-sensitive to print it.")
            }
            Some(value) if app.global.output == Format::Json => print_json(value),
            Some(value) => print_raw(&bare(value)),
        }
    }

    fn outputs(&self, unit: &StoredUnit) -> Map<String, Value> {
        let shown = unit.state.iter().flat_map(State::outputs).map(|(name, output)| {
            (name.clone(), if output.sensitive && !self.show_sensitive { json!(HIDDEN) } else { output.value.clone() })
        });
        shown.collect()
    }
}

fn listing(unit: &str, outputs: &Map<String, Value>) -> Text {
    let mut text = Text::default();
    text.heading(unit);
    outputs.iter().for_each(|(name, value)| text.line(format!("  {name} = {}", bare(value).replace('\n', "\n    "))));
    text
}

fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A script gets the very bytes, ending in one line break; a terminal gets no control characters.
fn print_raw(text: &str) -> Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    if std::io::stdout().is_terminal() { Text::of(text).print() } else { print_bytes(format!("{text}\n").as_bytes()) }
}
