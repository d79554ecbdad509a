//! Why a pod waits, or the pods of a job or a gang.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use cache::{Cache, PodSet};
use model::{Cause, GangTrouble, Pod, Reason, Reservation, Text};
use serde_json::{Value, json};

use super::{Answer, Facts, Kind, Subject, time};

const MOST_NODES_NAMED: usize = 8;

/// The oldest first.
fn pods_of(cache: &Cache, subject: &Subject, namespace: &Text) -> Result<Vec<Arc<Pod>>> {
    let is_meant = |pod: &&Arc<Pod>| {
        let name = match subject.kind {
            Kind::Job => pod.owner.as_ref().map(|owner| &owner.name),
            Kind::Gang => pod.gang.as_ref().map(|member| &member.gang.group.name),
            _ => Some(&pod.name),
        };
        pod.namespace == *namespace && name == Some(&subject.name)
    };
    let mut pods: Vec<_> = cache.pods().filter(is_meant).cloned().collect();
    pods.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
    ensure!(
        !pods.is_empty(),
        "{} {} has no pod in the namespace {namespace} that runs, or that waits for weir",
        subject.kind(),
        subject.name
    );
    Ok(pods)
}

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
    let mut named: Vec<_> =
        nodes.iter().take(MOST_NODES_NAMED).map(|node| node.to_string()).collect();
    named.extend(
        (nodes.len() > MOST_NODES_NAMED)
            .then(|| format!("and {} more", nodes.len() - MOST_NODES_NAMED)),
    );
    answer.add("placedOn", &nodes, "On", (!named.is_empty()).then(|| named.join(", ")));
    answer
}

impl Facts {
    pub(super) fn of_pods(&self, subject: &Subject, namespace: &Text) -> Result<Answer> {
        let pods = pods_of(&self.cache, subject, namespace)?;
        let committed = self.committed();
        let node_of = |pod: &Pod| committed.pod(&pod.uid)?.1.node();
        let nodes: Vec<&Text> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        if let Some(stuck) = pods.iter().find(|pod| node_of(pod).is_some() && is_stuck_binding(pod))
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
        let place = self.place_in_job_order(&committed, pod);

        let is_preempting = matches!(reason, Reason::Reserved(_, Reservation::Preemption));
        let diagnosis = (!is_preempting).then(|| {
            planner::diagnose(&self.cache, &self.policy, self.context.time, &self.plan, pod, reason)
        });
        let (miss, remedies) =
            diagnosis.map_or((None, Vec::new()), |found| (found.nearest_miss, found.remedies));
        let counts: Vec<_> = reason.nodes_by_cause().into_iter().flatten().collect();
        // Room that is there and held blocks it, rather than the lack of room elsewhere.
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
        let rows = counts.iter().map(|(cause, nodes)| json!({"cause": cause.name(), "text": cause.to_string(), "nodes": nodes}));
        answer.add(
            "nodesByRule",
            Value::from_iter(rows),
            "Nodes",
            counts.iter().map(|(cause, nodes)| format!("{nodes} {cause}")),
        );
        let details = miss.as_ref().map(|miss| {
            let shortages = miss.shortages.iter().map(|(resource, asked, free)| json!({"resource": resource, "asked": asked, "free": free}));
            json!({"node": miss.node, "rules": Value::from_iter(miss.rules.iter().map(Cause::name)), "shortages": Value::from_iter(shortages)})
        });
        let device = miss.as_ref().and_then(|miss| miss.device.clone());
        answer.add("nearestMiss", details, "Nearest miss", miss.map(|miss| miss.to_string()));
        let details = device.as_ref().map(|one| json!({"request": one.request, "device": one.device.to_string(), "text": one.to_string()}));
        answer.add("nearestDevice", details, "Nearest device", device.map(|one| one.to_string()));
        let details = place
            .as_ref()
            .map(|(queue, place, pods)| json!({"queue": queue, "place": place, "of": pods}));
        answer.add(
            "line",
            details,
            "Place in line",
            place.map(|(queue, place, pods)| {
                format!("{place} of {pods} waiting pod(s) in queue {queue}")
            }),
        );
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
        self.add_forecast(&mut answer, &committed, pod);
        let remedies = match self.add_overruns(&mut answer, &committed, pod) {
            true => vec!["end the overrunning pods, and let its other nodes drain".to_owned()],
            false => remedies.iter().map(ToString::to_string).collect(),
        };
        let sentence = (!remedies.is_empty()).then(|| format!("you {}", remedies.join(", and ")));
        answer.add("remedies", &remedies, "It would run if", sentence);
        Ok(answer)
    }

    /// The queue, a pod's place among those that wait there, and how many do. Priority decides, then
    /// reserved room, then age. `cache` has the plan committed.
    fn place_in_job_order(&self, cache: &Cache, pod: &Pod) -> Option<(Text, usize, usize)> {
        let planner = self.planner();
        let queue_of = |set: &PodSet| {
            set.reason.as_ref().filter(|reason| awaits_room(reason))?;
            planner.queue_path(&self.cache, &set.key)
        };
        let queue = queue_of(cache.backlog().get(cache.pod_set_of(&pod.uid)?)?)?.clone();
        let mut gangs = BTreeMap::new();
        let mut job_order = Vec::new();
        for (_, set) in cache.backlog().sets().filter(|(_, set)| queue_of(set) == Some(&queue)) {
            for other in set.pods() {
                let of_gang = other.gang_key().map(|key| {
                    *gangs.entry(key).or_insert_with(|| {
                        let gang = cache.gangs().get(key);
                        (
                            cache.priority_of_gang(gang),
                            gang.members().map(|(pod, _)| pod.seniority()).min(),
                        )
                    })
                });
                let (priority, oldest) =
                    of_gang.unwrap_or((other.priority, Some(other.seniority())));
                let is_reserved = matches!(cache.reason(&other.uid), Some(Reason::Reserved(..)));
                job_order.push(((Reverse(priority), !is_reserved, oldest), &other.uid));
            }
        }
        let (rank, _) = job_order.iter().find(|(_, uid)| **uid == pod.uid)?;
        Some((
            queue,
            1 + job_order.iter().filter(|(other, _)| other < rank).count(),
            job_order.len(),
        ))
    }
}

/// Whether a pod would start if there were room and quota.
fn awaits_room(reason: &Reason) -> bool {
    !matches!(
        reason,
        Reason::Obstacle(_)
            | Reason::Gang(
                _,
                GangTrouble::NoGroup | GangTrouble::Obstacle(_) | GangTrouble::TooFew { .. }
            )
    )
}

/// Whether the running weir has found a node for it, and has been unable to bind it there.
fn is_stuck_binding(pod: &Pod) -> bool {
    let said = pod.condition.as_deref().filter(|_| pod.node.is_none());
    said.is_some_and(|said| Reason::is_of_binding(&said.message))
}

/// For a user who can see one namespace only: what the running weir has written there.
pub fn hearsay(cache: &Cache, subject: &Subject, namespace: &Text) -> Result<Answer> {
    let pods = pods_of(cache, subject, namespace)?;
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
