//! Backs off from a node after a rejection, in proportion to the fault and within the caps on avoided nodes.

use cache::Cache;
use jiff::{SignedDuration, Timestamp};
use model::{Concern, Node, Notice, Pod};

use super::Health;
use super::backoff::{Backoff, Severity};
use super::rejection::{Fault, Rejection};
use crate::core::subject::Subject;

/// At most one node in this many is avoided at once. The next constant is the cap for the rejections of one job.
const NODES_PER_AVOIDED: usize = 3;
const NODES_PER_AVOIDED_BY_JOB: usize = 10;
/// Earlier episodes within this time make a new back-off longer.
const RELAPSE: SignedDuration = SignedDuration::from_hours(1);

impl Health {
    pub(super) fn rejected(
        &mut self,
        cache: &Cache,
        node: &Node,
        pod: &Pod,
        rejection: Rejection,
        now: Timestamp,
    ) {
        let Rejection { cause, evidence, fault } = rejection;
        let answer = match fault {
            Fault::Race(concern, hidden) => Some((concern, Severity::Pause, hidden)),
            Fault::Node(concern) if self.may_avoid(cache, node, pod) => {
                Some((concern, Severity::Avoid, None))
            }
            Fault::Node(concern) => Some((concern, Severity::Capped, None)),
            // A predicted rejection needs no back-off, but its pod counts as lost in the episode of the node's
            // condition.
            Fault::Predicted if node.pressures.iter().any(|pressure| pressure.name() == cause) => {
                None
            }
            Fault::Predicted | Fault::Pod => return,
        };
        let mut newly_avoided: Option<Concern> = None;
        self.edit(&node.name, |record| {
            record.see(Some(node), true, now);
            let since = now.checked_sub(RELAPSE).unwrap_or(now);
            let relapses = record
                .episodes_since(since)
                .filter(|old| !old.is_open() && old.cause == cause)
                .count();
            let episode = record.episode(&cause, now);
            episode.pods_lost = episode.pods_lost.saturating_add(1);
            episode.evidence = evidence.clone();
            let Some((concern, severity, hidden)) = answer else { return };
            if severity != Severity::Capped {
                episode.started.get_or_insert(now);
            }

            let index =
                record.backoffs.iter().position(|old| old.cause == cause && old.concern == concern);
            let was = index.map(|index| record.backoffs[index].severity);
            let mut backoff = match index {
                Some(index) => record.backoffs.remove(index),
                // Races are routine, so earlier episodes lengthen the back-off only from a faulty node.
                None => Backoff::new(
                    &cause,
                    &concern,
                    pod.controller(),
                    if severity == Severity::Avoid { relapses } else { 0 },
                    now,
                ),
            };
            if was.is_some() {
                backoff.renew(pod.controller(), now);
            }
            backoff.severity = severity;
            if let Some((resource, amount)) = hidden {
                let most = backoff.hidden.entry(resource).or_default();
                *most = amount.max(*most);
            }
            record.backoffs.push(backoff);
            newly_avoided =
                (severity == Severity::Avoid && was != Some(severity)).then_some(concern);
        });
        if let Some(concern) = newly_avoided {
            tracing::warn!(node = %node.name, %cause, ?evidence, "avoiding a node for {concern}");
            let notice = Notice::NodeAvoided { node: node.name.clone(), concern, cause, evidence };
            self.notices.push((Subject::node(&node.name, &node.uid), notice));
        }
    }

    /// Whether the caps allow avoiding this node. Most of the cluster must stay open, and so must its only node.
    fn may_avoid(&self, cache: &Cache, node: &Node, pod: &Pod) -> bool {
        let nodes = cache.nodes().count();
        let cap = |nodes_per_one: usize| (nodes / nodes_per_one).max(1).min(nodes - 1);
        let by_job = || {
            pod.controller()
                .map_or(0, |job| self.avoided.values().filter(|jobs| jobs.contains(job)).count())
        };
        self.avoided.contains_key(&node.name)
            || (self.avoided.len() < cap(NODES_PER_AVOIDED)
                && by_job() < cap(NODES_PER_AVOIDED_BY_JOB))
    }
}
