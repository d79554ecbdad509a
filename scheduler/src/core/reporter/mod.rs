//! The reporter: which conditions and events to write, with what the binds leave of the API server.
//!
//! It remembers which pods may need a new condition, not what to write. That is worked out when a
//! pod's turn comes, so a newer report replaces an older one and nothing stale is sent.
//!
//! A pod's first condition, a new reason code and a new nominated node always go at once. A condition
//! that is only reworded trickles while pods are being bound, and goes at full rate once it is quiet.

mod condition;
mod events;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache::{Cache, Delta};
use condition::nomination;
pub use condition::within_limit;
pub use events::Event;
use events::Events;
use hashlink::LinkedHashSet;
use model::{Condition, Notice, Obstacle, Pod, PodSetId, Reason, Text, Uid};
use tracing::warn;

use super::binder::Binder;
use super::failure::Failure;
use super::measurement::Measurement;
use super::subject::Subject;
use super::time::Time;

const WRITES_WHEN_IDLE: usize = 16;
const WRITES_BESIDE_BINDS: usize = 2;
/// Between events while binds are queued, and between reworded conditions until it is quiet.
const TRICKLE_GAP: Duration = Duration::from_millis(100);
/// It is quiet this long after the last bind.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// How many pods and pod sets one tick of the trickle looks at, to find one that needs a write.
const LOOKS_PER_TICK: usize = 32;
const RETRY_REFUSED: Duration = Duration::from_secs(15);
/// Many refused conditions take turns, within a limit.
const RETRY_GAP: Duration = Duration::from_millis(20);
const LATEST_RETRY: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Report {
    /// The `PodScheduled=False` condition that states a reason, and the pod's nominated node.
    Condition {
        pod: Arc<Pod>,
        reason: Reason,
        condition: Condition,
        nominated: Option<Text>,
    },
    Event(Event),
}

/// The parts of the core that know why a pod waits.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub cache: &'a Cache,
    pub binder: &'a Binder,
}

pub struct Reporter {
    /// Unbound pods that have changed since the last review.
    touched: LinkedHashSet<Uid>,
    unexplained: Unexplained,
    /// Pods whose condition may be out of date in any way. The newest go first.
    due: LinkedHashSet<Uid>,
    rewordings: Rewordings,
    /// What the pods of each waiting pod set were last queued for.
    pod_sets: HashMap<PodSetId, Queued>,
    /// The version of each pod that was last patched. Its next one tells whether that worked.
    patched: HashMap<Uid, Text>,
    /// Pods whose condition the server refused, and when to try them again.
    refused: VecDeque<(Instant, Uid)>,
    events: Events,
    next_event: Option<Instant>,
    in_flight: usize,
    paused_until: Option<Instant>,
    last_warning: Option<Instant>,
}

struct Queued {
    code: &'static str,
    /// Made only when the set is reworded, so that a round pays for no text.
    condition: Option<Condition>,
}

/// The changed pods whose set has not been explained since. Its old reason may not hold for them.
#[derive(Default)]
struct Unexplained {
    sets: HashMap<Uid, PodSetId>,
    by_set: BTreeSet<(PodSetId, Uid)>,
}

impl Unexplained {
    fn insert(&mut self, uid: Uid, pod_set: PodSetId) {
        self.sets.insert(uid.clone(), pod_set);
        self.by_set.insert((pod_set, uid));
    }

    fn remove(&mut self, uid: &Uid) {
        if let Some(pod_set) = self.sets.remove(uid) {
            self.by_set.remove(&(pod_set, uid.clone()));
        }
    }

    fn take(&mut self, pod_set: PodSetId) -> Vec<Uid> {
        let entries = self.by_set.range((pod_set, Uid::default())..);
        let uids = entries.map_while(|(other, uid)| (*other == pod_set).then(|| uid.clone()));
        let uids: Vec<_> = uids.collect();
        uids.iter().for_each(|uid| self.remove(uid));
        uids
    }
}

