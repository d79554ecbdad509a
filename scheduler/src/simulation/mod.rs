//! Replays arrivals and runtimes in virtual time, through the real planner.
//!
//! Binds and evictions take no time. An evicted pod comes back, and starts its work over. The members
//! of a gang begin their work once its minimum is placed, and hold their room until then.

pub mod example;
mod measures;
pub mod report;
mod table;
pub mod trace;

use std::collections::{BTreeMap, BTreeSet};

use measures::Measures;
pub use measures::Outcome;
use model::{Change, Cluster, Effect, GangKey, Plan, Pod, Policy, Strategy, Text, Uid, Usage};

use crate::preemption;

/// How often one moment is planned, as evictions call for it.
const MOST_ROUNDS_AT_ONCE: usize = 16;

pub struct Scenario {
    /// The cluster at the start.
    pub setup: Vec<Change>,
    /// In the order of their creation.
    pub arrivals: Vec<Pod>,
    pub start: i64,
}

pub struct Contestant {
    pub name: String,
    /// `None` for the baseline.
    pub policy: Option<Policy>,
}

/// The state after one moment.
pub struct Moment<'a> {
    pub cluster: &'a Cluster,
    pub policy: &'a Policy,
    pub plan: &'a Plan,
    pub time: i64,
    /// From 0 to 1, by the pods that have arrived and started.
    pub progress: f64,
}

impl Scenario {
    /// Pods that wait arrive when they were created, and without such a time at the start. That is
    /// the first arrival, unless a snapshot says otherwise. `load` brings later arrivals that many
    /// times closer together.
    pub fn new(changes: Vec<Change>, load: f64, start: Option<i64>) -> Self {
        let (mut setup, mut arrivals) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Pod(pod) if pod.node.is_none() => {
                    arrivals.extend(pod.scheduler.is_some().then_some(pod))
                }
                change => setup.push(change),
            }
        }
        let start = start
            .or(arrivals.iter().filter_map(stated).min())
            .unwrap_or_else(|| jiff::Timestamp::now().as_second());
        for pod in &mut arrivals {
            pod.created = stated(pod).map_or(start, |time| {
                time.min(start) + ((time - start).max(0) as f64 / load) as i64
            });
        }
        arrivals.sort_by_key(|pod| pod.created);
        Self { setup, arrivals, start }
    }

    /// When the first waiting pod was created, or else when the last running one started.
    pub fn stated_start(changes: &[Change]) -> Option<i64> {
        let pods = changes.iter().filter_map(|change| match change {
            Change::Pod(pod) => Some(pod),
            _ => None,
        });
        let waiting = pods.clone().filter(|pod| pod.node.is_none() && pod.scheduler.is_some());
        waiting.filter_map(stated).min().or(pods.filter_map(|pod| pod.started).max())
    }

    pub fn replay(&self, contestant: &Contestant, mut watch: impl FnMut(Moment<'_>)) -> Outcome {
        let policy = contestant
            .policy
            .clone()
            .unwrap_or(Policy { strategy: Strategy::Spread, ..Policy::default() });
        let cluster: Cluster = self.setup.iter().cloned().collect();
        let ends = cluster.pods().filter_map(|pod| {
            Some((cluster.end_of(pod, self.start)?.max(self.start), pod.uid.clone()))
        });
        let mut replay = Replay {
            ends: ends.collect(),
            measures: Measures::new(&cluster, self.start),
            cluster,
            idle: BTreeMap::new(),
            now: self.start,
        };
        let (mut coming, mut plan, mut shares) =
            (self.arrivals.iter().peekable(), Plan::default(), BTreeMap::new());
        // A hold that nothing will ever free lapses and returns for good, so its wakes alone are no reason to go on.
        while let Some(event) = coming
            .peek()
            .map(|pod| pod.created)
            .into_iter()
            .chain(replay.ends.first().map(|(end, _)| *end))
            .min()
        {
            let now = plan.wake.map_or(event, |wake| wake.min(event)).max(replay.now);
            let mut idle = Usage::default();
            replay
                .idle
                .values()
                .flatten()
                .filter_map(|uid| replay.cluster.pod(uid))
                .for_each(|(pod, _)| idle.add(&pod.shape.requests));
            replay.measures.pass(&replay.cluster, &policy, &idle, now);
            replay.now = now;
            while let Some(pod) = coming.next_if(|pod| pod.created <= now) {
                replay.measures.arrive(pod);
                replay.apply(Change::Pod(pod.clone()));
            }
            replay.finish_due();
            if let Some(half_life) = policy.usage_half_life {
                replay.cluster.memory.usage.advance(&shares, half_life, now);
            }
            for _ in 0..MOST_ROUNDS_AT_ONCE {
                plan = match contestant.policy {
                    Some(_) => planner::settled_plan(&mut replay.cluster, &policy, now),
                    None => Plan {
                        placements: planner::one_at_a_time(&replay.cluster, &policy),
                        ..Plan::default()
                    },
                };
                if !replay.enact(&plan, &policy) {
                    break;
                }
            }
            if policy.usage_half_life.is_some() {
                shares = planner::standings(&replay.cluster, &policy)
                    .into_iter()
                    .map(|queue| (queue.path, queue.share))
                    .collect();
            }
            let progress = (self.arrivals.len() - coming.len() + replay.measures.started()) as f64
                / (2 * self.arrivals.len()) as f64;
            watch(Moment {
                cluster: &replay.cluster,
                policy: &policy,
                plan: &plan,
                time: now,
                progress,
            });
        }
        replay.measures.finish(contestant.name.clone(), self.arrivals.len(), &replay.cluster)
    }
}

