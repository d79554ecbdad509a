//! The short waits for other schedulers and controllers. Each ends after a while, whether or not they act.
//! It does no I/O and is told the time.

use std::collections::{BTreeMap, BTreeSet};

use cache::{Cache, Delta, PodState};
use model::{Change, GroupKey, Node, Text, Uid};

/// How many seconds room is kept for a pod with a claim on a node. kube-scheduler tries a pod again within ten seconds
/// of a change that could help it.
const CLAIM_TIME: i64 = 60;
/// How many seconds to wait for the DaemonSet controller to create its pods, or for the watch of a pod's controller.
const CONTROLLER_TIME: i64 = 3;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    /// The bind of a pod with a claim on a node.
    Claimant(Uid),
    /// The DaemonSets' pods for a node that has just opened.
    Daemons(Text),
    /// The Job or ReplicaSet of some new pods, which could declare a gang.
    Controller(GroupKey),
}

#[derive(Default)]
pub struct Others {
    deadlines: BTreeMap<Awaited, i64>,
    by_time: BTreeSet<(i64, Awaited)>,
    /// The pods that are left out of plans until their controller is seen.
    early: BTreeMap<GroupKey, Vec<Uid>>,
}

impl Others {
    /// Applies a change to the cache, and begins or ends the waits that it calls for.
    pub fn apply(&mut self, cache: &mut Cache, change: Change, now: i64) {
        let awaited = match &change {
            Change::Node(node) if cache.has_daemons() && opens(cache, node) => {
                Some(Awaited::Daemons(node.name.clone()))
            }
            Change::Group(key, Some(_)) if self.early.contains_key(key) => {
                Some(Awaited::Controller(key.clone()))
            }
            _ => None,
        };
        let new = match &change {
            Change::Pod(pod) if pod.node.is_none() && cache.pod(&pod.uid).is_none() => {
                Some((pod.uid.clone(), pod.created))
            }
            _ => None,
        };
        cache.apply(change);
        match awaited {
            Some(Awaited::Daemons(node)) => {
                cache.set_awaits_daemons(&node, true);
                self.wait(Awaited::Daemons(node), now + CONTROLLER_TIME);
            }
            Some(controller) => self.end(cache, controller, now),
            None => {}
        }
        // Only a new pod waits for its controller. For an older one the watch has caught up, or weir may not list the
        // kind.
        if let Some((uid, _)) =
            new.filter(|&(_, created)| created.abs_diff(now) < 2 * CONTROLLER_TIME as u64)
            && let Some(key) = cache.unseen_controller(&uid).cloned()
        {
            cache.set_state(&uid, PodState::BackingOff);
            if !self.early.contains_key(&key) {
                self.wait(Awaited::Controller(key.clone()), now + CONTROLLER_TIME);
            }
            self.early.entry(key).or_default().push(uid);
        }
    }

    /// Times the claims that have come into force, and ends the waits whose time is up.
    pub fn review(&mut self, cache: &mut Cache, deltas: &[Delta], now: i64) {
        for delta in deltas {
            if let Delta::Claimed(uid) = delta {
                self.wait(Awaited::Claimant(uid.clone()), now + CLAIM_TIME);
            }
        }
        while let Some((_, awaited)) =
            self.by_time.first().filter(|(time, _)| *time <= now).cloned()
        {
            self.end(cache, awaited, now);
        }
    }

    /// Starts the timers of all claims on nodes, for a cache whose deltas were not reviewed.
    pub fn time_all_claims(&mut self, cache: &Cache, now: i64) {
        for pod in cache.node_states().iter().flat_map(|state| state.claimants()) {
            self.wait(Awaited::Claimant(pod.uid.clone()), now + CLAIM_TIME);
        }
    }

    pub fn next_check(&self) -> Option<i64> {
        self.by_time.first().map(|&(time, _)| time)
    }

    fn wait(&mut self, awaited: Awaited, until: i64) {
        let old = self.deadlines.insert(awaited.clone(), until);
        old.into_iter().for_each(|old| _ = self.by_time.remove(&(old, awaited.clone())));
        self.by_time.insert((until, awaited));
    }

