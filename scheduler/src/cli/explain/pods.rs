//! Why a pod waits, or the pods of a job or a gang.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use cache::Cache;
use model::{Cause, Pod, Reason, Reservation, Text, WorkloadKey};
use serde_json::{Value, json};

use super::subjects::Found;
use super::{Answer, Facts, Subject, time};
use crate::text::{abridged, counted};

const MOST_NODES_NAMED: usize = 8;

/// The answer's first line, and where the pods are.
fn outline(
    subject: &Subject,
    namespace: &Text,
    pods: &[Arc<Pod>],
    nodes: &[&Text],
    planned: usize,
) -> Answer {
    let (total, waiting) = (pods.len(), pods.len() - nodes.len());
    let (state, words) = match (waiting, planned) {
        (0, 0) => ("placed", "is placed".into()),
        (0, _) => ("starting", "fits, and is about to be placed".into()),
        _ if total == 1 => ("waiting", "waits".into()),
        _ => ("waiting", format!("waits with {waiting} of {total} pods")),
    };
    let mut answer = Answer::new(subject, Some(namespace), state, &words);
    answer.add("pods", json!({"total": total, "waiting": waiting}), "", []);
    let nodes: BTreeSet<&str> = nodes.iter().map(|node| node.as_str()).collect();
    let named = abridged(&Vec::from_iter(&nodes), MOST_NODES_NAMED);
    answer.add("placedOn", &nodes, "On", (!named.is_empty()).then_some(named));
    answer
}

impl Facts {
    pub(super) fn of_pods(&self, subject: &Subject, namespace: &Text) -> Result<Answer> {
        let pods = match subject.find(&self.cache, namespace)? {
            Found::Pods(pods) => pods,
            Found::Answered(answer) => return Ok(answer),
        };
        let committed = &self.committed;
        let node_of = |pod: &Pod| committed.pod(&pod.uid)?.1.node();
        let nodes: Vec<&Text> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        if let Some(stuck) =
            pods.iter().find(|pod| node_of(pod).is_some() && pod.is_stuck_binding())
        {
            return Ok(repeat(subject, namespace, &pods, Some(stuck)));
        }
        let planned = nodes.len() - pods.iter().filter(|pod| pod.node.is_some()).count();
        let mut answer = outline(subject, namespace, &pods, &nodes, planned);
        self.add_estimated_end(&mut answer, &pods);
        self.add_notes(&mut answer, &pods);
        // A member that cannot be placed at all is what the others wait for.
        let waiting = pods.iter().filter(|pod| node_of(pod).is_none());
        let reasons = waiting.filter_map(|pod| Some((pod, committed.reason(&pod.uid)?)));
        let Some((pod, reason)) =
            reasons.min_by_key(|(_, reason)| !matches!(reason, Reason::Obstacle(_)))
        else {
            return Ok(answer);
        };

        let is_preempting = matches!(reason, Reason::Reserved(_, Reservation::Preemption));
        let diagnosis = (!is_preempting).then(|| {
            planner::diagnose(&self.cache, &self.policy, self.context.time, &self.plan, pod, reason)
        });
        let (miss, remedies) =
            diagnosis.map_or((None, Vec::new()), |found| (found.nearest_miss, found.remedies));
        let counts: Vec<_> = reason.nodes_by_cause().into_iter().flatten().collect();
        // If some node's room is held for another job, that is the cause to name, rather than a lack of room elsewhere.
        let held =
            counts.iter().map(|(cause, _)| *cause).find(|cause| **cause == Cause::Held).cloned();
        let is_single = matches!(reason.core(), Reason::NoNode { .. });
        let cause = held.or(miss.as_ref().and_then(|miss| miss.cause()).filter(|_| is_single));
        let words = match &cause {
            Some(cause) if is_single => format!("The node that comes closest is one {cause}."),
            _ => reason.core().to_string(),
        };
        let words = [words].into_iter().chain(reason.remarks().map(ToString::to_string));
        answer.add("reason", reason.code(), "", []);
        answer.add("message", reason.to_string(), "", []);
        answer.add(
            "cause",
            cause.as_ref().map(Cause::name).or(reason.causes().first().copied()),
            "Because",
            words,
        );
        let has_hold = matches!(reason, Reason::Reserved(_, Reservation::Hold { .. }));
        let counts = Vec::from_iter(counts.into_iter().map(|(cause, nodes)| match cause {
            Cause::TakenByGang if has_hold => {
                (Cause::Held.name(), "held for it, and enough for some of its pods".into(), nodes)
            }
            _ => (cause.name(), cause.to_string(), nodes),
        }));
        let rows = counts
            .iter()
            .map(|(cause, text, nodes)| json!({"cause": cause, "text": text, "nodes": nodes}));
        answer.add(
            "nodesByRule",
            Value::from_iter(rows),
            "Nodes",
            counts.iter().map(|(_, text, nodes)| format!("{nodes} {text}")),
        );
        let details = miss.as_ref().map(|miss| {
            let shortages = miss.shortages.iter().map(|(resource, asked, free)| json!({"resource": resource, "asked": asked, "free": free}));
            json!({"node": miss.node, "rules": Value::from_iter(miss.rules.iter().map(Cause::name)), "shortages": Value::from_iter(shortages)})
        });
        let device = miss.as_ref().and_then(|miss| miss.device.clone());
        answer.add("nearestMiss", details, "Nearest miss", miss.map(|miss| miss.to_string()));
        let details = device.as_ref().map(|one| json!({"request": one.request, "device": one.device.to_string(), "text": one.to_string()}));
        answer.add("nearestDevice", details, "Nearest device", device.map(|one| one.to_string()));
        self.add_place_in_line(&mut answer, pod);
        let (start, words) = match reason {
            Reason::Reserved(_, Reservation::Hold { nodes, expected_start: Some(start) }) => (
                Some(time(*start)),
                format!("by {}; room is held on {nodes} node(s)", time(*start)),
            ),
            Reason::Reserved(_, Reservation::Hold { nodes, .. }) => (
                None,
                format!(
                    "unknown; room is held on {nodes} node(s), where pods state no runtime or are late"
                ),
            ),
            Reason::Reserved(_, Reservation::Preemption) => {
                (None, "once the pods that are leaving for it are gone".into())
            }
            _ => (None, "unknown".into()),
        };
        answer.add("expectedStart", start, "Expected start", [words]);
        self.add_forecast(&mut answer, pod);
        let remedies = match self.add_overruns(&mut answer, pod) {
            true => vec!["end the overrunning pods, and let its other nodes drain".to_owned()],
            false => remedies.iter().map(ToString::to_string).collect(),
        };
        let sentence = (!remedies.is_empty()).then(|| format!("you {}", remedies.join(", and ")));
        answer.add("remedies", &remedies, "It would run if", sentence);
        Ok(answer)
    }

