//! The binder: from placements to bound pods. It does no I/O itself and is told the time.
//!
//! ```text
//!            +-- Retrying <-- deferred, unclear --+
//!            v                                    |
//! plan -> Queued ------- still fits ----------> Sent --- bound ---> Awaited -> the watch shows it
//!            |                                    |                    ^
//!      fits no more                       conflict, refused            | bound or gone
//!            v                                    v                    |
//!        (planned again) <------- Resting <-- [Settling -> Reading] ---+
//! ```
//!
//! A pod holds its room in every phase but Resting. Once an attempt has had an unclear outcome, the
//! pod may only be sent to the same node again. It gives up that room only after the server can no
//! longer commit the attempt (Settling) and a fresh read shows it unbound (Reading).

mod request;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::{Cluster, Effect, Placement, Pod, Standing, Text, Uid};
pub use request::{Reply, Request};
use tracing::{debug, warn};

use crate::api::Failure;

/// The API server gives a write 34 seconds, whether or not its client is still there.
const SETTLING_TIME: Duration = Duration::from_secs(35);
const MOST_UNCLEAR_ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
const READ_AGAIN: Duration = Duration::from_secs(2);
/// With more intruders than this at once, planning again is cheaper than checking against each.
const MOST_INTRUDERS: usize = 64;

/// The highest priority first, then in the order planned.
type Turn = (Reverse<i32>, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Queued(Turn),
    Retrying(Instant),
    Sent,
    Awaited,
    Settling(Instant),
    Reading,
    Resting(Instant),
    /// Waits for a plan, with its refusals remembered.
    Idle,
}

struct Bind {
    pod: Arc<Pod>,
    node: Text,
    phase: Phase,
    /// Unclear attempts on this node, and when the last can no longer land.
    doubt: Option<(u32, Instant)>,
    /// The plan no longer holds, so the pod must not be sent again.
    outdated: bool,
    rests: u32,
    /// The server's words about the last attempt.
    failure: Option<Text>,
}

#[derive(Default)]
pub struct Binder {
    binds: HashMap<Uid, Bind>,
    queue: BTreeMap<Turn, Uid>,
    timers: BTreeSet<(Instant, Uid)>,
    turns: u64,
    resting: usize,
    /// The pods that gave up room or ended a rest since the last [`Binder::review`].
    released: Vec<Uid>,
    /// A pod that held room will not be bound there after all.
    reneged: bool,
}

impl Binder {
    /// Reserves the room of a placement and queues its bind.
    pub fn push(&mut self, cluster: &mut Cluster, Placement { pod, node, .. }: Placement) {
        let uid = pod.uid.clone();
        cluster.set_standing(&uid, Standing::Reserved(node.clone()));
        let (rests, failure) =
            self.binds.remove(&uid).map_or((0, None), |old| (old.rests, old.failure));
        let bind =
            Bind { pod, node, phase: Phase::Idle, doubt: None, outdated: false, rests, failure };
        self.binds.insert(uid.clone(), bind);
        self.enqueue(&uid);
    }

