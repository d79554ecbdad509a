//! The loop: the one owner of the cluster's state. It applies changes and replies, plans when
//! something could help, and keeps the binder, the evictor and the reporter supplied.

mod memory;
mod publish;
mod round;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use informers::Informers;
use jiff::Timestamp;
use model::{Change, Cluster, Effect, Memory, Notice, Plan, Policy, QueueStanding, Standing, Uid};
use publish::Gauges;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::{debug, info};

use crate::api::{Api, Failure};
use crate::binder::{self, Binder, Reply, Request};
use crate::election::Role;
use crate::evictor::{Deletion, Evictor};
use crate::gangs::Keeper;
use crate::health::{Health, History};
use crate::http::admin::Probes;
use crate::metrics::Metrics;
use crate::reporter::{Load, Reporter, Subject};
use crate::store::history::Delivery;
use crate::view::View;
use crate::volcano::Phases;

/// Enough for a gang of a thousand, which must not be left half evicted.
const LAST_DELETIONS: Duration = Duration::from_secs(5);
const LAST_EVENTS: Duration = Duration::from_secs(1);
/// The loop shows at least this often that it is not stuck.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// What the loop has in common with the HTTP servers.
#[derive(Clone)]
pub struct Shared {
    pub metrics: Arc<Metrics>,
    pub probes: Arc<Probes>,
    pub history: Arc<History>,
    pub views: watch::Sender<Arc<View>>,
}

/// What the stores have read.
pub struct Stored {
    pub history: mpsc::Receiver<Delivery>,
    pub memory: mpsc::Receiver<Memory>,
}

pub struct Engine {
    api: Api,
    informers: Informers,
    policy: Policy,
    policies: watch::Receiver<Policy>,
    /// For the store. Dropping it has the last one saved.
    memories: Option<watch::Sender<Memory>>,
    /// Until it has, a save would overwrite what is stored.
    has_remembered: bool,
    metrics: Arc<Metrics>,
    probes: Arc<Probes>,
    cluster: Cluster,
    health: Health,
    binder: Binder,
    evictor: Evictor,
    keeper: Keeper,
    phases: Phases,
    reporter: Reporter,
    /// What it left waiting.
    last_plan: Plan,
    /// As last published.
    standings: Vec<QueueStanding>,
    gauges: Gauges,
    views: watch::Sender<Arc<View>>,
    requests: JoinSet<(Request, Reply)>,
    /// Of the changes since the last step.
    effect: Effect,
    must_plan: bool,
    /// The pods that have come since the last plan. `None` if anything else has changed.
    arrivals: Option<Vec<Uid>>,
    next_round: Instant,
    /// When time alone calls for a round, in seconds since the Unix epoch.
    plan_expires: Option<i64>,
    /// When the keeper must next judge the gangs.
    next_judgement: Option<i64>,
}

impl Engine {
    pub fn new(
        api: Api,
        informers: Informers,
        mut policies: watch::Receiver<Policy>,
        memories: watch::Sender<Memory>,
        Shared { metrics, probes, history, views }: Shared,
    ) -> Self {
        let policy = policies.borrow_and_update().clone();
        Self {
            health: Health::new(history, metrics.clone()),
            // Conditions are guarded by the pod's version, and events do no harm.
            reporter: Reporter::new(api.clone().under(None), metrics.clone()),
            evictor: Evictor::new(api.clone(), metrics.clone()),
            phases: Phases::new(api.clone()),
            api,
            informers,
            policy,
            policies,
            memories: Some(memories),
            has_remembered: false,
            metrics,
            probes,
            cluster: Cluster::default(),
            binder: Binder::default(),
            keeper: Keeper::default(),
            last_plan: Plan::default(),
            standings: Vec::new(),
            gauges: Gauges::default(),
            views,
            requests: JoinSet::new(),
            effect: Effect::default(),
            must_plan: true,
            arrivals: None,
            next_round: Instant::now(),
            plan_expires: None,
            next_judgement: None,
        }
    }

    /// Keeps the state up to date until this replica leads and has seen all that the last leader did.
    /// `has_waited` says that the informers started before it led.
    pub async fn stand_by(
        &mut self,
        mut role: watch::Receiver<Role>,
        has_waited: bool,
    ) -> Result<()> {
        let mut must_relist = has_waited;
        loop {
            self.probes.beat();
            let leads = *role.borrow_and_update() == Role::Leader;
            if self.informers.have_listed() {
                // A replica that leads from the start is ready once it has read its stores too.
                self.probes.set_ready(has_waited);
                match (leads, must_relist) {
                    (true, false) => return Ok(()),
                    // A list is read from the store, which has every bind that was answered.
                    (true, true) => {
                        self.informers
                            .list_pods_again(self.policies.borrow().preemption.foreign_pods);
                        must_relist = false;
                    }
                    (false, _) => {}
                }
            }
            tokio::select! {
                changes = self.informers.changes() => {
                    for change in changes.context("an informer crashed")? {
                        self.cluster.apply(change, &mut Effect::default());
                    }
                }
                Ok(()) = role.changed(), if !leads => {}
                () = tokio::time::sleep(HEARTBEAT) => {}
            }
        }
    }

