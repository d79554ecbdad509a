//! The binder: from placements to bound pods. It does no I/O itself and is told the time.
//!
//! ```text
//!            +-- Retrying <-- deferred, unclear --+
//!            v                                    |
//! plan -> Queued ------- still fits ----------> Sent --- bound ---> Awaited -> the watch shows it
//!            |                                    |                    ^
//!      fits no more                       conflict, refused            | bound or gone
//!            v                                    v                    |
//!        (planned again) <---- BackingOff <-- [Settling -> Reading] ---+
//! ```
//!
//! A pod holds its room in every state but BackingOff and Idle. Once an attempt has had an unclear outcome, the
//! pod may only be sent to the same node again. It gives up that room only after the server can no
//! longer commit the attempt (Settling) and a fresh read shows it unbound (Reading).
//!
//! A pod with unbound claims first passes through the queue to ask for its volumes. It waits for them out of
//! the queue (Provisioning), and is queued again once they are bound. Its `devices` are then written to its
//! resource claims in the same way. A member of a gang waits likewise for its `permit` (AwaitingPermit).
//! A bind to a node that has yet to prove itself waits for one of the `probes` (AwaitingProbe).
//! `outdated` withdraws the unsent binds that a change has made wrong.

mod allocation;
mod call;
pub mod devices;
mod outdated;
mod permit;
pub mod probes;
mod queue;
mod replies;
#[cfg(test)]
mod tests;
mod volumes;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache::{Cache, PodState};
pub use call::{Call, Reply, Verb, Write};
use model::{DeviceChoice, GangKey, Placement, Pod, Reason, StartLink, Text, Uid, VolumeChoice};
use outdated::{Dependency, Dependents, Suspects};
use permit::WaitingMembers;
use probes::Probes;
use queue::{BindQueue, Position};
use tracing::warn;
use volumes::{Progress, Provisioning};
use window::Window;

use super::planning;
use super::time::Time;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// As in kube-scheduler.
const PROVISIONING_TIME: Duration = Duration::from_secs(600);
/// A node gets its next bind once the last is answered, or after this long.
const OVERDUE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Queued(Position),
    Retrying(Instant),
    Sent(Instant),
    Overdue,
    Provisioning(Instant),
    AwaitingPermit,
    AwaitingProbe {
        recheck: Instant,
        is_long: bool,
    },
    Awaited,
    Settling(Instant),
    Reading,
    BackingOff(Instant),
    /// Waits for a plan, with its refusals remembered.
    Idle,
}

impl State {
    fn ends(self) -> Option<Instant> {
        match self {
            Self::Retrying(time)
            | Self::Sent(time)
            | Self::Provisioning(time)
            | Self::AwaitingProbe { recheck: time, .. }
            | Self::Settling(time)
            | Self::BackingOff(time) => Some(time),
            Self::Queued(_)
            | Self::Overdue
            | Self::AwaitingPermit
            | Self::Awaited
            | Self::Reading
            | Self::Idle => None,
        }
    }
}

struct Bind {
    pod: Arc<Pod>,
    node: Text,
    follows_flow: bool,
    state: State,
    /// Unclear attempts on this node, and when the last can no longer land.
    doubt: Option<(u32, Instant)>,
    /// The plan no longer holds, so the pod must not be sent again.
    outdated: bool,
    backoffs: u32,
    /// What became of the last attempt.
    failure: Option<Reason>,
    volumes: Vec<VolumeChoice>,
    devices: Vec<DeviceChoice>,
    /// The writes last sent for those, and when the wait for them ends.
    asked: Option<(Vec<Write>, Instant)>,
    /// The gang whose other members it still waits for.
    awaits_permit: Option<GangKey>,
    /// Its sequence number when it last entered the queue.
    sequence: u64,
    /// Its gang has begun to bind.
    is_urgent: bool,
    /// It goes out with the minimum of its gang, and so waits for no probe pod.
    starts_gang: bool,
    awaits_probe_since: Option<Instant>,
    link: Option<StartLink>,
    /// Its entries in the index of [`Dependents`].
    dependencies: Vec<Dependency>,
}

impl Bind {
    fn call(&self, pod: &Arc<Pod>) -> Call {
        let (pod, node, link) = (pod.clone(), self.node.clone(), self.link.clone());
        Call::Bind { pod, node, link, follows_flow: self.follows_flow }
    }

