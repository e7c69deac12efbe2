//! Where states, the cluster's record and the lock live.

pub mod backend;
mod cipher;
mod claim;
mod copy;
mod envelope;
mod fence;
mod history;
mod journal;
mod kubernetes;
mod layout;
mod ledger;
mod locked;
mod locking;
mod migrate;
mod mirror;
mod objects;
mod recipients;
mod record;
mod retry;
mod salvage;
mod unit;

pub use backend::{
    Attempt, Conflict, FolderStore, Holder, KubernetesStore, Lock, Object, S3Store, Store, StoreUrl, Version, key_lock,
};
pub use envelope::RecipientChange;
pub use history::DELETION;
pub use journal::is_in_a_cloud;
pub use kubernetes::{Authority, ClusterKeys, ControlPlane, HostKey, Installation, KubernetesRecord, ObjectName, Pin};
pub use ledger::Ledger;
pub use locked::LockedLedger;
pub use record::{
    Approval, ApprovedUnit, ClusterRecord, FORMAT, Fingerprint, Inputs, Journal, JournalEntry, LATEST_FORMAT, Life,
    NodeAction, NodeRecord, Owed, PastVersion, TemplatesOrigin, UnitRecord,
};
pub use retry::persistently;
pub use unit::{MachineCondition, StoredUnit};
