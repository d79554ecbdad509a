//! The core's only contact with the planner: when a round is due, the round itself, and all that its
//! plan does to the cluster's state. What is left to do, it hands back as [`Decisions`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use model::{
    Class, Cluster, Effect, GangKey, GroupKey, Placement, Plan, Pod, Policy, Preemption, Preemptor,
    QueueStanding, Reason, Standing, Text, Uid,
};
use planner::Recall;
pub use planner::{clashes, still_fits};
use tracing::debug;

use super::measurement::Measurement;
use super::time::Time;

/// No bind is started while a round runs. So while binds are queued, the next round waits this many
/// times as long as the last one took.
const PAUSE_PER_ROUND: u32 = 4;
/// For a preemptor that lost the room made for it, in seconds. It doubles each time.
const FIRST_BACKOFF: i64 = 15;
const LONGEST_BACKOFF: i64 = 600;
/// The last phase of a round, in which the plan takes effect.
const DISPATCH: &str = "dispatch";

/// The phases of a round that are measured.
pub fn round_phases() -> impl Iterator<Item = &'static str> {
    planner::PHASES.into_iter().chain([DISPATCH])
}

/// What the next round has to look at.
#[derive(Default)]
enum Trigger {
    /// Nothing: the last plan still holds.
    Idle,
    /// Pods have arrived, and nothing else has changed.
    Arrivals(Vec<Uid>),
    #[default]
    Everything,
}

#[derive(Default)]
pub struct Planning {
    trigger: Trigger,
    /// When time alone calls for a round, in seconds since the Unix epoch.
    wake: Option<i64>,
    /// While binds are queued, no round starts before this.
    paused_until: Option<Instant>,
    /// Without its placements.
    last_plan: Plan,
    /// The plan whose reasons were last handed out, if there has been another since.
    explained: Option<Plan>,
    standings: Vec<QueueStanding>,
    /// The unbound pods that mount volumes, and those that have a nominated node.
    with_volumes: HashSet<Uid>,
    nominated: BTreeSet<Uid>,
}

/// What a round leaves to the binder, the evictions and the reporters.
#[derive(Default)]
pub struct Decisions {
    /// Each holds its room already.
    pub placements: Vec<Placement>,
    /// The preemptions whose victims are to be deleted. Those count as being evicted already.
    pub evictions: Vec<Preemption>,
    /// Victims that are not bound yet.
    pub unbound_victims: Vec<Uid>,
    /// The pods whose nominated node changed.
    pub renominated: Vec<Uid>,
    /// The groups that may go on to create their pods.
    pub admitted: Vec<GroupKey>,
    pub measurements: Vec<Measurement>,
}

/// Whose reason for waiting has changed, also by appearing or vanishing.
#[derive(Default)]
pub struct NewReasons {
    pub pod_sets: Vec<Class>,
    pub pods: Vec<Uid>,
}

impl Planning {
    /// Catches up with a pod that has changed or gone.
    pub fn observe_pod(&mut self, cluster: &Cluster, uid: &Uid) {
        let unbound = cluster.pod(uid).map(|(pod, _)| pod).filter(|pod| pod.node.is_none());
        match unbound.filter(|pod| !pod.shape.mounts.is_empty()) {
            Some(_) => self.with_volumes.insert(uid.clone()),
            None => self.with_volumes.remove(uid),
        };
        match unbound.filter(|pod| pod.nominated.is_some()) {
            Some(_) => self.nominated.insert(uid.clone()),
            None => self.nominated.remove(uid),
        };
    }

    /// Takes in what some changes mean, and the time.
    pub fn update(&mut self, effect: Effect, now: Time) {
        let has_expired = self.wake.take_if(|time| *time <= now.second).is_some();
        if effect.replan || has_expired || (effect.storage && !self.with_volumes.is_empty()) {
            self.outdate();
        }
        match &mut self.trigger {
            Trigger::Idle if !effect.arrivals.is_empty() => {
                self.trigger = Trigger::Arrivals(effect.arrivals)
            }
            Trigger::Arrivals(arrivals) => arrivals.extend(effect.arrivals),
            Trigger::Idle | Trigger::Everything => {}
        }
    }

