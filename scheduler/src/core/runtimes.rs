//! Watches how long pods run. It learns from those that end, notices those that outlast what they
//! stated, and ends those that reach their queue's limit. It does no I/O and is told the time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cache::{Cache, Delta};
use model::{Change, Notice, Pod, Policy, Text, Uid};

/// A pod is warned a tenth of its limit ahead, and at most so many seconds.
const LONGEST_WARNING: i64 = 600;
/// How many seconds to wait before deleting a pod again, if it is still there.
const RETRY_TIME: i64 = 30;

#[derive(Default)]
pub struct RuntimeWatch {
    /// The pods to look at in the next check, whatever their timer says.
    touched: BTreeSet<Uid>,
    watched: HashMap<Uid, Watched>,
    timers: BTreeSet<(i64, Uid)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Watched {
    timer: Option<i64>,
    has_overrun: bool,
    /// The limit that the pod was warned of, and when it is to be deleted.
    warning: Option<(i64, i64)>,
}

/// Learns the runtime of a pod that a change ends, before the cache applies it. A pod that weir or a kubelet cuts short
/// says nothing about how long similar pods run.
pub fn learn(cache: &mut Cache, change: &Change, now: i64) {
    let ended = match change {
        Change::PodGone(uid)
        | Change::PodSucceeded(Pod { uid, .. })
        | Change::Pod(Pod { uid, terminating: true, .. }) => uid,
        _ => return,
    };
    let has_run = |pod: &&Arc<Pod>| pod.started.is_some() && !pod.is_leaving() && !pod.never_ends();
    if let Some(pod) = cache.pod(ended).map(|(pod, _)| pod).filter(has_run).cloned() {
        cache.learn_runtime(&pod, now);
    }
}

impl RuntimeWatch {
    pub fn review(&mut self, policy: &Policy, deltas: &[Delta]) {
        let has_limits = || {
            policy.queues.iter().any(|queue| queue.default_runtime.or(queue.max_runtime).is_some())
        };
        for delta in deltas {
            if let Delta::PodAdded { pod, .. }
            | Delta::PodUpdated { new: pod, .. }
            | Delta::PodRemoved { pod, .. } = delta
                && pod.started.is_some()
                && (pod.runtime.is_some() || self.watched.contains_key(&pod.uid) || has_limits())
            {
                self.touched.insert(pod.uid.clone());
            }
        }
    }

    /// Has every started pod checked again, after a new policy or a restored memory.
    pub fn touch_all(&mut self, cache: &Cache) {
        self.touched
            .extend(cache.pods().filter(|pod| pod.started.is_some()).map(|pod| pod.uid.clone()));
    }

    pub fn next_check(&self) -> Option<i64> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Checks the pods that are due, and returns their notices. A pod that has [reached](Notice::RuntimeLimitReached)
    /// its limit must be deleted.
    pub fn check(
        &mut self,
        cache: &mut Cache,
        limit_of: impl Fn(&Cache, &Pod) -> Option<(i64, Text)>,
        now: i64,
    ) -> Vec<(Arc<Pod>, Notice)> {
        let due = self.timers.iter().take_while(|&&(time, _)| time <= now);
        self.touched.extend(due.map(|(_, uid)| uid.clone()));
        let mut notices = Vec::new();
        for uid in std::mem::take(&mut self.touched) {
            let mut watched = self.watched.remove(&uid).unwrap_or_default();
            watched
                .timer
                .take()
                .into_iter()
                .for_each(|time| _ = self.timers.remove(&(time, uid.clone())));
            let Some(pod) = cache.pod(&uid).map(|(pod, _)| pod.clone()) else { continue };
            if !pod.is_leaving() {
                let told = [
                    watched.check_statement(cache, &pod, now),
                    watched.check_limit(&pod, limit_of(cache, &pod), now),
                ];
                notices.extend(told.into_iter().flatten().map(|notice| (pod.clone(), notice)));
            }
            self.timers.extend(watched.timer.map(|time| (time, uid.clone())));
            self.watched.extend((watched != Watched::default()).then_some((uid, watched)));
        }
        notices
    }
}

impl Watched {
    fn wake_at(&mut self, time: i64) {
        self.timer = Some(self.timer.map_or(time, |other| other.min(time)));
    }

