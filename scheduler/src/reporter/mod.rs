//! The reporter: conditions and events, with what the binds leave of the API server.
//!
//! It remembers which pods may need a new condition, not what to write. That is worked out when a
//! pod's turn comes, so a newer report replaces an older one and nothing stale is sent.

mod condition;
mod events;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use events::Subject;
use events::{Event, Events};
use indexmap::IndexSet;
use model::{Class, Cluster, Condition, Notice, Obstacle, Plan, Pod, Reason, Standing, Text, Uid};
use tokio::task::{JoinError, JoinSet};
use tracing::warn;

use crate::api::{Api, Failure};
use crate::binder::Binder;
use crate::metrics::Metrics;

const REQUESTS_WHEN_IDLE: usize = 16;
const REQUESTS_BESIDE_BINDS: usize = 2;
/// Beside binds, events only trickle.
const EVENT_GAP_BESIDE_BINDS: Duration = Duration::from_millis(100);
/// So do conditions in which only figures have changed, at any time.
const RECOUNT_GAP: Duration = Duration::from_millis(100);
const RETRY_REFUSED: Duration = Duration::from_secs(15);
/// Many refused conditions take turns, within a limit.
const RETRY_GAP: Duration = Duration::from_millis(20);
const LATEST_RETRY: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Reporter {
    api: Api,
    metrics: Arc<Metrics>,
    /// What the pods of each waiting class should say.
    conditions: BTreeMap<Class, Arc<Saying>>,
    /// What single pods should say instead.
    exceptions: BTreeMap<Uid, Arc<Saying>>,
    /// Members of gangs whose condition has old figures.
    miscounted: IndexSet<Uid>,
    last_recount: Instant,
    /// Waiting pods whose condition may be out of date.
    due: IndexSet<Uid>,
    /// The version of each pod that was last patched. Its next one tells whether that worked.
    patched: HashMap<Uid, Text>,
    /// Pods whose condition the server refused, and when to try them again.
    refused: VecDeque<(Instant, Uid)>,
    events: Events,
    requests: JoinSet<(Report, Result<(), Failure>)>,
    paused_until: Instant,
    last_event: Instant,
    last_warning: Option<Instant>,
}

enum Report {
    Condition(Arc<Pod>, Arc<Saying>),
    Event(Event),
}

/// A reason with its condition, which all the pods of a class share.
struct Saying {
    reason: Reason,
    condition: Condition,
}

impl Saying {
    /// How many members fit is what the owner of a gang wants to know.
    fn has_telling_figures(&self) -> bool {
        matches!(self.reason.core(), Reason::Gang(..) | Reason::OverCap { .. })
    }

    fn of(reason: Reason) -> Arc<Self> {
        Arc::new(Self { condition: condition::of(&reason), reason })
    }
}

impl Reporter {
    pub fn new(api: Api, metrics: Arc<Metrics>) -> Self {
        Self {
            api,
            events: Events::new(metrics.dropped_events.clone()),
            metrics,
            conditions: BTreeMap::new(),
            exceptions: BTreeMap::new(),
            miscounted: IndexSet::new(),
            last_recount: Instant::now(),
            due: IndexSet::new(),
            patched: HashMap::new(),
            refused: VecDeque::new(),
            requests: JoinSet::new(),
            paused_until: Instant::now(),
            last_event: Instant::now(),
            last_warning: None,
        }
    }

    /// Takes the reasons of a new plan, whose placements are reserved already.
    pub fn planned(&mut self, cluster: &Cluster, plan: &Plan) {
        let exceptions = plan
            .singled_out
            .iter()
            .map(|(uid, reason)| (uid.clone(), Saying::of(reason.clone())))
            .collect();
        let old = std::mem::replace(&mut self.exceptions, exceptions);
        self.due.extend(old.into_keys().chain(self.exceptions.keys().cloned()));

        // The API server has told gated pods itself.
        let reasons: Vec<_> = (plan.waiting.iter())
            .filter(|(_, reason)| !matches!(reason, Reason::Obstacle(Obstacle::Gated(_))))
            .collect();
        let said = self.conditions.iter().map(|(class, saying)| (class, &saying.reason));
        if said.eq(reasons.iter().copied()) {
            return;
        }
        let old = std::mem::take(&mut self.conditions);
        for (class, reason) in reasons {
            let saying = Saying::of(reason.clone());
            let uids = || {
                cluster
                    .backlog()
                    .get(class)
                    .into_iter()
                    .flat_map(|cohort| cohort.pods())
                    .map(|pod| pod.uid.clone())
            };
            match old
                .get(class)
                .filter(|old| condition::same_cause(&old.condition, &saying.condition))
            {
                None => self.due.extend(uids()),
                Some(old) if old.condition != saying.condition && saying.has_telling_figures() => {
                    self.miscounted.extend(uids());
                }
                Some(_) => {}
            }
            self.conditions.insert(class.clone(), saying);
        }
    }

    /// Notes that an unbound pod changed, or that its bind failed.
    pub fn touch(&mut self, uid: &Uid) {
        self.due.insert(uid.clone());
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.due.swap_remove(uid);
        self.miscounted.swap_remove(uid);
        self.patched.remove(uid);
        self.events.forget(uid);
    }

    pub fn tell(&mut self, subject: Subject, notice: Notice) {
        self.events.push(subject, notice, jiff::Timestamp::now());
    }