    /// Calls for a round that takes nothing over from the last.
    pub fn outdate(&mut self) {
        self.trigger = Trigger::Everything;
    }

    /// Whether the last plan still holds.
    pub fn is_current(&self) -> bool {
        matches!(self.trigger, Trigger::Idle)
    }

    /// When the next round may start. `None` if none is called for.
    pub fn next_round(&self, has_queued_binds: bool, now: Instant) -> Option<Instant> {
        (!self.is_current()).then(|| self.paused_until.filter(|_| has_queued_binds).unwrap_or(now))
    }

    /// When time alone calls for a round, in seconds since the Unix epoch.
    pub fn next_wake(&self) -> Option<i64> {
        self.wake
    }

    pub fn last_plan(&self) -> &Plan {
        &self.last_plan
    }

    /// Why a waiting pod waits, as far as the last round found out.
    pub fn reason(&self, cluster: &Cluster, pod: &Pod) -> Option<&Reason> {
        self.last_plan.reason(&cluster.class_of(pod), &pod.uid)
    }

    pub fn reason_of_set(&self, pod_set: &Class) -> Option<&Reason> {
        self.last_plan.waiting.get(pod_set)
    }

    /// Finds the reasons that have changed since the last call. No bind waits for this.
    pub fn explain(&mut self) -> NewReasons {
        let Some(old) = self.explained.take() else { return NewReasons::default() };
        NewReasons {
            pod_sets: differences(&old.waiting, &self.last_plan.waiting),
            pods: differences(&old.singled_out, &self.last_plan.singled_out),
        }
    }

    pub fn standings(&self) -> &[QueueStanding] {
        &self.standings
    }

    /// Works out where the queues stand. Their recent usage grows by these shares until the next call.
    pub fn measure_queues(&mut self, cluster: &Cluster, policy: &Policy) {
        self.standings = planner::standings(cluster, policy);
    }

    pub fn age_usage(&self, cluster: &mut Cluster, policy: &Policy, now: i64) {
        if let Some(half_life) = policy.usage_half_life {
            let shares = self.standings.iter().map(|queue| (queue.path.clone(), queue.share));
            cluster.memory.usage.advance(&shares.collect(), half_life, now);
        }
    }

    /// Makes a plan and commits it. `interrupted` are the gangs that lost room after they began to bind.
    pub fn round(
        &mut self,
        cluster: &mut Cluster,
        policy: &Policy,
        interrupted: &BTreeSet<GangKey>,
        clock: &dyn Fn() -> Time,
    ) -> Decisions {
        let (Time { instant: started, second: now, .. }, mut decisions) =
            (clock(), Decisions::default());
        let has_work = !cluster.backlog().is_empty();
        self.age_usage(cluster, policy, now);
        decisions.placements = complete_gangs(cluster, policy, interrupted, now);

        let (mut phase_started, mut phases) = (started, Vec::new());
        let mut end_phase = |name: &str| {
            let ended = clock().instant;
            let took =
                ended.saturating_duration_since(std::mem::replace(&mut phase_started, ended));
            let phase = round_phases().find(|phase| *phase == name);
            phases.extend(phase.map(|phase| Measurement::RoundPhase { phase, took }));
        };
        let trigger = std::mem::replace(&mut self.trigger, Trigger::Idle);
        let recall = match &trigger {
            Trigger::Arrivals(arrivals) => Some(Recall { plan: &self.last_plan, arrivals }),
            Trigger::Idle | Trigger::Everything => None,
        };
        let mut plan = planner::next_plan(cluster, policy, now, recall, &mut end_phase);
        let took: Duration = clock().instant.saturating_duration_since(started);

        self.commit(cluster, policy, &mut plan, now, &mut decisions);
        self.paused_until = Some(clock().instant + took * PAUSE_PER_ROUND);
        if has_work {
            end_phase(DISPATCH);
            let (placed, work) = (decisions.placements.len(), plan.work);
            phases.push(Measurement::Round { took, placed, work });
            debug!(placed, waiting_classes = cluster.backlog().len(), ?took, ?work, "planned");
        }
        decisions.measurements = phases;
        let old = std::mem::replace(&mut self.last_plan, plan);
        self.explained.get_or_insert(old);
        decisions
    }

