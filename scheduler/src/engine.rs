//! The loop: the one owner of the cluster's state. It applies changes and replies, plans when
//! something could help, and keeps the binder and the reporter supplied.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use informers::Informers;
use jiff::Timestamp;
use model::{Change, Cluster, Effect, Notice, Policy, Standing};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, info};

use crate::api::{Api, Failure};
use crate::binder::{Binder, Reply, Request};
use crate::health::store::Delivery;
use crate::health::{Health, History};
use crate::http::admin::Probes;
use crate::metrics::Metrics;
use crate::reporter::{Load, Reporter, Subject};

const BINDS_IN_FLIGHT: usize = 32;
/// No bind is started while a round runs. So while binds are queued, the next round waits this many
/// times as long as the last one took.
const PAUSE_PER_ROUND: u32 = 4;
const LAST_EVENTS: Duration = Duration::from_secs(1);

pub struct Engine {
    api: Api,
    informers: Informers,
    policy: Policy,
    metrics: Arc<Metrics>,
    probes: Arc<Probes>,
    cluster: Cluster,
    health: Health,
    binder: Binder,
    reporter: Reporter,
    requests: JoinSet<(Request, Reply)>,
    /// Of the changes since the last step.
    effect: Effect,
    must_plan: bool,
    next_round: Instant,
}

impl Engine {
    pub fn new(
        api: Api,
        informers: Informers,
        policy: Policy,
        metrics: Arc<Metrics>,
        probes: Arc<Probes>,
        history: Arc<History>,
    ) -> Self {
        Self {
            health: Health::new(history, metrics.clone()),
            reporter: Reporter::new(api.clone(), metrics.clone()),
            api,
            informers,
            policy,
            metrics,
            probes,
            cluster: Cluster::default(),
            binder: Binder::default(),
            requests: JoinSet::new(),
            effect: Effect::default(),
            must_plan: true,
            next_round: Instant::now(),
        }
    }

    /// Schedules until a task dies. Cancelling it loses nothing.
    pub async fn run(&mut self, mut stored: mpsc::Receiver<Delivery>) -> Result<Infallible> {
        while !self.informers.have_listed() {
            for change in self.informers.changes().await.context("an informer crashed")? {
                self.cluster.apply(change, &mut self.effect);
            }
        }
        self.restore(stored.recv().await.context("the history store crashed")?);
        info!(nodes = self.cluster.nodes().count(), pods = self.cluster.pod_count(), "ready");
        self.probes.set_ready(true);
        loop {
            let wake = self.step();
            let alarm = async {
                // Even a timer that is due would wait for the next millisecond.
                if let Some(wake) = wake.filter(|&wake| wake > Instant::now()) {
                    tokio::time::sleep_until(wake.into()).await;
                }
            };
            tokio::select! {
                // Changes come first, so that no bind is checked against a state known to be old.
                biased;
                changes = self.informers.changes() => self.apply(changes)?,
                Some(answer) = self.requests.join_next() => self.answer(answer.context("a bind crashed")?),
                Some(done) = self.reporter.finish_one() => done.context("a report crashed")?,
                Some(delivery) = stored.recv() => self.restore(delivery),
                () = alarm, if wake.is_some() => {}
            }
            while let Some(answer) = self.requests.try_join_next() {
                self.answer(answer.context("a bind crashed")?);
            }
            self.reporter.reap().context("a report crashed")?;
        }
    }

