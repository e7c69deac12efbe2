use super::reconcile::Reconciliation;
use super::{Checked, Options, Report, Session};
use crate::config::Cluster;
use crate::error::fail;
use crate::runner::Phase;
use crate::store::{Life, LockedLedger};

/// Makes the cluster match the file, as far as that is approved.
pub async fn converge(session: &Session, cluster: &Cluster, options: &Options) -> Report {
    converge_checked(session, cluster, options, Checked::default()).await
}

/// As [`converge`], but applies a check's very plans. A unit whose state or inputs have changed since is planned again.
pub async fn converge_checked(session: &Session, cluster: &Cluster, options: &Options, checked: Checked) -> Report {
    let (session, mut report) = (&session.scope(), Report::default());
    let work = async |ledger: LockedLedger| {
        let record = session.ledger.living_cluster()?;
        if record.life == Life::Unfinished {
            fail!(
                Refused,
                "the cluster `{}` is unfinished. Run `hullctl bootstrap` to finish it.",
                session.ledger.prefix()
            );
        }
        let reconciliation = Reconciliation { session, ledger: &ledger, cluster, options, phase: Phase::Converge };
        let run = async |registry: &_| reconciliation.run(registry, record.clone(), checked.plans, &mut report).await;
        session.with_registry(&record.uuid, Some(record.engine), &options.pins(&record), run).await
    };
    let result = session.locked("converge", work).await;
    report.ending(result)
}
