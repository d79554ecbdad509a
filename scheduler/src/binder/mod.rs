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
//! A pod holds its room in every phase but Resting and Idle. Once an attempt has had an unclear outcome, the
//! pod may only be sent to the same node again. It gives up that room only after the server can no
//! longer commit the attempt (Settling) and a fresh read shows it unbound (Reading).
//!
//! A pod with unbound claims first takes a turn to ask for its volumes. It waits for them out of
//! the queue (Provisioning), and is queued again once they are bound. A member of a gang waits
//! likewise for its `party` (Mustering).

mod lanes;
mod party;
mod replies;
mod request;
#[cfg(test)]
mod tests;
mod volumes;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanes::{Lanes, Turn};
use model::{
    Cluster, Effect, GangKey, Placement, Pod, Reason, Standing, StartLink, Text, Uid, VolumeChoice,
    VolumeTrouble,
};
use party::Party;
pub use request::{Reply, Request};
use tracing::warn;
use volumes::{Progress, Write};

/// How many requests are sent at once.
pub const IN_FLIGHT: usize = 32;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// As in kube-scheduler.
const PROVISIONING_TIME: Duration = Duration::from_secs(600);
/// A node gets its next bind once the last is answered, or after this long.
const OVERDUE: Duration = Duration::from_millis(250);
/// With more intruders than this at once, planning again is cheaper than checking against each.
const MOST_INTRUDERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Queued(Turn),
    Retrying(Instant),
    Sent(Instant),
    Overdue,
    Provisioning(Instant),
    Mustering,
    Awaited,
    Settling(Instant),
    Reading,
    Resting(Instant),
    /// Waits for a plan, with its refusals remembered.
    Idle,
}

impl Phase {
    fn ends(self) -> Option<Instant> {
        match self {
            Self::Retrying(time)
            | Self::Sent(time)
            | Self::Provisioning(time)
            | Self::Settling(time)
            | Self::Resting(time) => Some(time),
            Self::Queued(_)
            | Self::Overdue
            | Self::Mustering
            | Self::Awaited
            | Self::Reading
            | Self::Idle => None,
        }
    }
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
    /// What became of the last attempt.
    failure: Option<Reason>,
    volumes: Vec<VolumeChoice>,
    /// The writes last sent for those, and when the wait for them ends.
    asked: Option<(Vec<Write>, Instant)>,
    /// The gang whose other members it still waits for.
    party: Option<GangKey>,
    is_urgent: bool,
    link: Option<StartLink>,
}

impl Bind {
    fn is_as_planned(&self, cluster: &Cluster) -> bool {
        let facts = |pod: &'_ Pod| {
            (pod.shape.clone(), pod.labels.clone(), pod.gang.clone(), pod.queue.clone())
        };
        !self.outdated
            && cluster.pod(&self.pod.uid).is_some_and(|(pod, _)| facts(pod) == facts(&self.pod))
    }

    fn holds(&self, cluster: &Cluster) -> bool {
        self.is_as_planned(cluster) && planner::still_fits(cluster, &self.pod, &self.node)
    }
}

#[derive(Default)]
pub struct Binder {
    binds: HashMap<Uid, Bind>,
    queue: Lanes,
    timers: BTreeSet<(Instant, Uid)>,
    provisioning: BTreeSet<Uid>,
    /// Those whose place may be right only because of where other pods are going.
    followers: BTreeSet<Uid>,
    parties: HashMap<GangKey, Party>,
    turns: u64,
    resting: usize,
    /// The pods that gave up room or ended a rest since the last [`Binder::review`].
    released: Vec<Uid>,
    /// A pod that held room will not be bound there after all.
    reneged: bool,
}

impl Binder {
    /// Reserves the room of a placement and queues its bind.
    pub fn push(&mut self, cluster: &mut Cluster, placement: Placement) {
        cluster.reserve(&placement);
        let Placement { pod, node, volumes } = placement;
        let uid = pod.uid.clone();
        let old = self.binds.remove(&uid);
        let (rests, failure) = old.map_or((0, None), |old| (old.rests, old.failure));
        let gang = pod.gang_key().cloned();
        if pod.shape.follows_others() {
            self.followers.insert(uid.clone());
        }
        let bind = Bind {
            pod,
            node,
            phase: Phase::Idle,
            doubt: None,
            outdated: false,
            rests,
            failure,
            volumes,
            asked: None,
            party: gang.clone(),
            is_urgent: false,
            link: None,
        };
        self.binds.insert(uid.clone(), bind);
        self.enqueue(&uid);
        if let Some(gang) = &gang {
            self.join(&uid, gang);
        }
    }

    /// Forgets a pod that the watch shows bound or gone.
    pub fn forget(&mut self, uid: &Uid) {
        self.enter(uid, Phase::Idle);
        self.leave(uid);
        self.followers.remove(uid);
        self.binds.remove(uid);
    }

    pub fn queued(&self) -> usize {
        self.queue.count()
    }