    /// Forgets a pod that the watch shows bound or gone.
    pub fn forget(&mut self, uid: &Uid) {
        self.enter(uid, Phase::Idle);
        self.binds.remove(uid);
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn resting(&self) -> usize {
        self.resting
    }

    /// Why the pod's last bind failed, until the next is tried.
    pub fn failure(&self, uid: &Uid) -> Option<&Text> {
        self.binds.get(uid)?.failure.as_ref()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Withdraws the unsent binds that changes may have made wrong under a rule between pods, and
    /// returns the pods that were released since the last call.
    pub fn review(&mut self, cluster: &mut Cluster, effect: &Effect) -> Vec<Uid> {
        let all = effect.relabelled || effect.intruders.len() > MOST_INTRUDERS;
        if all || !effect.intruders.is_empty() {
            self.withdraw(cluster, |cluster, pod| {
                all || effect.intruders.iter().any(|other| planner::clashes(cluster, pod, other))
            });
        }
        if self.reneged {
            // These may have counted on a pod that is now not coming.
            self.withdraw(cluster, |_, pod| pod.shape.follows_others());
            self.reneged = false;
        }
        std::mem::take(&mut self.released)
    }

    /// The next request that is due. `None` too if the queue needs a [`Binder::review`] first.
    pub fn next_request(&mut self, cluster: &mut Cluster, now: Instant) -> Option<Request> {
        while let Some((_, uid)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            let bind = self.binds.get(&uid)?;
            match bind.phase {
                Phase::Retrying(_) => self.enqueue(&uid),
                Phase::Settling(_) => {
                    let request = Request::Read(bind.pod.clone());
                    self.enter(&uid, Phase::Reading);
                    return Some(request);
                }
                _ => self.release(cluster, &uid, Phase::Idle),
            }
        }
        while let Some(uid) = self.queue.values().next().cloned() {
            let (bind, (pod, _)) = (self.binds.get_mut(&uid)?, cluster.pod(&uid)?);
            if self.reneged && pod.shape.follows_others() {
                return None;
            }
            let is_as_planned = (&pod.shape, &pod.labels) == (&bind.pod.shape, &bind.pod.labels);
            if !bind.outdated && is_as_planned && planner::still_fits(cluster, pod, &bind.node) {
                bind.failure = None;
                let request = Request::Bind(pod.clone(), bind.node.clone());
                self.enter(&uid, Phase::Sent);
                return Some(request);
            }
            self.give_up(cluster, &uid);
        }
        None
    }

    pub fn on_reply(&mut self, cluster: &mut Cluster, uid: &Uid, reply: Reply, now: Instant) {
        // The watch may have been quicker than the reply.
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let failure = match reply {
            Reply::Bound | Reply::Decided => return self.enter(uid, Phase::Awaited),
            Reply::Unread => return self.enter(uid, Phase::Settling(now + READ_AGAIN)),
            Reply::Undecided => return self.rest(cluster, uid, now),
            Reply::NotBound(failure) => failure,
        };
        debug!(namespace = %bind.pod.namespace, pod = %bind.pod.name, %failure, "bind failed");
        let settled = bind.doubt.map(|(_, settled)| settled);
        let phase = match &failure {
            Failure::Deferred { .. } => return self.enter(uid, Phase::Retrying(now)),
            Failure::Unclear { .. } => {
                let attempts = bind.doubt.map_or(0, |(attempts, _)| attempts) + 1;
                bind.doubt = Some((attempts, now + SETTLING_TIME));
                if attempts < MOST_UNCLEAR_ATTEMPTS {
                    Some(Phase::Retrying(now + FIRST_RETRY * (1 << (attempts - 1))))
                } else {
                    Some(Phase::Settling(now + SETTLING_TIME))
                }
            }
            // As a rule the watch explains a conflict long before the read is due.
            Failure::Refused { code: 404 | 409, .. } => {
                Some(Phase::Settling(settled.unwrap_or(now).max(now + READ_AGAIN)))
            }
            Failure::Refused { .. } => settled.map(Phase::Settling),
        };
        bind.failure = Some(failure.to_string().into());
        match phase {
            Some(phase) => self.enter(uid, phase),
            None => self.rest(cluster, uid, now),
        }
    }

    fn withdraw(&mut self, cluster: &mut Cluster, is_wrong: impl Fn(&Cluster, &Pod) -> bool) {
        let mut unsent = Vec::new();
        for (uid, bind) in self.binds.iter_mut().filter(|(_, bind)| is_wrong(cluster, &bind.pod)) {
            bind.outdated = true;
            if matches!(bind.phase, Phase::Queued(_)) {
                unsent.push(uid.clone());
            }
        }
        unsent.iter().for_each(|uid| self.give_up(cluster, uid));
    }

    fn give_up(&mut self, cluster: &mut Cluster, uid: &Uid) {
        match self.binds.get(uid).and_then(|bind| bind.doubt) {
            Some((_, settled)) => self.enter(uid, Phase::Settling(settled)),
            None => self.release(cluster, uid, Phase::Idle),
        }
    }

    fn rest(&mut self, cluster: &mut Cluster, uid: &Uid, now: Instant) {
        let Some(Bind { pod, node, rests, failure, .. }) = self.binds.get_mut(uid) else { return };
        warn!(namespace = %pod.namespace, pod = %pod.name, %node, cause = failure.as_deref(), "cannot bind");
        let rest = (FIRST_REST * (1 << (*rests).min(16))).min(LONGEST_REST);
        *rests = rests.saturating_add(1);
        self.release(cluster, uid, Phase::Resting(now + rest));
    }

    fn release(&mut self, cluster: &mut Cluster, uid: &Uid, phase: Phase) {
        let standing = if phase == Phase::Idle { Standing::Waiting } else { Standing::Resting };
        self.reneged |= cluster.pod(uid).is_some_and(|(_, old)| old.node().is_some());
        cluster.set_standing(uid, standing);
        self.enter(uid, phase);
        self.released.push(uid.clone());
    }

    fn enqueue(&mut self, uid: &Uid) {
        let Some(bind) = self.binds.get(uid) else { return };
        self.turns += 1;
        self.enter(uid, Phase::Queued((Reverse(bind.pod.priority), self.turns)));
    }

    /// The one transition function. It keeps the queue and the timers in step with the phases.
    fn enter(&mut self, uid: &Uid, phase: Phase) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let old = std::mem::replace(&mut bind.phase, phase);
        self.resting += usize::from(matches!(phase, Phase::Resting(_)));
        self.resting -= usize::from(matches!(old, Phase::Resting(_)));
        match old {
            Phase::Queued(turn) => _ = self.queue.remove(&turn),
            Phase::Retrying(time) | Phase::Settling(time) | Phase::Resting(time) => {
                self.timers.remove(&(time, uid.clone()));
            }
            Phase::Sent | Phase::Awaited | Phase::Reading | Phase::Idle => {}
        }
        match phase {
            Phase::Queued(turn) => _ = self.queue.insert(turn, uid.clone()),
            Phase::Retrying(time) | Phase::Settling(time) | Phase::Resting(time) => {
                self.timers.insert((time, uid.clone()));
            }
            Phase::Sent | Phase::Awaited | Phase::Reading | Phase::Idle => {}
        }
    }
}
