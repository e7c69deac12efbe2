//! Doing what a schedule says: starting nodes' turns, and asking which nodes are ready.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use super::fleet::Fleet;
use crate::error::{Code, OrCode};
use crate::schedule::{Halt, Next, Schedule};
use crate::shutdown::unless_stopped;

const SURVEYED_AT_ONCE: usize = 16;

pub(super) async fn follow(fleet: &mut Fleet<'_>, schedule: &mut Schedule) -> Result<()> {
    let indexes: HashMap<_, _> =
        fleet.targets.iter().enumerate().map(|(index, target)| (target.name.clone(), index)).collect();
    // Bounds the hooks as well as the engines.
    let places = Semaphore::new(fleet.registry.context().executor.width());
    let (mut running, mut result) = (FuturesUnordered::new(), Ok(()));
    loop {
        match schedule.next_step() {
            Next::Start(names) => running.extend(names.iter().map(|name| {
                let (turn, places) = (fleet.turn(indexes[name]), &places);
                async move { (places.acquire().await, turn.await).1 }
            })),
            Next::Survey(names) => match survey(fleet, names.iter().map(|name| indexes[name]).collect()).await {
                Ok(unready) => schedule.observed(unready),
                Err(error) => {
                    schedule.stop(Halt::Failure);
                    result = Err(error);
                }
            },
            Next::Wait => {
                let turn = running.next().await.context("the schedule waits only for what is running")?;
                let name = fleet.targets[turn.index].name.clone();
                schedule.finished(&name, fleet.end_turn(turn));
            }
            Next::Done => return result,
        }
    }
}

/// The names of those that are not ready.
async fn survey(fleet: &Fleet<'_>, indexes: Vec<usize>) -> Result<Vec<String>> {
    let planners: Vec<_> = indexes.into_iter().map(|index| fleet.targets[index].planner.clone()).collect();
    let asked = planners.into_iter().map(|planner| async move {
        let why = planner.survey().await?;
        Ok::<_, anyhow::Error>(
            why.inspect(|why| tracing::info!(unit = planner.name(), "{} is not ready: {why}", planner.name()))
                .map(|_| planner.name().to_owned()),
        )
    });
    let answers =
        futures::stream::iter(asked.collect::<Vec<_>>()).buffer_unordered(SURVEYED_AT_ONCE).try_collect::<Vec<_>>();
    let answers = unless_stopped(fleet.session.shutdown.token(), answers).await?;
    let hint =
        "can't tell which nodes are ready. If the cluster's API is down, repair it with `--replace NODE --skip-hooks`";
    Ok(answers.context(hint).or_code(Code::NotReady)?.into_iter().flatten().collect())
}