    /// Starts the requests that there is room for, and returns when to call again at the latest.
    /// Conditions wait while a plan is pending, as theirs may be about to change.
    pub fn pump(&mut self, cluster: &Cluster, binder: &Binder, load: Load) -> Option<Instant> {
        let now = Instant::now();
        if now < self.paused_until {
            return Some(self.paused_until);
        }
        while let Some((_, uid)) = self.refused.pop_front_if(|(time, _)| *time <= now) {
            self.due.extend(self.patched.remove(&uid).map(|_| uid));
        }
        let limit = if load.binding { REQUESTS_BESIDE_BINDS } else { REQUESTS_WHEN_IDLE };
        while self.requests.len() < limit {
            let condition = load.planned.then(|| self.next_condition(cluster, binder)).flatten();
            let report = match condition {
                Some(report) => report,
                None if self.events.is_empty() => {
                    let recount = (load.planned && !self.miscounted.is_empty())
                        .then(|| self.last_recount + RECOUNT_GAP);
                    return self
                        .refused
                        .front()
                        .map(|&(time, _)| time)
                        .into_iter()
                        .chain(recount)
                        .min();
                }
                None if load.binding && now < self.last_event + EVENT_GAP_BESIDE_BINDS => {
                    return Some(self.last_event + EVENT_GAP_BESIDE_BINDS);
                }
                None => {
                    self.last_event = now;
                    Report::Event(self.events.pop()?)
                }
            };
            let api = self.api.clone();
            self.requests.spawn(async move {
                let result = match &report {
                    Report::Condition(pod, saying) => {
                        condition::write(&api, pod, &saying.condition).await
                    }
                    Report::Event(event) => event.write(&api).await,
                };
                (report, result)
            });
        }
        None
    }

    /// Waits for a request to end. `None` if there is none. Cancelling it loses nothing.
    pub async fn finish_one(&mut self) -> Option<Result<(), JoinError>> {
        Some(self.requests.join_next().await?.map(|(report, result)| self.finish(report, result)))
    }

    /// Takes in the requests that have ended.
    pub fn reap(&mut self) -> Result<(), JoinError> {
        while let Some(ended) = self.requests.try_join_next() {
            let (report, result) = ended?;
            self.finish(report, result);
        }
        Ok(())
    }

    fn next_condition(&mut self, cluster: &Cluster, binder: &Binder) -> Option<Report> {
        loop {
            let may_recount = self.last_recount + RECOUNT_GAP <= Instant::now();
            let (uid, recounts) = match self.due.pop() {
                Some(uid) => (uid, false),
                None => (may_recount.then(|| self.miscounted.swap_remove_index(0))??, true),
            };
            let Some((pod, standing)) = cluster.pod(&uid) else { continue };
            let planned = || {
                self.exceptions.get(&uid).or_else(|| self.conditions.get(&cluster.class_of(pod)))
            };
            let saying = match (binder.reason(&uid), standing) {
                (Some(reason), _) => Some(Saying::of(reason)),
                (None, Standing::Waiting) => planned().cloned(),
                (None, _) => None,
            };
            let Some(saying) = saying else { continue };
            let old = pod.condition.as_deref().filter(|_| pod.nominated == pod.nominated_in_status);
            if old == Some(&saying.condition)
                || self.patched.get(&uid) == Some(&pod.resource_version)
            {
                continue;
            }
            if !recounts && old.is_some_and(|old| condition::same_cause(old, &saying.condition)) {
                self.miscounted.extend(saying.has_telling_figures().then_some(uid));
                continue;
            }
            if recounts {
                self.last_recount = Instant::now();
            }
            self.patched.insert(uid, pod.resource_version.clone());
            return Some(Report::Condition(pod.clone(), saying));
        }
    }

    fn finish(&mut self, report: Report, result: Result<(), Failure>) {
        let now = Instant::now();
        match (report, result) {
            (Report::Condition(pod, saying), Ok(())) => {
                if pod
                    .condition
                    .as_ref()
                    .is_some_and(|old| condition::same_cause(old, &saying.condition))
                {
                    return;
                }
                if saying.condition.reason == "Unschedulable" {
                    self.metrics.count_attempt(&pod, "unschedulable");
                }
                if saying.reason != Reason::Provisioning {
                    self.tell(Subject::pod(&pod), Notice::Waiting(saying.reason.clone()));
                }
            }
            // A newer version of the pod is on its way, or an earlier try wrote the event.
            (_, Ok(()) | Err(Failure::Refused { code: 404 | 409, .. })) => {}
            (report, Err(failure)) => {
                if self.last_warning.is_none_or(|last| now > last + Duration::from_secs(60)) {
                    self.last_warning = Some(now);
                    warn!(%failure, "cannot write a condition or an event");
                }
                let pause = match failure {
                    Failure::Deferred { pause, .. } => Some(pause),
                    Failure::Unclear { .. } => Some(PAUSE_AFTER_FAILURE),
                    Failure::Refused { .. } => None,
                };
                self.paused_until = self.paused_until.max(now + pause.unwrap_or_default());
                match report {
                    Report::Condition(pod, _) => {
                        if pause.is_none() {
                            let turn =
                                self.refused.back().map_or(now, |(last, _)| *last + RETRY_GAP);
                            let time = turn.clamp(now + RETRY_REFUSED, now + LATEST_RETRY);
                            self.refused.push_back((time, pod.uid.clone()));
                        } else if self.patched.remove(&pod.uid).is_some() {
                            // At the far end, so that a pod that always fails holds up no other.
                            self.due.shift_insert(0, pod.uid.clone());
                        }
                    }
                    Report::Event(event) => self.events.failed(event, pause.is_some()),
                }
            }
        }
    }
}

/// What the engine is busy with.
#[derive(Clone, Copy)]
pub struct Load {
    pub binding: bool,
    /// The last plan still holds.
    pub planned: bool,
}
