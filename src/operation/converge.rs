use super::fleet::Command;
use super::reconcile::reconcile;
use super::{Checked, Options, Report, Session};
use crate::config::Cluster;
use crate::error::fail;
use crate::runner::{Phase, Registry};
use crate::store::{Life, LockedLedger};

/// Makes the cluster match the file, as far as that is approved. Dropping the future stops it gracefully.
pub async fn converge(session: &Session, cluster: &Cluster, options: &Options) -> Report {
    converge_checked(session, cluster, options, Checked::default()).await
}

/// As [`converge`], but applies a check's very plans. A unit whose state or inputs have changed since is planned again.
pub async fn converge_checked(session: &Session, cluster: &Cluster, options: &Options, checked: Checked) -> Report {
    let (cluster, options) = (cluster.clone(), options.clone());
    let command = |session: Session| async move {
        let (session, options, mut report) = (&session, &options, Report::default());
        let work = async |ledger: LockedLedger| {
            let record = ledger.living_cluster()?;
            if record.life == Life::Unfinished {
                fail!(
                    Refused,
                    "the cluster `{}` is unfinished. Run `hullctl bootstrap` to finish it.",
                    ledger.prefix()
                );
            }
            let run = async |registry: &Registry| {
                let command = Command { session, registry, options, phase: Phase::Converge, lock: Some(&ledger) };
                reconcile(command, &ledger, &cluster, record.clone(), checked.plans, &mut report).await
            };
            session.with_registry(&record, options.pins(&record), run).await
        };
        let result = session.locked("converge", work).await;
        report.ending(result)
    };
    session.run_command(command).await
}
