//! The commands as library calls. They follow a schedule, send events and return a [`Report`].

mod bootstrap;
mod check;
mod converge;
mod destroy;
mod fleet;
mod planning;
mod reconcile;
mod recover;
mod report;
mod roll;
mod session;
pub mod state;
mod target;
mod variables;

pub use bootstrap::bootstrap;
pub use check::{Checked, check};
pub use converge::{converge, converge_checked};
pub use destroy::destroy;
pub use report::{ChangeReport, Report, Status, UnitReport, UnitStatus};
pub use session::{Options, Session};
pub use variables::nodes_in_order;
