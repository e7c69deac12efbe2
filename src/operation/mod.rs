//! The commands as library calls. They follow a schedule, send events and return a [`Report`].

mod applying;
mod batching;
mod bootstrap;
mod check;
mod converge;
mod deletion;
mod destroy;
pub mod etcd;
mod findings;
mod fleet;
mod inventory;
mod kubernetes;
mod kubernetes_refusals;
mod planning;
mod preflight;
mod reconcile;
mod recover;
mod report;
mod services;
mod session;
pub(crate) mod state;
mod strays;
mod surge;
mod unit;
mod variables;
mod wanted;

pub use bootstrap::bootstrap;
pub use check::{Checked, check};
pub use converge::{converge, converge_checked};
pub use destroy::destroy;
pub use report::{ChangeReport, Report, Status, StrayReport, UnitReport, UnitStatus};
pub use session::{Options, Session};
pub use variables::nodes_in_order;

pub(crate) use wanted::outdated_nodes;
