//! Telling from an engine's errors that the host may be why it failed. Engines give these errors no code.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostFailure {
    /// The engine never got to use a plugin, and the next one won't either.
    Unattached,
    /// A plugin or the host ended in mid-run. Its last words are lost: a hosted plugin's stderr may hold secrets.
    Crash,
}

const UNATTACHED: [&str; 5] = [
    super::REATTACH,
    "Failed to load plugin schemas",
    "Reattachment process not found",
    "failed to instantiate provider",
    "Could not load the schema for provider",
];
const CRASH: [&str; 2] = ["Plugin did not respond", "Plugin error"];

impl HostFailure {
    pub fn of(errors: &str) -> Option<Self> {
        let shows = |signs: &[&str]| signs.iter().any(|sign| errors.contains(sign));
        if shows(&UNATTACHED) { Some(Self::Unattached) } else { shows(&CRASH).then_some(Self::Crash) }
    }
}