    /// How many pods and parties it knows of.
    pub fn size(&self) -> usize {
        self.binds.len() + self.parties.len()
    }

    pub fn resting(&self) -> usize {
        self.resting
    }

    /// Why a pod waits, where the binder knows better than the plan. A refusal stands until the
    /// next bind is tried.
    pub fn reason(&self, uid: &Uid) -> Option<Reason> {
        let bind = self.binds.get(uid)?;
        match bind.phase {
            Phase::Resting(_) | Phase::Settling(_) => bind.failure.clone(),
            Phase::Idle => {
                bind.failure.clone().filter(|reason| matches!(reason, Reason::BindFailed(_)))
            }
            Phase::Provisioning(_) => Some(bind.failure.clone().unwrap_or(Reason::Provisioning)),
            _ => None,
        }
    }

    /// The same, of all pods that no plan counts as waiting.
    pub fn reasons(&self) -> impl Iterator<Item = (&Arc<Pod>, Reason)> {
        let stopped = self.binds.iter().filter(|(_, bind)| {
            matches!(bind.phase, Phase::Resting(_) | Phase::Settling(_) | Phase::Provisioning(_))
        });
        stopped.filter_map(|(uid, bind)| Some((&bind.pod, self.reason(uid)?)))
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Withdraws the unsent binds that changes may have made wrong under a rule between pods, and
    /// returns the pods that were released since the last call.
    pub fn review(&mut self, cluster: &mut Cluster, effect: &Effect, now: Instant) -> Vec<Uid> {
        if effect.storage || effect.replan {
            for uid in self.provisioning.clone() {
                self.check_volumes(cluster, &uid, now);
            }
        }
        if effect.relabelled || effect.intruders.len() > MOST_INTRUDERS {
            self.withdraw_unless_urgent(cluster);
        }
        if effect.relabelled || !effect.intruders.is_empty() {
            self.withdraw(cluster, |cluster, pod, _| {
                (effect.relabelled && planner::depends_on_domains(cluster, pod))
                    || effect.intruders.iter().any(|other| planner::clashes(cluster, pod, other))
            });
        }
        if self.reneged {
            // These may have counted on a pod that is now not coming.
            for uid in std::mem::take(&mut self.followers) {
                self.outdate(cluster, &uid);
            }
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
                Phase::Sent(_) => self.enter(&uid, Phase::Overdue),
                Phase::Settling(_) => {
                    let request = Request::Read(bind.pod.clone());
                    self.enter(&uid, Phase::Reading);
                    return Some(request);
                }
                Phase::Provisioning(_) => {
                    self.lose_volumes(cluster, &uid, VolumeTrouble::TooSlow, now)
                }
                _ => self.release(cluster, &uid, Phase::Idle),
            }
        }
        while let Some(uid) = self.queue.first().cloned() {
            let (bind, (pod, _)) = (self.binds.get_mut(&uid)?, cluster.pod(&uid)?);
            if self.reneged && pod.shape.follows_others() {
                return None;
            }
            let progress = volumes::progress(cluster.storage(), &bind.volumes, &bind.node);
            // A claim that is half bound fits nowhere, so it is judged once it is whole.
            let is_underway = progress == Progress::Pending(Vec::new());
            let holds = if is_underway { bind.is_as_planned(cluster) } else { bind.holds(cluster) };
            let request = match progress {
                Progress::Done if holds => match bind.party.clone() {
                    Some(gang) => match self.muster(cluster, &uid, &gang) {
                        Some(request) => request,
                        None => continue,
                    },
                    None => {
                        bind.failure = None;
                        Request::Bind(pod.clone(), bind.node.clone(), bind.link.clone())
                    }
                },
                Progress::Pending(writes) if holds => {
                    let deadline =
                        bind.asked.as_ref().map_or(now + PROVISIONING_TIME, |asked| asked.1);
                    if deadline <= now {
                        self.lose_volumes(cluster, &uid, VolumeTrouble::TooSlow, now);
                        continue;
                    }
                    bind.asked = Some((writes.clone(), deadline));
                    Request::Prepare(pod.clone(), writes)
                }
                _ => {
                    self.give_up(cluster, &uid);
                    continue;
                }
            };
            self.enter(&uid, Phase::Sent(now + OVERDUE));
            return Some(request);
        }
        None
    }

    /// The next bind of a gang that has begun to bind. These go out even when weir is stopping.
    pub fn next_urgent(&mut self, cluster: &mut Cluster, now: Instant) -> Option<Request> {
        loop {
            let uid = self.queue.first()?.clone();
            let bind = self.binds.get(&uid).filter(|bind| bind.is_urgent)?;
            if bind.holds(cluster) {
                let request = Request::Bind(bind.pod.clone(), bind.node.clone(), bind.link.clone());
                // Once is enough: a retry could hold up the exit for good.
                self.binds.get_mut(&uid)?.is_urgent = false;
                self.enter(&uid, Phase::Sent(now + OVERDUE));
                return Some(request);
            }
            self.give_up(cluster, &uid);
        }
    }