    /// Schedules until a task dies. Cancelling it loses nothing.
    pub async fn run(&mut self, mut stored: Stored) -> Result<Infallible> {
        self.restore(stored.history.recv().await.context("the history store crashed")?);
        self.remember(stored.memory.recv().await.context("the memory store crashed")?);
        self.reconfigure();
        self.probes.set_ready(true);
        info!(nodes = self.cluster.nodes().count(), pods = self.cluster.pod_count(), "ready");
        loop {
            self.probes.beat();
            let wake = self.step();
            let alarm = async {
                // Even a timer that is due would wait for the next millisecond.
                if wake > Instant::now() {
                    tokio::time::sleep_until(wake.into()).await;
                }
            };
            tokio::select! {
                // Changes come first, so that no bind is checked against a state known to be old.
                biased;
                Ok(()) = self.policies.changed() => self.reconfigure(),
                changes = self.informers.changes() => self.apply(changes)?,
                Some(answer) = self.requests.join_next() => self.answer(answer.context("a bind crashed")?),
                Some(done) = self.reporter.finish_one() => done.context("a report crashed")?,
                Some(deletion) = self.evictor.finish_one() => self.deleted(deletion.context("an eviction crashed")?),
                Some(done) = self.phases.finish_one() => done.context("a write to a PodGroup crashed")?,
                Some(delivery) = stored.history.recv() => self.restore(delivery),
                Some(memory) = stored.memory.recv() => self.remember(memory),
                () = alarm => {}
            }
            while let Some(answer) = self.requests.try_join_next() {
                self.answer(answer.context("a bind crashed")?);
            }
            // Under a stream of changes, the branches above would never get their turn.
            self.reporter.reap().context("a report crashed")?;
            while let Some(deletion) = self.evictor.finish_one().now_or_never().flatten() {
                self.deleted(deletion.context("an eviction crashed")?);
            }
            while let Some(done) = self.phases.finish_one().now_or_never().flatten() {
                done.context("a write to a PodGroup crashed")?;
            }
        }
    }

    /// Lets the binds in flight finish, and the gangs that have begun to bind. Deletions get a few
    /// seconds. Returns whether the outcome of every bind is known.
    pub async fn drain(&mut self) -> bool {
        self.probes.set_ready(false);
        self.save_memory(true);
        self.memories = None;
        self.api.end_pauses();
        loop {
            while self.requests.len() < binder::IN_FLIGHT
                && let Some(request) = self.binder.next_urgent(&mut self.cluster, Instant::now())
            {
                self.requests.spawn(request.send(self.api.clone(), self.metrics.clone()));
            }
            let Some(Ok(answer)) = self.requests.join_next().await else { break };
            self.answer(answer);
        }
        let deadline = tokio::time::Instant::now() + LAST_DELETIONS;
        while let Ok(Some(Ok(deletion))) =
            tokio::time::timeout_at(deadline, self.evictor.finish_one()).await
        {
            self.deleted(deletion);
        }
        !self.binder.has_doubts(Instant::now())
    }

    /// Gives the events a moment.
    pub async fn flush(&mut self) {
        let flush = async {
            loop {
                self.reporter.pump(
                    &self.cluster,
                    &self.binder,
                    Load { binding: false, planned: false },
                );
                if self.reporter.finish_one().await.is_none() {
                    return;
                }
            }
        };
        _ = tokio::time::timeout(LAST_EVENTS, flush).await;
    }

    fn restore(&mut self, (records, taken): Delivery) {
        self.health.restore(&self.cluster, records, Timestamp::now());
        _ = taken.send(());
    }

    fn reconfigure(&mut self) {
        self.policy = self.policies.borrow_and_update().clone();
        // They were planned under the old caps.
        self.binder.withdraw_unless_urgent(&mut self.cluster);
        self.cluster.gangs().pod_groups().for_each(|(key, _)| self.phases.touch(key));
        self.gauges.touch();
        self.next_judgement = Some(0);
        self.outdate_plan();
    }

    fn apply(&mut self, changes: Option<Vec<Change>>) -> Result<()> {
        self.gauges.touch();
        for change in changes.context("an informer crashed")? {
            let uid = change.pod().cloned();
            self.health.observe(&self.cluster, &change, Timestamp::now());
            self.keeper.observe(&self.cluster, &change);
            self.cluster.apply(change, &mut self.effect);
            let Some(uid) = uid else { continue };
            match self.cluster.pod(&uid) {
                None | Some((_, Standing::Bound(_))) => {
                    self.binder.forget(&uid);
                    self.reporter.forget(&uid);
                }
                Some(_) => self.reporter.touch(&uid),
            }
        }
        Ok(())
    }