    fn add_place_in_line(&self, answer: &mut Answer, pod: &Pod) {
        let (line, key) = (self.view.line(), WorkloadKey::of(pod));
        let job = self.view.jobs().iter().find(|job| job.key == key).and_then(|job| job.place);
        let found = line.iter().find(|one| one.pod.uid == pod.uid).zip(job).map(|(own, (place, jobs))| {
            let (queue, others) = (own.queue, line.iter().filter(|other| other.queue == own.queue));
            let ahead = others.clone().filter(|other| other.rank < own.rank).count();
            (
                json!({"queue": queue, "place": ahead + 1, "of": others.count(), "jobPlace": place, "jobs": jobs}),
                format!("{place} of {} in queue {queue}", counted(jobs, "waiting job")),
            )
        });
        let (details, words) = found.unzip();
        answer.add("line", details, "Place in line", words);
    }
}

/// Answers from the conditions that the running weir has written, for a user who can read only one namespace.
pub fn hearsay(cache: &Cache, subject: &Subject, namespace: &Text) -> Result<Answer> {
    let pods = match subject.find(cache, namespace)? {
        Found::Pods(pods) => pods,
        Found::Answered(answer) => return Ok(answer),
    };
    let waiting = pods.iter().filter(|pod| pod.node.is_none());
    Ok(repeat(subject, namespace, &pods, waiting.min_by_key(|pod| pod.shape.obstacle.is_none())))
}

/// An answer from one pod's condition.
fn repeat(
    subject: &Subject,
    namespace: &Text,
    pods: &[Arc<Pod>],
    waiting: Option<&Arc<Pod>>,
) -> Answer {
    let nodes: Vec<&Text> = pods.iter().filter_map(|pod| pod.node.as_ref()).collect();
    let mut answer = outline(subject, namespace, pods, &nodes, 0);
    let Some(pod) = waiting else { return answer };
    let said = pod.condition.as_deref();
    let message =
        said.map_or("No scheduler has said anything yet. Is weir running?", |said| &said.message);
    answer.add("reason", said.map(|said| &said.reason), "", []);
    answer.add("message", message, "Because", [message.into()]);
    answer.add(
        "requests",
        &pod.shape.requests,
        "Requests",
        Some(pod.shape.requests.to_string()).filter(|text| !text.is_empty()),
    );
    answer.add("waitingSince", time(pod.created), "Waiting since", [time(pod.created)]);
    answer
}