    /// Lets the binds in flight finish, and gives the events a moment.
    pub async fn drain(&mut self) {
        self.probes.set_ready(false);
        while let Some(Ok(answer)) = self.requests.join_next().await {
            self.answer(answer);
        }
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

    fn apply(&mut self, changes: Option<Vec<Change>>) -> Result<()> {
        for change in changes.context("an informer crashed")? {
            let uid = change.pod().cloned();
            self.health.observe(&self.cluster, &change, Timestamp::now());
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
        let (Request::Bind(pod, _) | Request::Read(pod) | Request::Prepare(pod, _)) = &request;
        match (&reply, &request) {
            (Reply::Bound, Request::Bind(_, node)) => {
                debug!(namespace = %pod.namespace, pod = %pod.name, %node, "bound");
                self.metrics.count_attempt(pod, "scheduled");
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
        }
        self.binder.on_reply(&mut self.cluster, &pod.uid, reply, Instant::now());
    }

    /// Does all that is due, and returns when more will be if nothing happens.
    fn step(&mut self) -> Option<Instant> {
        self.review();
        self.send_binds();
        if self.must_plan && (self.binder.queued() == 0 || self.next_round <= Instant::now()) {
            self.plan();
            // The cluster has moved on during the round: its changes come before any bind.
            return Some(Instant::now());
        }
        let load = Load { binding: self.binder.queued() > 0, planned: !self.must_plan };
        let report = self.reporter.pump(&self.cluster, &self.binder, load);
        self.count_pending();

        let has_slot = self.requests.len() < BINDS_IN_FLIGHT;
        let wakes = [
            self.must_plan.then_some(self.next_round),
            self.binder.next_timer().filter(|_| has_slot),
            report,
            self.health.next_change().map(instant),
        ];
        wakes.into_iter().flatten().min()
    }

    fn send_binds(&mut self) {
        while self.requests.len() < BINDS_IN_FLIGHT
            && let Some(request) = self.binder.next_request(&mut self.cluster, Instant::now())
        {
            self.requests.spawn(request.send(self.api.clone(), self.metrics.clone()));
        }
        self.review();
    }

    /// Lets the health, the binder and the reporter catch up with each other and the cluster.
    fn review(&mut self) {
        let shunned = self.health.take_newly_shunned();
        if !shunned.is_empty() {
            self.binder.withdraw(&mut self.cluster, |_, pod, node| {
                shunned.iter().any(|(job, other)| other == node && pod.job() == Some(job))
            });
        }
        let effect = std::mem::take(&mut self.effect);
        let released = self.binder.review(&mut self.cluster, &effect, Instant::now());
        for uid in &released {
            self.health.left(uid);
            self.reporter.touch(uid);
        }
        let has_learned = self.health.update(&mut self.cluster, Timestamp::now());
        for (subject, notice) in self.health.take_notices() {
            self.reporter.tell(subject, notice);
        }
        let has_volumes =
            || self.cluster.backlog().keys().any(|class| !class.shape.mounts.is_empty());
        self.must_plan |= effect.replan
            || has_learned
            || !released.is_empty()
            || (effect.storage && has_volumes());
    }

    fn plan(&mut self) {
        self.must_plan = false;
        let started = Instant::now();
        let has_work = !self.cluster.backlog().is_empty();
        let plan = planner::plan(&self.cluster, &self.policy);
        let (took, placed) = (started.elapsed(), plan.placements.len());
        for placement in plan.placements {
            self.health.placed(&self.cluster, &placement, Timestamp::now());
            self.binder.push(&mut self.cluster, placement);
        }
        self.reporter.planned(&self.cluster, plan.waiting);
        self.next_round = Instant::now() + took * PAUSE_PER_ROUND;
        if has_work {
            self.metrics.round_seconds.observe(took.as_secs_f64());
            debug!(placed, waiting_classes = self.cluster.backlog().len(), ?took, work = ?plan.work, "planned");
        }
    }

    fn count_pending(&self) {
        let (waiting, gated) = self.cluster.waiting_and_gated();
        let queues = [
            ("active", self.binder.queued()),
            ("backoff", self.binder.resting()),
            ("unschedulable", waiting - gated),
            ("gated", gated),
        ];
        for (queue, pods) in queues {
            self.metrics.pending_pods.with_label_values(&[queue]).set(pods as i64);
        }
    }
}

/// History outlives the process, so its times are the wall clock's. That can jump: look again soon.
fn instant(time: Timestamp) -> Instant {
    let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now() + wait.min(Duration::from_secs(60))
}