/// The pod sets and pods whose conditions have the right reason code, and perhaps an old message.
#[derive(Default)]
struct Rewordings {
    /// Each is in `members` as well, and they take turns.
    pod_sets: VecDeque<PodSetId>,
    members: HashSet<PodSetId>,
    pods: LinkedHashSet<Uid>,
    quiet_from: Option<Instant>,
    next_tick: Option<Instant>,
}

impl Reporter {
    pub fn new() -> Self {
        Self {
            touched: LinkedHashSet::new(),
            unexplained: Unexplained::default(),
            due: LinkedHashSet::new(),
            rewordings: Rewordings::default(),
            pod_sets: HashMap::new(),
            patched: HashMap::new(),
            refused: VecDeque::new(),
            events: Events::new(),
            next_event: None,
            in_flight: 0,
            paused_until: None,
            last_warning: None,
        }
    }

    /// Notes that an unbound pod changed, or that its bind failed.
    pub fn touch(&mut self, uid: &Uid) {
        self.touched.replace(uid.clone());
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.touched.remove(uid);
        self.unexplained.remove(uid);
        self.due.remove(uid);
        self.rewordings.pods.remove(uid);
        self.patched.remove(uid);
        self.events.forget(uid);
    }

    /// Notes a bind, which makes reworded conditions trickle for a while.
    pub fn on_bind(&mut self, now: Instant) {
        self.rewordings.quiet_from = Some(now + QUIET_TIME);
    }

    /// Catches up with the deltas and the touched pods since the last call.
    pub fn review(&mut self, cache: &Cache, deltas: &[Delta], now: Instant) {
        for delta in deltas {
            match delta {
                Delta::PodSetExplained(pod_set) => self.on_explained(cache, *pod_set, now),
                Delta::PodSetShrank(pod_set) if cache.backlog().get(*pod_set).is_none() => {
                    self.pod_sets.remove(pod_set);
                }
                Delta::PodStatus(uid) => self.touch(uid),
                _ => {}
            }
        }
        let is_unexplained =
            |id: &PodSetId| cache.backlog().get(*id).is_some_and(|set| !set.is_explained);
        while let Some(uid) = self.touched.pop_front() {
            self.unexplained.remove(&uid);
            match cache.pod_set_of(&uid).filter(is_unexplained) {
                Some(pod_set) => self.unexplained.insert(uid, pod_set),
                None => self.due.extend([uid]),
            }
        }
        // Pod sets come and go faster than the trickle takes them.
        let Rewordings { pod_sets, members, .. } = &mut self.rewordings;
        if members.len() > 2 * self.pod_sets.len() {
            members.retain(|pod_set| self.pod_sets.contains_key(pod_set));
            pod_sets.retain(|pod_set| members.contains(pod_set));
        }
    }

    pub fn tell(&mut self, subject: Subject, notice: Notice, now: Time) {
        self.events.push(subject, notice, now.wall);
    }