    fn is_as_planned(&self, cache: &Cache) -> bool {
        let facts = |pod: &'_ Pod| {
            (pod.declared(), pod.labels.clone(), pod.gang.clone(), pod.queue.clone())
        };
        !self.outdated
            && cache.pod(&self.pod.uid).is_some_and(|(pod, _)| facts(pod) == facts(&self.pod))
    }

    /// Devices come last, so that they are not held while a volume is being made.
    fn progress(&self, cache: &Cache) -> Progress {
        match volumes::progress(cache.storage(), &self.volumes, &self.node) {
            Progress::Done => devices::progress(cache, &self.pod, &self.devices),
            other => other,
        }
    }

    fn is_valid(&self, cache: &Cache) -> bool {
        self.is_as_planned(cache) && planning::still_fits(cache, &self.pod, &self.node)
    }
}

#[derive(Default)]
pub struct Binder {
    binds: HashMap<Uid, Bind>,
    queue: BindQueue,
    timers: BTreeSet<(Instant, Uid)>,
    provisioning: Provisioning,
    probes: Probes,
    dependents: Dependents,
    suspects: Suspects,
    permits: HashMap<GangKey, WaitingMembers>,
    /// Counts the entries into the queue.
    sequence: u64,
    window: Window,
    backing_off: usize,
    /// The pods that gave up room or ended a back-off since the last [`Binder::take_released`].
    released: Vec<Uid>,
    /// The gangs that had begun to bind when members lost their room.
    interrupted: BTreeSet<GangKey>,
}

impl Binder {
    /// Queues the bind of a placement that holds its room already.
    pub fn push(&mut self, cache: &Cache, placement: Placement) {
        let Placement { pod, node, volumes, devices, follows_flow } = placement;
        let uid = pod.uid.clone();
        let old = self.binds.remove(&uid);
        let (backoffs, failure) = old.map_or((0, None), |old| (old.backoffs, old.failure));
        let gang = pod.gang_key().cloned();
        let dependencies = self.dependents.insert(cache, &pod, &node);
        let bind = Bind {
            pod,
            node,
            follows_flow,
            state: State::Idle,
            doubt: None,
            outdated: false,
            backoffs,
            failure,
            volumes,
            devices,
            asked: None,
            awaits_permit: gang.clone(),
            sequence: 0,
            is_urgent: false,
            starts_gang: false,
            awaits_probe_since: None,
            link: None,
            dependencies,
        };
        self.binds.insert(uid.clone(), bind);
        self.enqueue(&uid);
        if let Some(gang) = &gang {
            self.join_permit(&uid, gang);
        }
    }

    /// Forgets a pod that the watch shows bound or gone.
    pub fn forget(&mut self, uid: &Uid) {
        self.enter(uid, State::Idle);
        self.leave_permit(uid);
        self.unindex(uid);
        self.binds.remove(uid);
    }

    pub fn queued(&self) -> usize {
        self.queue.count()
    }

    /// How many pods and gangs it knows of.
    pub fn size(&self) -> usize {
        self.binds.len() + self.permits.len() + self.probes.count()
    }

    pub fn in_flight(&self) -> usize {
        self.window.in_flight()
    }

    pub fn backing_off(&self) -> usize {
        self.backing_off
    }

    /// Why a pod waits, where the binder knows better than the plan. A refusal stands until the
    /// next bind is tried.
    pub fn reason(&self, uid: &Uid) -> Option<Reason> {
        let bind = self.binds.get(uid)?;
        match bind.state {
            State::BackingOff(_) | State::Settling(_) => bind.failure.clone(),
            State::Idle => {
                bind.failure.clone().filter(|reason| matches!(reason, Reason::BindFailed(_)))
            }
            State::Provisioning(_) if !bind.volumes.is_empty() => {
                Some(bind.failure.clone().unwrap_or(Reason::Provisioning))
            }
            State::Provisioning(_) if devices::need_preparing(&bind.devices) => {
                Some(bind.failure.clone().unwrap_or(Reason::PreparingDevices))
            }
            State::AwaitingProbe { is_long: true, .. } => {
                Some(Reason::AwaitingProbe(bind.node.clone()))
            }
            _ => None,
        }
    }