    /// The one place where a plan takes effect.
    fn commit(
        &mut self,
        cluster: &mut Cluster,
        policy: &Policy,
        plan: &mut Plan,
        now: i64,
        decisions: &mut Decisions,
    ) {
        plan.placements.iter().for_each(|placement| cluster.reserve(placement));
        self.wake = plan.wake;
        let blocked = blocked_preemptions(cluster, policy, &plan.preemptions);
        for (index, preemption) in plan.preemptions.iter().enumerate() {
            if blocked.contains(&index) {
                let unbound = preemption.victims.iter().filter(|(pod, _)| pod.node.is_none());
                decisions.unbound_victims.extend(unbound.map(|(pod, _)| pod.uid.clone()));
                self.wake = self.wake.into_iter().chain([now.saturating_add(1)]).min();
            } else {
                self.begin_preemption(cluster, policy, preemption, now, decisions);
            }
        }
        self.end_nominations(cluster, plan, decisions);
        back_off_preemptors(cluster, plan, now);
        cluster.memory.holds = std::mem::take(&mut plan.hold_records);
        decisions.placements.append(&mut std::mem::take(&mut plan.placements));
        decisions.admitted = std::mem::take(&mut plan.admitted);
        if plan.is_unfinished {
            self.trigger = Trigger::Arrivals(Vec::new());
        }
        if !decisions.evictions.is_empty() || !decisions.renominated.is_empty() {
            self.outdate();
        }
    }

    /// A victim counts as being evicted from now on, so that no later plan evicts for the same room.
    fn begin_preemption(
        &mut self,
        cluster: &mut Cluster,
        policy: &Policy,
        preemption: &Preemption,
        now: i64,
        decisions: &mut Decisions,
    ) {
        let Preemption { job, nominees, victims, .. } = preemption;
        for (pod, node) in
            nominees.iter().filter(|(pod, node)| pod.nominated.as_ref() != Some(node))
        {
            cluster.nominate(&pod.uid, Some(node.clone()));
            self.nominated.insert(pod.uid.clone());
            decisions.renominated.push(pod.uid.clone());
        }
        if victims.is_empty() {
            return;
        }
        victims.iter().for_each(|(pod, _)| cluster.set_doomed(&pod.uid, true));
        let memory = &mut cluster.memory;
        memory.count_preemption(policy.preemption.per_minute, now);
        let attempts =
            memory.preemptors.get(&job.id()).map_or(0, |old| old.attempts).saturating_add(1);
        memory.preemptors.insert(job.id(), Preemptor { attempts, rests_until: None });
        decisions.evictions.push(preemption.clone());
    }

    /// Takes the nominated node from the waiting pods whose preemption the plan does not continue.
    fn end_nominations(&mut self, cluster: &mut Cluster, plan: &Plan, decisions: &mut Decisions) {
        let nominees = plan.preemptions.iter().flat_map(|one| &one.nominees);
        let kept: BTreeSet<_> = nominees.map(|(pod, _)| &pod.uid).collect();
        self.nominated.retain(|uid| {
            let is_lost =
                !kept.contains(uid) && matches!(cluster.pod(uid), Some((_, Standing::Waiting)));
            if is_lost {
                cluster.nominate(uid, None);
                decisions.renominated.push(uid.clone());
            }
            !is_lost
        });
    }
}