    fn check_statement(&mut self, cache: &mut Cache, pod: &Pod, now: i64) -> Option<Notice> {
        let time = pod.overruns_at().filter(|_| !self.has_overrun)?;
        if time > now {
            self.wake_at(time);
            return None;
        }
        self.has_overrun = true;
        cache.distrust(pod, now);
        cache.memory.backfilled.get(&pod.uid)?;
        Some(Notice::Overrun { runtime: pod.runtime?, node: pod.node.clone()? })
    }

    /// Warns a pod of its runtime limit, or reports that it has reached it. A pod gets its whole warning time even if
    /// the limit is new, or has passed while no weir ran.
    fn check_limit(&mut self, pod: &Pod, limit: Option<(i64, Text)>, now: i64) -> Option<Notice> {
        self.warning.take_if(|(warned, _)| limit.as_ref().is_none_or(|(limit, _)| limit != warned));
        let ((limit, queue), started) = limit.zip(pod.started)?;
        let (end, lead) = (started.saturating_add(limit), (limit / 10).clamp(1, LONGEST_WARNING));
        let is_doomed = pod.runtime.is_some_and(|stated| stated > limit);
        let (time, notice) = match self.warning {
            None if now < end - lead && !is_doomed => {
                self.wake_at(end - lead);
                return None;
            }
            None => {
                let time = end.max(now.saturating_add(lead));
                (time, Some(Notice::RuntimeLimitNear { queue, limit, time }))
            }
            Some((_, time)) if time > now => (time, None),
            Some(_) => {
                (now.saturating_add(RETRY_TIME), Some(Notice::RuntimeLimitReached { queue, limit }))
            }
        };
        self.warning = Some((limit, time));
        self.wake_at(time);
        notice
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use model::{HoldPolicy, Queue};

    use super::*;
    use crate::core::harness::{Harness, node, pod, running};

    const SECOND: Duration = Duration::from_secs(1);

    fn limited(default_runtime: Option<i64>, max_runtime: Option<i64>) -> Harness {
        let queue = Queue {
            name: "default".into(),
            weight: 1.0,
            default_runtime,
            max_runtime,
            ..Queue::default()
        };
        Harness::new(Policy { queues: vec![queue], ..Policy::default() }, [node("n", 8, &[])])
    }

    #[test]
    fn a_pod_is_warned_and_then_ended_at_the_limit_that_holds_for_it() {
        let mut weir = limited(Some(100), Some(1000));
        weir.add([
            running("silent", 1, "n"),
            Pod { runtime: Some(200), ..running("stating", 1, "n") },
        ]);
        assert_eq!(weir.wait(89 * SECOND).events, [""; 0]);
        assert_eq!(weir.wait(10 * SECOND).events, ["RuntimeLimitNear"]);
        assert!(weir.deleted.is_empty());
        assert_eq!(weir.wait(SECOND).deleted, ["silent"]);
        assert_eq!(weir.wait(899 * SECOND).deleted, ["silent"]);
        assert_eq!(weir.wait(SECOND).deleted, ["silent", "stating"]);
    }

    #[test]
    fn a_pod_that_is_found_beyond_its_limit_still_gets_its_warning_time() {
        let (mut weir, old) = (limited(None, Some(100)), running("old", 1, "n"));
        weir.add([Pod { started: old.started.map(|time| time - 5000), ..old }]);
        assert!(weir.wait(9 * SECOND).deleted.is_empty());
        assert_eq!(weir.wait(SECOND).events, ["RuntimeLimitNear", "RuntimeLimitReached"]);
    }

    #[test]
    fn a_pod_that_overruns_is_named_if_it_backfilled_and_is_never_ended() {
        let holds = HoldPolicy { after: Some(0), ..HoldPolicy::default() };
        let mut weir = Harness::new(Policy { holds, ..Policy::default() }, [node("n", 8, &[])]);
        let stating = |seconds, pod| Pod { runtime: Some(seconds), ..pod };
        weir.add([stating(600, running("old", 4, "n")), pod("big", 8), stating(5, pod("liar", 1))]);
        assert_eq!(weir.wait(3600 * SECOND).node_of("liar"), Some("n"));
        assert_eq!(weir.events.iter().filter(|&&reason| reason == "RuntimeOverrun").count(), 1);
        assert!(weir.deleted.is_empty());
    }
}
