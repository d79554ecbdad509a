//! When each waiting job is likely to start.
//!
//! The backlog is simulated several times, each time with other runtimes drawn from the estimates. One such simulation
//! is a *play*. `line` reads the jobs, and `play` runs them on a simple model of the planner.

mod line;
mod play;

use std::collections::BTreeMap;

use cache::Cache;
use line::Line;
use model::{Estimate, Forecast, Policy, Text, Uid};
use play::Play;

use crate::index::Index;
use crate::index::queues::Queues;
use crate::round::{Agenda, Round};
use crate::state::snapshot::Snapshot;

/// How many simulations make a forecast. With nine, a further outcome falls below the earliest with a probability of a
/// tenth, and likewise above the latest.
const PLAYS: usize = 9;
/// The plays know neither the jobs to come nor the planner's every choice. So the range of a job that has no
/// room reserved is widened by this factor at both ends.
const LEEWAY: i64 = 2;

/// The likely end of each placed pod that ends at all.
pub fn likely_ends(cache: &Cache, policy: &Policy, now: i64) -> BTreeMap<Uid, i64> {
    let queues = Queues::new(policy);
    let pods = cache.nodes().flat_map(|(_, state)| state.pods()).filter(|pod| !pod.never_ends());
    let ends = pods.map(|pod| {
        let estimate = queues.estimate(cache, pod, queues.paying_for(cache, pod), now);
        (pod.uid.clone(), now.saturating_add(estimate.remaining(Estimate::LIKELY)))
    });
    ends.collect()
}

/// The forecast for each waiting job, by a pod's UID or by the [id](model::GangKey::id) of a gang that has yet to
/// start. Pods that wait for something other than room have none.
pub fn forecast(cache: &Cache, policy: &Policy, now: i64) -> BTreeMap<Text, Forecast> {
    let (index, agenda) = (Index::new(cache, policy, now), Agenda::default());
    let snapshot = Snapshot::new(cache, policy, &index, now);
    let line = Line::new(&mut Round::new(&snapshot, &agenda));
    let plays = Vec::from_iter((0..PLAYS).map(|number| Play::new(&line, number).run()));

    let forecasts = line.jobs.iter().enumerate().map(|(at, job)| {
        let mut starts = Vec::from_iter(plays.iter().filter_map(|play| play.starts[at]));
        starts.sort_unstable();
        let forecast = match plays.iter().filter_map(|play| play.starts[at].or(play.stopped)).min()
        {
            _ if starts.len() == PLAYS => {
                let factor = if job.reserved.is_empty() { LEEWAY } else { 1 };
                let [least, most] =
                    [starts[0], starts[PLAYS - 1]].map(|time| time.saturating_sub(now));
                Forecast::Starts([
                    now + least / factor,
                    starts[PLAYS / 2],
                    now.saturating_add(most.saturating_mul(factor)),
                ])
            }
            Some(time) => Forecast::After(time),
            None => Forecast::Never,
        };
        (job.name.clone(), forecast)
    });
    // Pods that say neither when they started nor how long they run give nothing to go by.
    let forecasts =
        forecasts.filter(|&(_, forecast)| !line.is_blind || forecast == Forecast::Never);
    forecasts.chain(line.hopeless.iter().map(|name| (name.clone(), Forecast::Never))).collect()
}
