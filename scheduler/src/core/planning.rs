//! The core's contact with the planner: when a round is due, and the round itself.
//!
//! A round either plans or explains. One that plans works out no reasons, so that its binds leave at
//! once. One that explains runs behind the binds and may place pods too, so both are committed alike.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache::{Cache, Delta};
use model::{GangKey, Plan, Pod, Policy, Preemption, QueueStatus, Text, Uid};
use planner::Planner;
pub use planner::{are_still_offered, clashes, still_fits};
use tracing::debug;

use super::measurement::Measurement;
use super::time::Time;

/// No bind is started while a round runs. So while binds are queued, the next round waits this many
/// times as long as the last one took.
const PAUSE_PER_ROUND: u32 = 4;
/// While there are pods to place or to bind, reasons get a turn this often.
const EXPLANATION_GAP: Duration = Duration::from_millis(100);
/// The last phase of a round, in which the plan takes effect.
const DISPATCH: &str = "dispatch";

/// The phases of a round that are measured.
pub fn round_phases() -> impl Iterator<Item = &'static str> {
    planner::PHASES.into_iter().chain([DISPATCH])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Plan,
    Explain,
}

#[derive(Default)]
pub struct Planning {
    /// `None` from a [restart](Planning::restart) to the next [update](Planning::update).
    planner: Option<Planner>,
    /// The deltas that the planner has not seen yet.
    deltas: Vec<Delta>,
    /// Whether the planner was due at the last update.
    is_due: bool,
    last_purpose: Option<Purpose>,
    is_unfinished: bool,
    /// While binds are queued, no round plans before this.
    paused_until: Option<Instant>,
    /// While there are pods to place or to bind, no round explains before this.
    explanation_turn: Option<Instant>,
    queue_statuses: Vec<QueueStatus>,
}

/// What a round leaves to the binder, the evictions and the reporters.
pub struct Round {
    /// The plan, which has been committed.
    pub plan: Plan,
    /// Victims that are not bound yet, and whose preemptions were therefore taken out of the plan.
    pub unbound_victims: Vec<Uid>,
    pub measurements: Vec<Measurement>,
}

impl Planning {
    /// Drops the planner, whose index does not survive a new policy or a new memory.
    pub fn restart(&mut self) {
        self.planner = None;
    }

    /// Keeps deltas for the next update.
    pub fn observe(&mut self, mut deltas: Vec<Delta>) {
        self.deltas.append(&mut deltas);
    }

    /// Brings the planner up to date. All of the cache's deltas must have been observed.
    pub fn update(&mut self, cache: &Cache, policy: &Policy, now: i64) {
        let deltas = std::mem::take(&mut self.deltas);
        let planner = match &mut self.planner {
            Some(planner) => {
                if !deltas.is_empty() {
                    planner.update(cache, &deltas, now);
                }
                planner
            }
            None => {
                let planner = Planner::new(cache, policy, now);
                self.queue_statuses = planner.queue_statuses(cache);
                self.planner.insert(planner)
            }
        };
        self.is_due = planner.is_due(now);
    }

    pub fn planner(&self) -> Option<&Planner> {
        self.planner.as_ref()
    }

    /// Whether a round could start, evict or reserve anything, as of the last update.
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Whether the last round ran out of budget before some jobs had their turn.
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    /// When the next round may plan. `None` if none is called for.
    pub fn next_round(&self, has_queued_binds: bool, now: Instant) -> Option<Instant> {
        self.is_due.then(|| self.paused_until.filter(|_| has_queued_binds).unwrap_or(now))
    }

    /// When the next round may explain. `None` if none is called for, or another must plan first.
    pub fn next_explanation(&self, has_queued_binds: bool, now: Time) -> Option<Instant> {
        // Explaining also plans what is due, which must not undo the pause between rounds.
        if self.is_due && self.last_purpose != Some(Purpose::Plan) {
            return None;
        }
        let second = self.planner.as_ref()?.next_explanation()?;
        let wanted = if second <= now.second { now.instant } else { now.instant_of_second(second) };
        let turn = self.explanation_turn.filter(|_| self.is_due || has_queued_binds);
        Some(turn.map_or(wanted, |turn| turn.max(wanted)))
    }

    /// When time alone makes a round due, in seconds since the Unix epoch.
    pub fn next_wake(&self) -> Option<i64> {
        self.planner.as_ref().filter(|_| !self.is_due)?.next_wake()
    }

    /// After how many seconds a placed pod is to be ended, and the queue that says so.
    pub fn runtime_limit(&self, cache: &Cache, pod: &Pod) -> Option<(i64, Text)> {
        self.planner
            .as_ref()?
            .runtime_limit(cache, pod)
            .map(|(seconds, queue)| (seconds, queue.clone()))
    }

    /// Where the queues stood when they were last measured.
    pub fn queue_statuses(&self) -> &[QueueStatus] {
        &self.queue_statuses
    }

    /// Works out where the queues stand. Their recent usage grows by these shares until the next call.
    pub fn measure_queues(&mut self, cache: &Cache, policy: &Policy, now: i64) {
        self.queue_statuses = match &self.planner {
            Some(planner) => planner.queue_statuses(cache),
            None => Planner::new(cache, policy, now).queue_statuses(cache),
        };
    }