    fn end(&mut self, cache: &mut Cache, awaited: Awaited, now: i64) {
        let old = self.deadlines.remove(&awaited);
        old.into_iter().for_each(|old| _ = self.by_time.remove(&(old, awaited.clone())));
        match &awaited {
            Awaited::Claimant(uid) => {
                let Some((pod, state)) = cache.claimant(uid) else { return };
                // A nominated pod cannot be bound while its victims terminate, so its claim lasts until after they are
                // gone.
                let leaving = state
                    .pods()
                    .filter(|other| other.priority < pod.priority && !other.is_stuck(now));
                match leaving
                    .filter_map(|other| other.gone_by)
                    .max()
                    .filter(|_| pod.nominated.is_some())
                {
                    Some(time) => self.wait(awaited, time.max(now).saturating_add(CLAIM_TIME)),
                    None => cache.lapse_claim(uid),
                }
            }
            Awaited::Daemons(node) => cache.set_awaits_daemons(node, false),
            Awaited::Controller(key) => {
                for uid in self.early.remove(key).unwrap_or_default() {
                    cache.set_state(&uid, PodState::Waiting);
                }
            }
        }
    }
}

/// Whether a node is new, or has lost a taint. DaemonSets make no pod for a node whose taints they do not tolerate.
fn opens(cache: &Cache, node: &Node) -> bool {
    let old = cache.node_state(&node.name).and_then(|state| state.node.as_ref());
    old.is_none_or(|old| old.taints.iter().any(|taint| !node.taints.contains(taint)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use model::{Declaration, Group, GroupKind, Minimum, Owner, Pod, Policy};

    use super::*;
    use crate::core::harness::{Harness, node, pod, replicas, running};

    const SECOND: Duration = Duration::from_secs(1);

    fn of(api_version: &str, kind: &str, pod: Pod) -> Pod {
        let owner = Owner {
            api_version: api_version.into(),
            kind: kind.into(),
            name: "owner".into(),
            uid: Uid::default(),
        };
        Pod { owner: Some(Arc::new(owner)), ..pod }
    }

    fn cluster() -> Harness {
        Harness::new(Policy::default(), [node("n", 2, &[])])
    }

    #[test]
    fn a_nominees_claim_lasts_while_its_victims_leave_and_a_minute_more() {
        let mut weir = cluster();
        let victim = Pod {
            terminating: true,
            gone_by: Some(weir.second() + 600),
            ..running("victim", 1, "n")
        };
        let nominee =
            Pod { scheduler: None, priority: 1, nominated: Some("n".into()), ..pod("urgent", 2) };
        assert_eq!(weir.add([victim, nominee, pod("own", 1)]).wait(600 * SECOND).bound("own"), 0);
        weir.apply([Change::PodGone(Uid("victim".into()))]);
        assert_eq!([59, 1].map(|seconds| weir.wait(seconds * SECOND).bound("own")), [0, 1]);
    }

    #[test]
    fn a_new_node_waits_a_moment_only_where_daemon_sets_run() {
        for has_daemons in [true, false] {
            let mut weir = cluster();
            let daemon = has_daemons.then(|| of("apps/v1", "DaemonSet", running("agent", 0, "n")));
            weir.add(daemon.into_iter().chain([pod("own", 8)])).apply([Change::Node(node(
                "new",
                8,
                &[],
            ))]);
            assert_eq!(
                [2, 1].map(|seconds| weir.wait(seconds * SECOND).bound("own")),
                [usize::from(!has_daemons), 1]
            );
        }
    }

    #[test]
    fn pods_that_are_seen_before_their_job_wait_for_what_it_declares() {
        let key =
            GroupKey { kind: GroupKind::Job, namespace: "default".into(), name: "owner".into() };
        let declaration = Declaration { minimum: Some(Minimum::All), ..Declaration::default() };
        let job = Group { size: 3, declaration: Some(declaration.into()), ..Group::default() };
        for (change, bound) in [(Change::Group(key, Some(job.into())), 0), (Change::Nothing, 2)] {
            let mut weir = cluster();
            assert_eq!(
                weir.add(replicas(3, of("batch/v1", "Job", pod("own", 1)))).run().bound("own"),
                0
            );
            assert_eq!(weir.apply([change]).wait(3 * SECOND).bound("own"), bound);
        }
    }
}