/// The preemptions that must wait, by index. A victim can be deleted only once it is known to be
/// bound, and a preemption that counts on the victims of a waiting one would evict in vain.
fn blocked_preemptions(
    cluster: &mut Cluster,
    policy: &Policy,
    all: &[Preemption],
) -> BTreeSet<usize> {
    let is_in_doubt = |&index: &usize| all[index].victims.iter().any(|(pod, _)| pod.node.is_none());
    let mut blocked: BTreeSet<_> = (0..all.len()).filter(is_in_doubt).collect();
    while !blocked.is_empty() && blocked.len() < all.len() {
        let staying: Vec<_> = blocked.iter().flat_map(|&index| &all[index].victims).collect();
        let nodes: BTreeSet<_> = staying.iter().map(|(_, node)| node).collect();
        let uids: Vec<_> = staying.iter().map(|(pod, _)| pod.uid.clone()).collect();
        let under_their_caps = classes_sharing_a_cap(cluster, policy, &uids);
        let counts_on_them = |(pod, node): &(std::sync::Arc<Pod>, Text)| {
            nodes.contains(node)
                || under_their_caps.contains(&cluster.class_of(pod))
                || staying.iter().any(|(victim, _)| clashes(cluster, pod, victim))
        };
        let known = blocked.len();
        blocked
            .extend((0..all.len()).filter(|&index| all[index].nominees.iter().any(counts_on_them)));
        if blocked.len() == known {
            break;
        }
    }
    blocked
}

