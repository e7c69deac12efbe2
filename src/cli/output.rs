use anyhow::Result;
use serde_json::{Map, Value, json};

use super::global::{App, Format};
use super::ui::{Text, print_json};
use crate::config::BASE;
use crate::engine::{HIDDEN, State};
use crate::error::fail;
use crate::operation::nodes_in_order;
use crate::store::StoredUnit;

/// Print the outputs of the base and of every node, from the store alone
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl output
  hullctl output -o json")]
pub struct Args {
    /// Print sensitive values too
    #[arg(long)]
    show_sensitive: bool,
    /// Print only the base's `status` output, such as OpenStack's InfrastructureStatus, as JSON
    #[arg(long)]
    status: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let ledger = app.store_session().await?.ledger;
        ledger.load().await?;
        let record = ledger.living_cluster()?;
        ledger.check_readable()?;
        let base = self.outputs(&ledger.unit(BASE));
        let nodes = nodes_in_order(&ledger).into_iter().filter(|(.., unit)| unit.state.is_some());
        if self.status {
            let Some(status) = base.get("status") else {
                fail!(InvalidInput, "the base of the provider {} has no output `status`", record.provider);
            };
            print_json(status)?;
        } else if app.global.output == Format::Json {
            let nodes = nodes.map(|(name, node, unit)| {
                (name, json!({"group": node.group, "index": node.index, "zone": node.zone, "outputs": self.outputs(&unit)}))
            });
            print_json(
                &json!({"prefix": ledger.prefix(), "uuid": record.uuid, "base": base, "nodes": nodes.collect::<Map<_, _>>()}),
            )?;
        } else {
            let mut text = Text::default();
            for (name, outputs) in
                [(BASE.to_owned(), base)].into_iter().chain(nodes.map(|(name, _, unit)| (name, self.outputs(&unit))))
            {
                text.heading(name);
                for (name, value) in outputs {
                    text.line(format!(
                        "  {name} = {}",
                        value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                    ));
                }
            }
            text.print()?;
        }
        Ok(0)
    }

    fn outputs(&self, unit: &StoredUnit) -> Map<String, Value> {
        let shown = unit.state.iter().flat_map(State::outputs).map(|(name, output)| {
            (name.clone(), if output.sensitive && !self.show_sensitive { json!(HIDDEN) } else { output.value.clone() })
        });
        shown.collect()
    }
}
