//! Holding up the `gated` provider's creations, and looking into the store.

use serde_json::Value;

use super::project::{Project, Running, wait_until};

impl Project {
    /// Starts a command, and returns when it is in the middle of creating that node's machine.
    pub fn held_at(&self, node: &str, args: &str) -> Running {
        let before = self.creations(node);
        self.write(&format!("hold-{node}"), "");
        let running = self.spawn(args);
        wait_until("the creation has begun", || self.creations(node) > before);
        running
    }

    pub fn release(&self, node: &str) {
        self.remove(&format!("hold-{node}"));
    }

    /// How often the creation of that node's machine has begun.
    pub fn creations(&self, node: &str) -> usize {
        self.read("created").lines().filter(|line| *line == node).count()
    }

    /// `args` are a unit's name, and any options of `state pull`.
    #[track_caller]
    pub fn pulled(&self, args: &str) -> Value {
        self.run(&format!("state pull {args}")).exits(0).json()
    }

    #[track_caller]
    pub fn versions(&self, unit: &str) -> Vec<Value> {
        let rows = self.run(&format!("state history {unit} -o json")).exits(0).json();
        rows.as_array().unwrap().iter().map(|row| row["version"].clone()).collect()
    }
}

/// The id of a state's resource of that name.
pub fn id_in<'a>(state: &'a Value, name: &str) -> Option<&'a str> {
    let resource = state["resources"].as_array()?.iter().find(|resource| resource["name"] == name)?;
    resource["instances"][0]["attributes"]["id"].as_str()
}