    /// Whether a bind without an answer could still land.
    pub fn has_doubts(&self, now: Instant) -> bool {
        let is_open = |bind: &&Bind| bind.phase != Phase::Awaited;
        self.binds
            .values()
            .filter(is_open)
            .any(|bind| bind.doubt.is_some_and(|(_, settled)| settled > now))
    }

    pub fn withdraw_unless_urgent(&mut self, cluster: &mut Cluster) {
        let urgent: BTreeSet<_> = self
            .binds
            .iter()
            .filter(|(_, bind)| bind.is_urgent)
            .map(|(uid, _)| uid.clone())
            .collect();
        self.withdraw(cluster, |_, pod, _| !urgent.contains(&pod.uid));
    }

    /// Sends the unsent binds that `is_wrong` picks, by pod and node, back to be planned again.
    pub fn withdraw(
        &mut self,
        cluster: &mut Cluster,
        is_wrong: impl Fn(&Cluster, &Pod, &Text) -> bool,
    ) {
        let current = self.binds.iter().filter(|(_, bind)| !bind.outdated);
        let wrong = current.filter(|(_, bind)| is_wrong(cluster, &bind.pod, &bind.node));
        for uid in wrong.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.outdate(cluster, &uid);
        }
    }

    fn outdate(&mut self, cluster: &mut Cluster, uid: &Uid) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        bind.outdated = true;
        if matches!(bind.phase, Phase::Queued(_) | Phase::Mustering) {
            self.give_up(cluster, uid);
        }
    }

    /// Takes a pod's room from it, unless its bind may be on its way.
    pub fn unseat(&mut self, cluster: &mut Cluster, uid: &Uid) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        bind.outdated = true;
        if matches!(
            bind.phase,
            Phase::Queued(_) | Phase::Retrying(_) | Phase::Mustering | Phase::Provisioning(_)
        ) {
            self.give_up(cluster, uid);
        }
    }

    fn give_up(&mut self, cluster: &mut Cluster, uid: &Uid) {
        match self.binds.get(uid).and_then(|bind| bind.doubt) {
            Some((_, settled)) => self.enter(uid, Phase::Settling(settled)),
            None => self.release(cluster, uid, Phase::Idle),
        }
    }

    fn rest(&mut self, cluster: &mut Cluster, uid: &Uid, now: Instant) {
        let Some(Bind { pod, node, rests, failure, .. }) = self.binds.get_mut(uid) else { return };
        warn!(namespace = %pod.namespace, pod = %pod.name, %node, cause = failure.as_ref().map(Reason::to_string), "cannot bind");
        let rest = (FIRST_REST * (1 << (*rests).min(16))).min(LONGEST_REST);
        *rests = rests.saturating_add(1);
        self.release(cluster, uid, Phase::Resting(now + rest));
    }

    fn release(&mut self, cluster: &mut Cluster, uid: &Uid, phase: Phase) {
        let standing = if phase == Phase::Idle { Standing::Waiting } else { Standing::Resting };
        self.reneged |= cluster.pod(uid).is_some_and(|(_, old)| old.node().is_some());
        cluster.set_standing(uid, standing);
        self.enter(uid, phase);
        self.leave(uid);
        self.released.push(uid.clone());
    }

    fn enqueue(&mut self, uid: &Uid) {
        let Some(bind) = self.binds.get(uid) else { return };
        self.turns += 1;
        self.enter(
            uid,
            Phase::Queued((Reverse(bind.is_urgent), Reverse(bind.pod.priority), self.turns)),
        );
    }

    /// The one transition function. It keeps the queue and the timers in step with the phases.
    fn enter(&mut self, uid: &Uid, phase: Phase) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let old = std::mem::replace(&mut bind.phase, phase);
        self.resting += usize::from(matches!(phase, Phase::Resting(_)));
        self.resting -= usize::from(matches!(old, Phase::Resting(_)));
        if let Some(party) = bind.party.as_ref().and_then(|gang| self.parties.get_mut(gang)) {
            let is_idle = |phase| matches!(phase, Phase::Mustering | Phase::Provisioning(_));
            party.idle = party.idle + usize::from(is_idle(phase)) - usize::from(is_idle(old));
        }
        match phase {
            Phase::Provisioning(_) => self.provisioning.insert(uid.clone()),
            _ => self.provisioning.remove(uid),
        };
        match old {
            Phase::Queued(turn) => self.queue.remove(&bind.node, turn),
            Phase::Sent(_) => self.queue.set_busy(&bind.node, false),
            _ => {}
        }
        match phase {
            Phase::Queued(turn) => self.queue.insert(&bind.node, turn, uid.clone()),
            Phase::Sent(_) => self.queue.set_busy(&bind.node, true),
            _ => {}
        }
        if let Some(time) = old.ends() {
            self.timers.remove(&(time, uid.clone()));
        }
        self.timers.extend(phase.ends().map(|time| (time, uid.clone())));
    }
}
