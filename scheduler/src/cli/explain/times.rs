//! What an answer says about time: when a job may start or end, and which pods are overdue.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{Estimate, Evidence, Pod};
use planner::Planner;
use serde_json::{Value, json};

use super::{Answer, Facts, time};
use crate::observe::forecasts::{self, ForecastRow, Forecasts};
use crate::text::duration;

const MOST_PODS_NAMED: usize = 8;

impl Facts {
    pub(super) fn add_forecast(&self, answer: &mut Answer, pod: &Pod) {
        let now = self.context.time;
        let forecast = Forecasts::fixed(&self.committed, &self.policy, now).of_pod(pod);
        let words = forecast
            .map(|forecast| format!("{} (an estimate)", forecasts::in_words(forecast, now)));
        answer.add(
            "forecast",
            forecast.map(|forecast| ForecastRow::new(forecast, time)),
            "Forecast",
            words,
        );
    }

    /// Adds the estimated end of the running pod that is likely to end last.
    pub(super) fn add_estimated_end(&self, answer: &mut Answer, pods: &[Arc<Pod>]) {
        let now = self.context.time;
        let planner = Planner::new(&self.cache, &self.policy, now);
        let running = pods.iter().filter(|pod| pod.node.is_some() && !pod.never_ends());
        let estimates = running.map(|pod| planner.estimate(&self.cache, pod, now));
        let Some(last) = estimates.max_by_key(|estimate| estimate.remaining(Estimate::LIKELY))
        else {
            return;
        };

        let range =
            [Estimate::LOW, Estimate::LIKELY, Estimate::HIGH].map(|part| last.remaining(part));
        let [earliest, likely, latest] = range.map(|rest| time(now.saturating_add(rest)));
        let details = json!({"earliest": earliest, "likely": likely, "latest": latest, "basis": last.evidence.name()});
        let ([earliest, likely, latest], evidence) = (range.map(duration), last.evidence);
        let words = match evidence {
            Evidence::Stated => format!("within {likely}, going by {evidence}"),
            _ => format!(
                "in about {likely}, probably between {earliest} and {latest}, going by {evidence}"
            ),
        };
        answer.add("estimatedEnd", details, "Estimated end", [words]);
    }

    /// Names the pods that have outlasted their stated runtime on room that is or was held for a pod's job.
    /// Returns whether there are any.
    pub(super) fn add_overruns(&self, answer: &mut Answer, pod: &Pod) -> bool {
        let committed = &self.committed;
        let names = [Some(pod.uid.0.clone()), pod.gang_key().map(|key| key.id())];
        let is_its = |name| names.contains(&Some(name));
        let holds = committed.holds().iter().filter(|hold| is_its(hold.job.id()));
        let held = holds.flat_map(|hold| &hold.nodes).filter_map(|node| committed.node_state(node));
        let backfilled = committed.memory.backfilled.iter().filter(|&(_, job)| is_its(job.clone()));
        let pods = held
            .flat_map(|state| state.pods())
            .chain(backfilled.filter_map(|(uid, _)| Some(committed.pod(uid)?.0)));
        let late = pods.filter(|pod| pod.has_overrun(self.context.time));
        let late = BTreeSet::from_iter(late.filter_map(|pod| {
            Some((
                &pod.namespace,
                &pod.name,
                pod.node.as_ref()?,
                pod.runtime?,
                pod.age(self.context.time),
            ))
        }));

        let rows = late.iter().map(|(namespace, pod, node, stated, age)| {
            json!({"namespace": namespace, "pod": pod, "node": node, "statedRuntime": stated, "runningFor": age})
        });
        let lines =
            late.iter().take(MOST_PODS_NAMED).map(|&(namespace, pod, node, stated, age)| {
                format!(
                    "{namespace}/{pod} on {node} stated {} and has run for {}",
                    duration(stated),
                    duration(age)
                )
            });
        let more = late
            .len()
            .checked_sub(MOST_PODS_NAMED + 1)
            .map(|more| format!("and {} more", more + 1));
        answer.add("overruns", Value::from_iter(rows), "Overrunning", lines.chain(more));
        !late.is_empty()
    }
}
