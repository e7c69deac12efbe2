//! Where states, the cluster's record and the lock live.

pub mod backend;

pub use backend::{
    Attempt, Conflict, FolderStore, Holder, KubernetesStore, Lock, Object, S3Store, Store, StoreUrl, Version, key_lock,
};
