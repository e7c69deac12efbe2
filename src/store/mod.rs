//! Where states, the cluster's record and the lock live.

pub(crate) mod backend;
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
    Attempt, Conflict, FolderStore, Holder, IsHeld, KubernetesStore, Lock, Object, S3Store, Store, StoreUrl, Version,
    key_lock,
};
pub use ledger::Ledger;
pub use locked::LockedLedger;
pub use record::{NodeAction, NodeRecord};
pub use unit::StoredUnit;

pub(crate) use envelope::RecipientChange;
pub(crate) use history::DELETION;
pub(crate) use journal::is_in_a_cloud;
pub(crate) use kubernetes::{
    Authority, ClusterKeys, ControlPlane, HostKey, Installation, KubernetesRecord, ObjectName, Pin,
};
pub(crate) use record::{
    Approval, ApprovedUnit, ClusterRecord, FORMAT, Fingerprint, Inputs, LATEST_FORMAT, Life, PastVersion, PendingHooks,
    TemplatesOrigin, UnitRecord,
};
pub(crate) use retry::retry_write;
pub(crate) use unit::MachineCondition;

// For the tests.
pub use record::{Journal, JournalEntry};