    fn answer(&mut self, (request, reply): (Request, Reply)) {
        let pod = request.pod();
        match (&reply, &request) {
            (Reply::Bound, Request::Bind(_, node, _)) => {
                debug!(namespace = %pod.namespace, pod = %pod.name, %node, "bound");
                self.metrics.count_attempt(pod, "scheduled");
                let waited = Timestamp::now().as_duration().as_secs_f64() - pod.created as f64;
                self.metrics.wait_seconds.observe(waited.max(0.0));
                let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
                self.reporter.tell(
                    Subject::pod(pod),
                    Notice::Scheduled { namespace, pod: name, node: node.clone() },
                );
            }
            (Reply::NotBound(Failure::Refused { .. } | Failure::Unclear { .. }), _) => {
                self.metrics.count_attempt(pod, "error");
            }
            _ => {}
        }
        if reply != Reply::Bound && self.cluster.pod(&pod.uid).is_some() {
            self.reporter.touch(&pod.uid);
            self.gauges.touch();
        }
        self.binder.on_reply(&mut self.cluster, &pod.uid, reply, Instant::now());
    }

    fn deleted(&mut self, Deletion { pod, notice, result }: Deletion) {
        if result.is_ok() {
            return self.reporter.tell(Subject::pod(&pod), notice);
        }
        self.cluster.set_doomed(&pod.uid, false);
        self.effect.gangs.extend(pod.gang_key().cloned());
        self.outdate_plan();
    }

    /// Does all that is due, and returns when more will be if nothing happens.
    fn step(&mut self) -> Instant {
        self.review();
        self.send_binds();
        if self.plan_expires.take_if(|time| *time <= now()).is_some() {
            self.outdate_plan();
        }
        let plans =
            self.must_plan && (self.binder.queued() == 0 || self.next_round <= Instant::now());
        if plans {
            self.plan();
        }
        if !self.must_plan && self.next_judgement.is_some_and(|time| time <= now()) {
            self.judge_gangs();
        }
        let load = Load { binding: self.binder.queued() > 0, planned: !self.must_plan };
        let has_slot = self.requests.len() < binder::IN_FLIGHT;
        let at = |time: i64| Timestamp::from_second(time).ok().map(instant);
        let wakes = [
            self.reporter.pump(&self.cluster, &self.binder, load),
            self.phases.pump(&self.cluster, &self.policy, load.binding),
            self.publish(plans),
            // The cluster has moved on during a round: its changes come before any bind.
            plans.then(Instant::now),
            self.must_plan.then_some(self.next_round),
            self.binder.next_timer().filter(|_| has_slot),
            self.health.next_change().map(instant),
            self.plan_expires.and_then(at),
            self.next_judgement.filter(|_| !self.must_plan).and_then(at),
        ];
        wakes.into_iter().flatten().fold(Instant::now() + HEARTBEAT, Instant::min)
    }

    fn send_binds(&mut self) {
        while self.requests.len() < binder::IN_FLIGHT
            && let Some(request) = self.binder.next_request(&mut self.cluster, Instant::now())
        {
            self.requests.spawn(request.send(self.api.clone(), self.metrics.clone()));
        }
        self.review();
    }

    /// Lets the parts catch up with each other and the cluster.
    fn review(&mut self) {
        let shunned = self.health.take_newly_shunned();
        if !shunned.is_empty() {
            self.binder.withdraw(&mut self.cluster, |_, pod, node| {
                shunned.iter().any(|(job, other)| other == node && pod.job() == Some(job))
            });
        }
        let mut effect = std::mem::take(&mut self.effect);
        let released = self.binder.review(&mut self.cluster, &effect, Instant::now());
        for uid in &released {
            self.health.left(uid);
            self.reporter.touch(uid);
            effect.gangs.extend(self.cluster.pod(uid).and_then(|(pod, _)| pod.gang_key().cloned()));
        }
        for key in &effect.gangs {
            self.keeper.review(&mut self.cluster, key, now());
            self.phases.touch(key);
            self.next_judgement = Some(0);
        }
        let has_learned = self.health.update(&mut self.cluster, Timestamp::now());
        for (subject, notice) in self.health.take_notices() {
            self.reporter.tell(subject, notice);
        }
        let has_volumes =
            || self.cluster.backlog().keys().any(|class| !class.shape.mounts.is_empty());
        if effect.replan || has_learned || !released.is_empty() || (effect.storage && has_volumes())
        {
            self.outdate_plan();
        }
        self.must_plan |= !effect.arrivals.is_empty();
        if let Some(arrivals) = &mut self.arrivals {
            arrivals.append(&mut effect.arrivals);
        }
    }

    fn outdate_plan(&mut self) {
        (self.must_plan, self.arrivals) = (true, None);
    }
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Stored times outlive the process, so they are the wall clock's. That can jump, but the loop
/// looks again with each heartbeat.
fn instant(time: Timestamp) -> Instant {
    let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now() + wait.min(HEARTBEAT)
}