    /// The [reasons](Binder::reason) of all pods that no plan counts as waiting.
    pub fn reasons(&self) -> impl Iterator<Item = (&Arc<Pod>, Reason)> {
        let stopped = self.binds.iter().filter(|(_, bind)| bind.state != State::Idle);
        stopped.filter_map(|(uid, bind)| Some((&bind.pod, self.reason(uid)?)))
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(time, _)| time).filter(|_| self.window.has_room())
    }

    /// The pods that gave up room or ended a back-off since the last call.
    pub fn take_released(&mut self) -> Vec<Uid> {
        std::mem::take(&mut self.released)
    }

    /// The gangs that had begun to bind when members lost their room, since the last call.
    pub fn take_interrupted(&mut self) -> BTreeSet<GangKey> {
        std::mem::take(&mut self.interrupted)
    }

    /// The next call that is due, if there is room for one. Each must get its [`Binder::on_reply`].
    pub fn next_call(&mut self, cache: &mut Cache, now: Time) -> Option<Call> {
        let call = self.window.has_room().then(|| self.next_due(cache, now))??;
        self.window.send(&call.pod().uid, now.instant);
        Some(call)
    }

    fn next_due(&mut self, cache: &mut Cache, time: Time) -> Option<Call> {
        let now = time.instant;
        while let Some((_, uid)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            let bind = self.binds.get(&uid)?;
            match bind.state {
                State::Retrying(_) => self.enqueue(&uid),
                State::AwaitingProbe { .. } => self.resume(&uid),
                State::Sent(_) => self.enter(&uid, State::Overdue),
                State::Settling(_) => {
                    let call = Call::Read(bind.pod.clone());
                    self.enter(&uid, State::Reading);
                    return Some(call);
                }
                State::Provisioning(_) => self.time_out(cache, &uid, now),
                _ => self.release(cache, &uid, State::Idle),
            }
        }
        loop {
            self.withdraw_dependents_of_vacated(cache);
            let uid = self.queue.first()?.clone();
            let (bind, (pod, _)) = (self.binds.get_mut(&uid)?, cache.pod(&uid)?);
            let progress = bind.progress(cache);
            // A claim that is half bound fits nowhere, so it is judged once it is whole.
            let is_underway = progress == Progress::Pending(Vec::new());
            let is_valid =
                if is_underway { bind.is_as_planned(cache) } else { bind.is_valid(cache) };
            let call = match progress {
                Progress::Done if is_valid => match bind.awaits_permit.clone() {
                    Some(gang) => match self.permit(cache, &uid, &gang) {
                        Some(call) => call,
                        None => continue,
                    },
                    None => {
                        bind.failure = None;
                        bind.call(pod)
                    }
                },
                Progress::Pending(writes) if is_valid => {
                    let deadline =
                        bind.asked.as_ref().map_or(now + PROVISIONING_TIME, |asked| asked.1);
                    if deadline <= now {
                        self.time_out(cache, &uid, now);
                        continue;
                    }
                    bind.asked = Some((writes.clone(), deadline));
                    Call::Prepare(pod.clone(), writes)
                }
                _ => {
                    self.give_up(cache, &uid);
                    continue;
                }
            };
            if matches!(call, Call::Bind { .. }) && self.awaits_probe(cache, &uid, time) {
                continue;
            }
            self.enter(&uid, State::Sent(now + OVERDUE));
            return Some(call);
        }
    }

    /// The next bind of a gang that has begun to bind. These go out even when weir is stopping.
    pub fn next_urgent(&mut self, cache: &mut Cache, now: Instant) -> Option<Call> {
        loop {
            let uid = self.queue.first().filter(|_| self.window.has_room())?.clone();
            let bind = self.binds.get(&uid).filter(|bind| bind.is_urgent)?;
            if bind.is_valid(cache) {
                self.window.send(&uid, now);
                let call = bind.call(&bind.pod);
                // Once is enough: a retry could hold up the exit for good.
                self.binds.get_mut(&uid)?.is_urgent = false;
                self.enter(&uid, State::Sent(now + OVERDUE));
                return Some(call);
            }
            self.give_up(cache, &uid);
        }
    }

    /// Whether a bind without an answer could still land.
    pub fn has_doubts(&self, now: Instant) -> bool {
        let is_open = |bind: &&Bind| bind.state != State::Awaited;
        self.binds
            .values()
            .filter(is_open)
            .any(|bind| bind.doubt.is_some_and(|(_, settled)| settled > now))
    }

    /// Takes a pod's room from it, unless its bind may be on its way.
    pub fn forfeit(&mut self, cache: &mut Cache, uid: &Uid) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        bind.outdated = true;
        if matches!(
            bind.state,
            State::Queued(_)
                | State::Retrying(_)
                | State::AwaitingPermit
                | State::AwaitingProbe { .. }
                | State::Provisioning(_)
        ) {
            self.give_up(cache, uid);
        }
    }

    fn give_up(&mut self, cache: &mut Cache, uid: &Uid) {
        match self.binds.get(uid).and_then(|bind| bind.doubt) {
            Some((_, settled)) => self.enter(uid, State::Settling(settled)),
            None => self.release(cache, uid, State::Idle),
        }
    }

    fn back_off(&mut self, cache: &mut Cache, uid: &Uid, now: Instant) {
        let Some(Bind { pod, node, backoffs, failure, .. }) = self.binds.get_mut(uid) else {
            return;
        };
        warn!(namespace = %pod.namespace, pod = %pod.name, %node, cause = failure.as_ref().map(Reason::to_string), "cannot bind");
        let backoff = (FIRST_BACKOFF * (1 << (*backoffs).min(16))).min(LONGEST_BACKOFF);
        *backoffs = backoffs.saturating_add(1);
        self.release(cache, uid, State::BackingOff(now + backoff));
    }

    fn release(&mut self, cache: &mut Cache, uid: &Uid, state: State) {
        let pod_state = if state == State::Idle { PodState::Waiting } else { PodState::BackingOff };
        if let Some((pod, _)) = cache.pod(uid).filter(|(_, old)| old.node().is_some()) {
            self.suspects.vacated.push(pod.clone());
        }
        let begun = self.binds.get(uid).filter(|bind| bind.is_urgent);
        self.interrupted.extend(begun.and_then(|bind| bind.pod.gang_key().cloned()));
        self.unindex(uid);
        cache.set_state(uid, pod_state);
        self.enter(uid, state);
        self.leave_permit(uid);
        self.end_probe(uid);
        self.released.push(uid.clone());
    }

    fn enqueue(&mut self, uid: &Uid) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        self.sequence += 1;
        bind.sequence = self.sequence;
        self.resume(uid);
    }

    /// Queues a bind at the place that it had, so that the first pods start before the last are prepared.
    fn resume(&mut self, uid: &Uid) {
        let Some(bind) = self.binds.get(uid) else { return };
        self.enter(
            uid,
            State::Queued((Reverse(bind.is_urgent), Reverse(bind.pod.priority), bind.sequence)),
        );
    }

    /// The one transition function. It keeps the queue and the timers in step with the states.
    fn enter(&mut self, uid: &Uid, state: State) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let old = std::mem::replace(&mut bind.state, state);
        self.backing_off += usize::from(matches!(state, State::BackingOff(_)));
        self.backing_off -= usize::from(matches!(old, State::BackingOff(_)));
        if let Some(waiting) =
            bind.awaits_permit.as_ref().and_then(|gang| self.permits.get_mut(gang))
        {
            let is_idle = |state| matches!(state, State::AwaitingPermit | State::Provisioning(_));
            waiting.idle = waiting.idle + usize::from(is_idle(state)) - usize::from(is_idle(old));
        }
        if let State::Provisioning(_) = old {
            self.provisioning.remove(uid);
        }
        match old {
            State::Queued(position) => self.queue.remove(&bind.node, position),
            State::Sent(_) => self.queue.note_answered(&bind.node),
            _ => {}
        }
        match state {
            State::Queued(position) => self.queue.insert(&bind.node, position, uid.clone()),
            State::Sent(_) => self.queue.note_sent(&bind.node),
            _ => {}
        }
        if let Some(time) = old.ends() {
            self.timers.remove(&(time, uid.clone()));
        }
        self.timers.extend(state.ends().map(|time| (time, uid.clone())));
    }
}
