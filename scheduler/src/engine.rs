//! The loop: the one owner of the cluster's state. It applies changes and replies, plans when
//! something could help, and keeps the binder and the reporter supplied.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use informers::Informers;
use model::{Change, Cluster, Effect, Pod, Policy, Standing};
use tokio::task::JoinSet;
use tracing::{debug, info};

use crate::api::{Api, Failure};
use crate::binder::{Binder, Reply, Request};
use crate::http::Probes;
use crate::metrics::Metrics;
use crate::reporter::{Load, Reporter};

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
    ) -> Self {
        Self {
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
    pub async fn run(&mut self) -> Result<Infallible> {
        while !self.informers.have_listed() {
            let changes = self.informers.changes().await;
            self.apply(changes)?;
        }
        info!(nodes = self.cluster.nodes().count(), pods = self.cluster.pod_count(), "ready");
        self.probes.set_ready(true);
        loop {
            let wake = self.step();
            let alarm = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now).into());
            tokio::select! {
                // Changes come first, so that no bind is checked against a state known to be old.
                biased;
                changes = self.informers.changes() => self.apply(changes)?,
                Some(answer) = self.requests.join_next() => self.answer(answer.context("a bind crashed")?),
                Some(done) = self.reporter.finish_one() => done.context("a report crashed")?,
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

    fn apply(&mut self, changes: Option<Vec<Change>>) -> Result<()> {
        for change in changes.context("an informer crashed")? {
            let uid = match &change {
                Change::Pod(Pod { uid, .. }) | Change::PodGone(uid) => Some(uid.clone()),
                _ => None,
            };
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
                self.reporter.scheduled(pod.clone(), node);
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
            self.send_binds();
        }
        let load = Load { binding: self.binder.queued() > 0, planned: !self.must_plan };
        let report = self.reporter.pump(&self.cluster, &self.binder, load);
        self.count_pending();

        let has_slot = self.requests.len() < BINDS_IN_FLIGHT;
        let round = if self.binder.queued() == 0 { Instant::now() } else { self.next_round };
        let wakes = [
            self.must_plan.then_some(round),
            self.binder.next_timer().filter(|_| has_slot),
            report,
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

    fn review(&mut self) {
        let effect = std::mem::take(&mut self.effect);
        let released = self.binder.review(&mut self.cluster, &effect, Instant::now());
        self.must_plan |= effect.replan || !released.is_empty();
        self.must_plan |= effect.storage
            && self.cluster.backlog().keys().any(|class| !class.shape.mounts.is_empty());
        released.iter().for_each(|uid| self.reporter.touch(uid));
    }

    fn plan(&mut self) {
        self.must_plan = false;
        let started = Instant::now();
        let has_work = !self.cluster.backlog().is_empty();
        let plan = planner::plan(&self.cluster, &self.policy);
        let (took, placed) = (started.elapsed(), plan.placements.len());
        for placement in plan.placements {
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