    pub fn age_usage(&self, cache: &mut Cache, policy: &Policy, now: i64) {
        if let Some(half_life) = policy.usage_half_life.filter(|_| cache.memory.usage.time != now) {
            let shares = self.queue_statuses.iter().map(|queue| (queue.path.clone(), queue.share));
            cache.memory.usage.advance(&shares.collect(), half_life, now);
        }
    }

    /// Makes a plan and commits it, right after an update. `interrupted` are the gangs that lost room
    /// after they began to bind.
    pub fn round(
        &mut self,
        purpose: Purpose,
        cache: &mut Cache,
        policy: &Policy,
        interrupted: &BTreeSet<GangKey>,
        clock: &dyn Fn() -> Time,
    ) -> Round {
        let Time { instant: started, second: now, .. } = clock();
        let has_backlog = !cache.backlog().is_empty();
        self.age_usage(cache, policy, now);
        let planner = self.planner.get_or_insert_with(|| Planner::new(cache, policy, now));
        // Interrupted gangs go first. Otherwise a higher-priority pod that may not preempt could take their room, and
        // split them for good.
        let gangs = interrupted.iter().map(|key| cache.gangs().get(key));
        for gang in gangs.filter(|gang| gang.placed_count() > 0 && !gang.is_whole()) {
            planner.interrupt(gang.key);
        }

        let (mut phase_started, mut measurements) = (started, Vec::new());
        let mut end_phase = |name: &str| {
            let ended = clock().instant;
            let took =
                ended.saturating_duration_since(std::mem::replace(&mut phase_started, ended));
            let phase = round_phases().find(|phase| *phase == name);
            measurements.extend(phase.map(|phase| Measurement::RoundPhase { phase, took }));
        };
        let mut plan = match purpose {
            Purpose::Plan => planner.plan(cache, now, &mut end_phase),
            Purpose::Explain => planner.explain(cache, now),
        };
        let planned = clock().instant;
        let unbound_victims = postpone_blocked(planner, cache, &mut plan.preemptions);
        cache.commit(&plan, policy, now);
        let (took, ended) = (planned.saturating_duration_since(started), clock().instant);

        let has_acted = !plan.placements.is_empty() || plan.victims().next().is_some();
        if has_acted || (purpose == Purpose::Plan && has_backlog) {
            let (placed, work) = (plan.placements.len(), plan.work);
            let dispatch = ended.saturating_duration_since(planned);
            measurements.push(Measurement::RoundPhase { phase: DISPATCH, took: dispatch });
            measurements.push(Measurement::Round { took, placed, work });
            debug!(placed, waiting = cache.backlog().pod_count(), ?took, ?work, "planned");
        }
        if self.is_due {
            self.paused_until = Some(ended + took * PAUSE_PER_ROUND);
        }
        if purpose == Purpose::Explain {
            self.explanation_turn = Some(ended + EXPLANATION_GAP);
        }
        (self.last_purpose, self.is_unfinished) = (Some(purpose), plan.is_unfinished);
        Round { plan, unbound_victims, measurements }
    }
}

/// Takes the preemptions that must wait out of a plan, and returns their victims that are not bound.
/// The planner tries those jobs again a second later.
fn postpone_blocked(planner: &Planner, cache: &Cache, all: &mut Vec<Preemption>) -> Vec<Uid> {
    let mut unbound = Vec::new();
    for index in blocked_preemptions(planner, cache, all).into_iter().rev() {
        let Preemption { nominees, victims, .. } = &mut all[index];
        let victims = victims.drain(..).filter(|(pod, _)| pod.node.is_none());
        unbound.extend(victims.map(|(pod, _)| pod.uid.clone()));
        // A job keeps the room for which earlier rounds have evicted.
        let nominated = nominees.drain(..).filter_map(|(pod, _)| {
            let node = pod.nominated.clone()?;
            Some((pod, node))
        });
        *nominees = nominated.collect();
        if nominees.is_empty() {
            all.remove(index);
        }
    }
    unbound
}

/// The preemptions that must wait, by index. A victim can be deleted only once it is known to be
/// bound, and a preemption that counts on the victims of a waiting one would evict in vain.
fn blocked_preemptions(planner: &Planner, cache: &Cache, all: &[Preemption]) -> BTreeSet<usize> {
    let is_in_doubt = |&index: &usize| all[index].victims.iter().any(|(pod, _)| pod.node.is_none());
    let mut blocked: BTreeSet<_> = (0..all.len()).filter(is_in_doubt).collect();
    let mut unexamined = Vec::from_iter(blocked.iter().copied());
    while let Some(index) = unexamined.pop() {
        let counts_on_them = |(pod, node): &(Arc<Pod>, Text)| {
            all[index].victims.iter().any(|(victim, its_node)| {
                its_node == node
                    || planner.share_a_cap(cache, pod, victim)
                    || clashes(cache, pod, victim)
            })
        };
        for (other, preemption) in all.iter().enumerate() {
            if !blocked.contains(&other) && preemption.nominees.iter().any(counts_on_them) {
                blocked.insert(other);
                unexamined.push(other);
            }
        }
    }
    blocked
}
