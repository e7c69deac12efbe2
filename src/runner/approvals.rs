//! Puts the questions that [`decide`] leaves open, and remembers the answers for the rest of the command.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Event, Operator, Phase, Question, Summary};
use crate::error::{Code, Coded};
use crate::schedule::{Answers, Policy, Proposal, Refusal, Skip, Topic, Verdict, decide};
use crate::store::Approval;

pub struct Approvals {
    operator: Arc<dyn Operator>,
    prefix: String,
    /// Held while asking, so that questions come one at a time.
    answers: Mutex<Answers>,
}

impl Approvals {
    pub fn new(operator: Arc<dyn Operator>, prefix: &str) -> Self {
        Self { operator, prefix: prefix.to_owned(), answers: Mutex::default() }
    }

    /// Takes in what `--approve` covers.
    pub async fn allow(&self, approval: &Approval) {
        self.answers.lock().await.by_id = Some(approval.clone());
    }

    /// For each proposal, why it is skipped, or `None` if it may be applied. Each topic is one question for all its
    /// units. `unseen` is shown first if there is anything to ask.
    pub async fn settle(
        &self,
        phase: Phase,
        cases: &[(&Proposal, Policy)],
        mut unseen: Option<Summary>,
        stop: &CancellationToken,
    ) -> Result<Vec<Option<Skip>>, Coded> {
        let mut answers = self.answers.lock().await;
        loop {
            let (mut skips, mut open) = (Vec::new(), Vec::new());
            for (proposal, policy) in cases {
                match decide(proposal, policy, &answers) {
                    Verdict::Apply => skips.push(None),
                    Verdict::Skip(why) => skips.push(Some(why)),
                    Verdict::Ask(topic) => open.push((topic, *proposal)),
                    Verdict::Abort => return Err(Coded::new(Code::Declined, "the changes were declined")),
                    Verdict::Refuse(_) if phase == Phase::Destroy => return Err(Refusal::NobodyToConfirmDestroy.into()),
                    Verdict::Refuse(refusal) => return Err(refusal.into()),
                }
            }
            let Some(topic) = open.iter().map(|(topic, _)| *topic).min() else { return Ok(skips) };
            unseen.take().into_iter().for_each(|summary| self.operator.notify(Event::Summary(summary)));
            let units =
                open.iter().filter(|(own, _)| *own == topic).map(|(_, proposal)| proposal.unit.clone()).collect();
            let question = Question::Apply { phase, topic, prefix: self.prefix.clone(), units };
            let yes = stop.run_until_cancelled(self.operator.confirm(question)).await;
            let yes = yes.filter(|_| !stop.is_cancelled()).ok_or_else(Coded::interrupted)?;
            // Who declines the ordinary changes doesn't want the destructive ones without them.
            let is_answered = |own: Topic| own == topic || !yes && topic == Topic::Changes;
            open.iter()
                .filter(|(own, _)| is_answered(*own))
                .for_each(|(_, proposal)| answers.record(proposal, topic, yes));
        }
    }
}
