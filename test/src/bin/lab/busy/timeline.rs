//! What a heat's own watches saw and when, and the latencies that follow from it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use serde_json::Value;
use weir_test::checker::{is_finished, name};
use weir_test::{items, text};

/// Pods are known by their names, which are unique across namespaces.
#[derive(Default)]
pub struct Timeline {
    /// When the request was sent that ended or created a pod.
    pub requests: HashMap<String, Instant>,
    /// When a pod first had the condition `PodScheduled=False`.
    pub conditions: HashMap<String, Instant>,
    /// When a pod's claim first had a selected node, or its resource claim a first write.
    pub selections: HashMap<String, Instant>,
    /// When the resource claim of a pod that has ended was deallocated.
    releases: HashMap<String, Instant>,
    pub binds: Vec<Sighting>,
    pub ends: Vec<Sighting>,
    pub evicted: BTreeSet<String>,
    /// The most pods that any one namespace has had on nodes at a time.
    pub most_in_a_namespace: usize,
    /// By namespace, the pods that are on nodes.
    placed: HashMap<String, BTreeSet<String>>,
}

pub struct Sighting {
    pub time: Instant,
    pod: String,
    node: String,
    /// The pod's gang, or else its own name.
    job: String,
}

/// In milliseconds, for each gang or single pod that was bound.
#[derive(Default)]
pub struct Latencies {
    pub from_end: Vec<f64>,
    pub from_request: Vec<f64>,
}

impl Timeline {
    /// Takes each event of the pod watch, from before the first pod is created.
    pub fn observe(&mut self, event: &Value, time: Instant) {
        let (pod, metadata) = (&event["object"], &event["object"]["metadata"]);
        if event["type"] == "DELETED" || metadata["deletionTimestamp"].is_string() {
            self.evicted.insert(name(pod).into());
        }
        let Some(node) = pod["spec"]["nodeName"].as_str() else {
            let is_refusal =
                |one: &Value| one["type"] == "PodScheduled" && one["status"] == "False";
            if items(&pod["status"]["conditions"]).iter().any(is_refusal) {
                self.conditions.entry(name(pod).into()).or_insert(time);
            }
            return;
        };
        let job = metadata["labels"]["weir/gang"].as_str().unwrap_or(name(pod));
        let sighting = Sighting { time, pod: name(pod).into(), node: node.into(), job: job.into() };
        let placed = self.placed.entry(text(&metadata["namespace"]).into()).or_default();
        if is_finished(pod) {
            self.ends.extend(placed.remove(name(pod)).then_some(sighting));
        } else if placed.insert(name(pod).into()) && event["type"] == "MODIFIED" {
            self.binds.push(sighting);
        }
        self.most_in_a_namespace = self.most_in_a_namespace.max(placed.len());
    }

    pub fn observe_claim(&mut self, event: &Value, time: Instant) {
        let pod = name(&event["object"]);
        let times =
            if pod.starts_with("running-") { &mut self.releases } else { &mut self.selections };
        if event["type"] == "MODIFIED" && event["object"]["status"]["allocation"].is_null() {
            times.entry(pod.into()).or_insert(time);
        }
    }

    /// Each bind uses the oldest unused end on its node. A job's time runs from the last of the
    /// ends that it used to its first bind, or to its first selected node if it has claims.
    pub fn latencies(&self) -> Latencies {
        let mut unused = self.ends_by_node();
        let decided = |bind: &Sighting| *self.selections.get(&bind.pod).unwrap_or(&bind.time);
        let mut binds: Vec<_> = self.binds.iter().collect();
        binds.sort_by_key(|bind| decided(bind));
        let mut jobs = HashMap::new();
        for bind in binds {
            let Some(end) = unused.get_mut(&*bind.node).and_then(VecDeque::pop_front) else {
                continue;
            };
            let (_, last) = jobs.entry(&bind.job).or_insert((decided(bind), end));
            if end.time > last.time {
                *last = end;
            }
        }
        let mut latencies = Latencies::default();
        for (decided, end) in jobs.into_values() {
            latencies
                .from_end
                .push(milliseconds(*self.releases.get(&end.pod).unwrap_or(&end.time), decided));
            let request = self.requests.get(&end.pod);
            latencies.from_request.extend(request.map(|&sent| milliseconds(sent, decided)));
        }
        latencies
    }

    /// The pods that were bound to a node before an end had made room there.
    pub fn early_binds(&self) -> impl Iterator<Item = &str> {
        let mut unused = self.ends_by_node();
        let is_early = move |bind: &&Sighting| {
            let end = unused.get_mut(&*bind.node).and_then(VecDeque::pop_front);
            end.is_none_or(|end| end.time > bind.time)
        };
        self.binds.iter().filter(is_early).map(|bind| &*bind.pod)
    }

    /// The milliseconds to the condition, for each pod that was created by a request and has one.
    pub fn condition_waits(&self) -> Vec<f64> {
        let wait = |(pod, &sent)| Some(milliseconds(sent, *self.conditions.get(pod)?));
        self.requests.iter().filter_map(wait).collect()
    }

    fn ends_by_node(&self) -> HashMap<&str, VecDeque<&Sighting>> {
        let mut ends = HashMap::<_, VecDeque<_>>::new();
        self.ends.iter().for_each(|end| ends.entry(&*end.node).or_default().push_back(end));
        ends
    }
}

fn milliseconds(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_secs_f64() * 1000.0
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use weir_test::objects::{Object, pod};

    use super::*;

    #[test]
    fn a_gang_is_timed_from_the_last_end_that_it_used() {
        let (start, mut timeline) = (Instant::now(), Timeline::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut see = |seconds, kind, pod: Object| {
            timeline.observe(&json!({"type": kind, "object": pod.0}), at(seconds));
        };
        for (seconds, name, node) in [(1, "a", "n1"), (2, "b", "n2"), (3, "c", "n2")] {
            let pod = pod(name, 1).foreign_on(node);
            see(0, "ADDED", pod.clone());
            see(seconds, "MODIFIED", pod.with(json!({"status": {"phase": "Succeeded"}})));
        }
        see(7, "MODIFIED", pod("x", 1).gang("g", 2).foreign_on("n1"));
        see(8, "MODIFIED", pod("y", 1).gang("g", 2).foreign_on("n2"));
        see(9, "MODIFIED", pod("extra", 1).foreign_on("n1"));
        assert_eq!(timeline.latencies().from_end, [5000.0]);
        assert_eq!(Vec::from_iter(timeline.early_binds()), ["extra"]);

        timeline.selections.insert("y".into(), at(4));
        assert_eq!(timeline.latencies().from_end, [2000.0]);
    }
}