    /// How many events were dropped since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.events.dropped)
    }

    /// The next write that is due, if there is room for one. Each must get its [`Reporter::on_reply`].
    pub fn next_report(&mut self, sources: Sources<'_>, now: Instant) -> Option<Report> {
        let is_binding = sources.binder.queued() > 0;
        if !self.has_room(is_binding, now) {
            return None;
        }
        while let Some((_, uid)) = self.refused.pop_front_if(|(time, _)| *time <= now) {
            self.due.extend(self.patched.remove(&uid).map(|_| uid));
        }
        let report = (self.next_news(sources))
            .or_else(|| self.next_rewording(sources, now))
            .or_else(|| self.next_event(is_binding, now))?;
        self.in_flight += 1;
        Some(report)
    }

    /// The next event, for a scheduler that is stopping.
    pub fn next_last_event(&mut self, now: Instant) -> Option<Report> {
        let report = self.has_room(false, now).then(|| self.next_event(false, now))??;
        self.in_flight += 1;
        Some(report)
    }

    /// When time alone makes a write due, after [`Reporter::next_report`] has returned `None`.
    pub fn next_wake(&self, is_binding: bool, now: Instant) -> Option<Instant> {
        if !self.has_room(is_binding, now) {
            return self.paused_until.filter(|&time| time > now);
        }
        let Rewordings { pod_sets, pods, next_tick, .. } = &self.rewordings;
        let wakes = [
            self.refused.front().map(|&(time, _)| time),
            next_tick.filter(|_| !pod_sets.is_empty() || !pods.is_empty()),
            self.next_event.filter(|_| !self.events.is_empty()),
        ];
        wakes.into_iter().flatten().min()
    }

    /// Returns the attempt to schedule that a new condition stands for.
    pub fn on_reply(
        &mut self,
        report: Report,
        result: Result<(), Failure>,
        now: Time,
    ) -> Option<Measurement> {
        self.in_flight = self.in_flight.saturating_sub(1);
        match (report, result) {
            (Report::Condition { pod, reason, condition, .. }, Ok(())) => {
                if pod.condition.as_ref().is_some_and(|old| condition::same_cause(old, &condition))
                {
                    return None;
                }
                if !reason.is_preparation() {
                    self.tell(Subject::pod(&pod), Notice::Waiting(reason), now);
                }
                return (condition.reason == "Unschedulable")
                    .then(|| Measurement::attempt(&pod, "unschedulable"));
            }
            // A newer version of the pod is on its way, or an earlier try wrote the event.
            (_, Ok(()) | Err(Failure::Refused { code: 404 | 409, .. })) => {}
            (report, Err(failure)) => self.retry(report, &failure, now.instant),
        }
        None
    }

    fn has_room(&self, is_binding: bool, now: Instant) -> bool {
        let limit = if is_binding { WRITES_BESIDE_BINDS } else { WRITES_WHEN_IDLE };
        self.in_flight < limit && self.paused_until.is_none_or(|time| time <= now)
    }

    fn on_explained(&mut self, cache: &Cache, pod_set: PodSetId, now: Instant) {
        let Some(reason) = reason_of(cache, pod_set) else { return };
        self.due.extend(self.unexplained.take(pod_set));
        let code = reason.code();
        if self.pod_sets.get(&pod_set).is_none_or(|queued| queued.code != code) {
            self.due.extend(pods_of(cache, pod_set));
            self.pod_sets.insert(pod_set, Queued { code, condition: None });
            return;
        }
        // Each member that arrives changes a gang's figures, so a gang that grows is not quiet.
        if matches!(reason.core(), Reason::Gang(..)) {
            self.rewordings.quiet_from = Some(now + QUIET_TIME);
        }
        if self.rewordings.members.insert(pod_set) {
            self.rewordings.pod_sets.push_back(pod_set);
        }
    }

    /// The next condition that is more than reworded.
    fn next_news(&mut self, sources: Sources<'_>) -> Option<Report> {
        while let Some(uid) = self.due.pop_back() {
            let Some((pod, reason)) = self.waiting(sources, &uid) else { continue };
            let has_code = pod.condition.as_ref().is_some_and(|old| old.reason == reason.code());
            if !has_code || nomination(sources.cache, pod, &reason) != pod.nominated_in_status {
                return Some(self.write(sources.cache, pod, condition::of(&reason), reason));
            }
            self.rewordings.pods.replace(uid);
        }
        None
    }

    fn next_rewording(&mut self, sources: Sources<'_>, now: Instant) -> Option<Report> {
        let Rewordings { quiet_from, next_tick, pod_sets, pods, .. } = &mut self.rewordings;
        if pod_sets.is_empty() && pods.is_empty() {
            return None;
        }
        let mut looks = usize::MAX;
        if quiet_from.is_some_and(|time| time > now) {
            if next_tick.is_some_and(|time| time > now) {
                return None;
            }
            (*next_tick, looks) = (Some(now + TRICKLE_GAP), LOOKS_PER_TICK);
        }
        for _ in 0..looks {
            let Some(uid) = self.rewordings.pods.pop_front() else {
                let pod_set = self.rewordings.pod_sets.pop_front()?;
                self.queue_reworded_pods(sources.cache, pod_set);
                continue;
            };
            let Some((pod, reason)) = self.waiting(sources, &uid) else { continue };
            let new = condition::of(&reason);
            if pod.condition.as_ref().is_none_or(|old| is_worth_writing(old, &new, &reason)) {
                return Some(self.write(sources.cache, pod, new, reason));
            }
        }
        None
    }

    fn queue_reworded_pods(&mut self, cache: &Cache, pod_set: PodSetId) {
        self.rewordings.members.remove(&pod_set);
        let Some(reason) = reason_of(cache, pod_set) else { return };
        let Some(queued) = self.pod_sets.get_mut(&pod_set) else { return };
        let new = condition::of(reason);
        if queued.condition.as_ref().is_none_or(|old| is_worth_writing(old, &new, reason)) {
            for uid in pods_of(cache, pod_set) {
                self.rewordings.pods.replace(uid);
            }
        }
        queued.condition = Some(new);
    }

    fn next_event(&mut self, is_binding: bool, now: Instant) -> Option<Report> {
        if is_binding && self.next_event.is_some_and(|time| time > now) {
            return None;
        }
        let event = self.events.pop()?;
        self.next_event = Some(now + TRICKLE_GAP);
        Some(Report::Event(event))
    }

    /// A pod and why it waits, unless it does not, its reason is not known yet, or its last patch has yet to show.
    fn waiting<'a>(&self, sources: Sources<'a>, uid: &Uid) -> Option<(&'a Arc<Pod>, Reason)> {
        let (pod, _) = sources.cache.pod(uid)?;
        if self.patched.get(uid) == Some(&pod.resource_version)
            || self.touched.contains(uid)
            || self.unexplained.sets.contains_key(uid)
        {
            return None;
        }
        let reason = sources.binder.reason(uid).or_else(|| sources.cache.reason(uid).cloned())?;
        // The API server has told gated pods itself.
        (!matches!(reason, Reason::Obstacle(Obstacle::Gated(_)))).then_some((pod, reason))
    }

    fn write(
        &mut self,
        cache: &Cache,
        pod: &Arc<Pod>,
        condition: Condition,
        reason: Reason,
    ) -> Report {
        self.patched.insert(pod.uid.clone(), pod.resource_version.clone());
        Report::Condition {
            nominated: nomination(cache, pod, &reason),
            pod: pod.clone(),
            reason,
            condition,
        }
    }

    fn retry(&mut self, report: Report, failure: &Failure, now: Instant) {
        if self.last_warning.is_none_or(|last| now > last + Duration::from_secs(60)) {
            self.last_warning = Some(now);
            warn!(%failure, "cannot write a condition or an event");
        }
        let pause = match failure {
            Failure::Deferred { pause, .. } => Some(*pause),
            Failure::Unclear { .. } => Some(PAUSE_AFTER_FAILURE),
            Failure::Refused { .. } => None,
        };
        self.paused_until = self.paused_until.max(pause.map(|pause| now + pause));
        match report {
            Report::Condition { pod, .. } if pause.is_none() => {
                let turn = self.refused.back().map_or(now, |(last, _)| *last + RETRY_GAP);
                let time = turn.clamp(now + RETRY_REFUSED, now + LATEST_RETRY);
                self.refused.push_back((time, pod.uid.clone()));
            }
            Report::Condition { pod, .. } => {
                if self.patched.remove(&pod.uid).is_some() {
                    // The pod goes last, so that one that always fails holds up no other.
                    self.due.insert(pod.uid.clone());
                    self.due.to_front(&pod.uid);
                }
            }
            Report::Event(event) => self.events.failed(event, pause.is_some()),
        }
    }
}

fn reason_of(cache: &Cache, pod_set: PodSetId) -> Option<&Reason> {
    cache.backlog().get(pod_set)?.reason.as_ref()
}

fn pods_of(cache: &Cache, pod_set: PodSetId) -> impl Iterator<Item = Uid> {
    let pods = cache.backlog().get(pod_set).into_iter().flat_map(|set| set.pods());
    pods.map(|pod| pod.uid.clone())
}

/// Counts of nodes change all the time, and are no reason to write. How many members of a gang fit,
/// or how far a queue is over its cap, is what the owner wants to know.
fn is_worth_writing(old: &Condition, new: &Condition, reason: &Reason) -> bool {
    let has_telling_figures = matches!(reason.core(), Reason::Gang(..) | Reason::OverCap { .. });
    old != new && (has_telling_figures || !condition::same_cause(old, new))
}