/// When a pod was created, unless its file does not say.
fn stated(pod: &Pod) -> Option<i64> {
    Some(pod.created).filter(|&time| time < i64::MAX / 2)
}

struct Replay {
    cluster: Cluster,
    now: i64,
    ends: BTreeSet<(i64, Uid)>,
    /// The placed members of gangs that are not whole yet.
    idle: BTreeMap<GangKey, Vec<Uid>>,
    measures: Measures,
}

impl Replay {
    fn apply(&mut self, change: Change) {
        self.cluster.apply(change, &mut Effect::default());
    }

    fn finish_due(&mut self) {
        while let Some((_, uid)) = self.ends.first().filter(|(end, _)| *end <= self.now).cloned() {
            self.ends.pop_first();
            match self.cluster.pod(&uid).map(|(pod, _)| Pod::clone(pod)) {
                Some(pod @ Pod { gang: Some(_), .. }) => self.apply(Change::PodSucceeded(pod)),
                _ => self.apply(Change::PodGone(uid)),
            }
        }
    }

    /// Returns whether pods were evicted, so that their room is free for another round.
    fn enact(&mut self, plan: &Plan, policy: &Policy) -> bool {
        self.cluster.memory.holds.clone_from(&plan.hold_records);
        for placement in &plan.placements {
            self.place(&placement.pod, &placement.node);
        }
        preemption::begin(&mut self.cluster, policy, plan, self.now);
        let victims = || plan.preemptions.iter().flat_map(|preemption| &preemption.victims);
        let evicted: BTreeSet<_> = victims().map(|(pod, _)| &pod.uid).collect();
        if !evicted.is_empty() {
            self.ends.retain(|(_, uid)| !evicted.contains(uid));
            self.idle.values_mut().for_each(|pods| pods.retain(|uid| !evicted.contains(uid)));
        }
        for (pod, _) in victims() {
            self.measures.evict(pod);
            self.apply(Change::PodGone(pod.uid.clone()));
            self.apply(Change::Pod(pod.replacement()));
        }
        let lost = preemption::end_others(&mut self.cluster, plan, self.now);
        !lost.is_empty() || !evicted.is_empty()
    }

    fn place(&mut self, pod: &Pod, node: &Text) {
        self.apply(Change::Pod(Pod {
            node: Some(node.clone()),
            started: Some(self.now),
            ..pod.clone()
        }));
        let mut starting = vec![pod.uid.clone()];
        if let Some(key) = pod.gang_key() {
            self.idle.entry(key.clone()).or_default().append(&mut starting);
            if self.cluster.gangs().get(key).is_whole() {
                starting = self.idle.remove(key).unwrap_or_default();
            }
        }
        for pod in starting.iter().filter_map(|uid| Some(self.cluster.pod(uid)?.0)) {
            self.measures.start(pod, self.now);
            let end = self.cluster.end_of(&Pod { started: None, ..Pod::clone(pod) }, self.now);
            self.ends.extend(end.map(|end| (end.max(self.now + 1), pod.uid.clone())));
        }
    }
}