/// The waiting classes under a cap that some placed pods count towards.
fn classes_sharing_a_cap(cluster: &mut Cluster, policy: &Policy, pods: &[Uid]) -> BTreeSet<Class> {
    if policy.queues.iter().flat_map(|queue| &queue.quotas).all(|quota| quota.cap.is_none()) {
        return BTreeSet::new();
    }
    let capped_usage = |cluster: &Cluster| -> BTreeMap<Text, Vec<u64>> {
        let used = |queue: QueueStanding| {
            let capped = queue.quotas.iter().filter(|(quota, _)| quota.cap.is_some());
            (queue.path, capped.map(|(_, used)| *used).collect::<Vec<_>>())
        };
        let all = planner::standings(cluster, policy).into_iter().map(used);
        all.filter(|(_, used)| !used.is_empty()).collect()
    };
    let relieved = differences(&capped_usage(cluster), &cluster.without(pods, capped_usage));
    let is_below = |path: &str, queue: &Text| {
        path.strip_prefix(queue.as_str())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let paths = planner::queue_paths(cluster, policy).into_iter();
    let concerned = paths.filter(|(_, path)| relieved.iter().any(|queue| is_below(path, queue)));
    concerned.map(|(class, _)| class.clone()).collect()
}

/// Places the withdrawn members of gangs that have begun to bind, and reserves their room, before
/// pods of a higher priority that may not preempt can take it. Those would split the gang for good,
/// where any other would evict it whole.
fn complete_gangs(
    cluster: &mut Cluster,
    policy: &Policy,
    gangs: &BTreeSet<GangKey>,
    now: i64,
) -> Vec<Placement> {
    let split = gangs.iter().map(|key| cluster.gangs().get(key));
    let split: Vec<_> = split.filter(|gang| gang.placed_count() > 0 && !gang.is_whole()).collect();
    let Some(lowest) = split.iter().map(|&gang| cluster.priority_of_gang(gang)).min() else {
        return Vec::new();
    };
    let split: BTreeSet<_> = split.iter().map(|gang| gang.key.clone()).collect();
    let is_rival = |class: &Class| {
        let key = class.gang.as_ref().map(|member| &member.gang);
        let group = key.and_then(|key| cluster.gangs().group(&key.group));
        let priority =
            group.and_then(|group| cluster.priority_of(group)).unwrap_or(class.priority.0);
        let never_preempts =
            class.never_preempts || group.is_some_and(|group| group.never_preempts);
        priority > lowest
            && (never_preempts || !policy.preemption.enabled)
            && key.is_none_or(|key| !split.contains(key))
    };
    let rivals = cluster.backlog().iter().filter(|(class, _)| is_rival(class));
    let rivals: Vec<_> =
        rivals.flat_map(|(_, cohort)| cohort.pods()).map(|pod| pod.uid.clone()).collect();
    if rivals.is_empty() {
        return Vec::new();
    }
    let plan = cluster.without(&rivals, |cluster| planner::plan(cluster, policy, now));
    let (members, others): (Vec<_>, Vec<_>) = (plan.placements.into_iter())
        .partition(|one| one.pod.gang_key().is_some_and(|key| split.contains(key)));
    // The other placements are dropped, so no member may count on one.
    let counts_on_others = |one: &Placement| {
        one.pod.shape.follows_others()
            && others.iter().any(|other| clashes(cluster, &one.pod, &other.pod))
    };
    if members.iter().any(counts_on_others) {
        return Vec::new();
    }
    members.iter().for_each(|placement| cluster.reserve(placement));
    members
}

/// A preemptor that has neither started nor kept its room has lost it, and must not evict again at once.
fn back_off_preemptors(cluster: &mut Cluster, plan: &Plan, now: i64) {
    let preemptors = &mut cluster.memory.preemptors;
    if preemptors.is_empty() {
        return;
    }
    for pod in plan.placements.iter().map(|placement| &placement.pod) {
        preemptors.remove(&pod.uid.0);
        if let Some(gang) = pod.gang_key() {
            preemptors.remove(&gang.id());
        }
    }
    let keeping: BTreeSet<_> = plan.preemptions.iter().map(|one| one.job.id()).collect();
    preemptors.retain(|job, Preemptor { attempts, rests_until }| {
        let backoff = (FIRST_BACKOFF << attempts.saturating_sub(1).min(8)).min(LONGEST_BACKOFF);
        keeping.contains(job)
            || now < rests_until.get_or_insert(now + backoff).saturating_add(LONGEST_BACKOFF)
    });
}

/// The keys whose values differ, or that only one of the maps has.
fn differences<K: Clone + Ord, V: PartialEq>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Vec<K> {
    let (mut keys, mut old) = (Vec::new(), old.iter().peekable());
    for (key, value) in new {
        while let Some((gone, _)) = old.next_if(|(other, _)| *other < key) {
            keys.push(gone.clone());
        }
        if old.next_if(|(other, _)| *other == key).is_none_or(|(_, was)| was != value) {
            keys.push(key.clone());
        }
    }
    keys.extend(old.map(|(gone, _)| gone.clone()));
    keys
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::Job;

    use super::*;

    #[test]
    fn a_preemptor_backs_off_ever_longer_if_it_loses_its_room_and_is_forgotten_once_it_starts() {
        let pod = Arc::new(Pod { node: Some("n".into()), ..Pod::default() });
        let commit = |cluster: &mut Cluster, mut plan: Plan| {
            Planning::default().commit(
                cluster,
                &Policy::default(),
                &mut plan,
                0,
                &mut Decisions::default(),
            );
            cluster.memory.preemptors.get(&pod.uid.0).map(|preemptor| preemptor.rests_until)
        };
        let (job, victims) = (Job::Pod(pod.clone()), vec![(pod.clone(), "n".into())]);
        let preemptions = vec![Preemption { job, guarantor: None, nominees: vec![], victims }];
        let (cluster, evicting) =
            (&mut Cluster::default(), Plan { preemptions, ..Plan::default() });
        for backoff in [15, 30] {
            assert_eq!(commit(cluster, evicting.clone()), Some(None));
            assert_eq!(commit(cluster, Plan::default()), Some(Some(backoff)));
        }
        let placements = vec![Placement { pod: pod.clone(), node: "n".into(), volumes: vec![] }];
        assert_eq!(commit(cluster, Plan { placements, ..Plan::default() }), None);
    }
}
