//! The loop of `weir run`: it feeds the core from the watches, the stores and the clock, and carries
//! out its commands. The core runs on the loop's own thread, and the requests in flight on others.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use informers::Informers;
use jiff::Timestamp;
use model::{Change, Ledger, Memory, Policy};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tracing::info;

use super::api::Api;
use super::election::Role;
use super::store::history::Delivery;
use super::store::memory::Saver;
use super::store::usage;
use super::{binds, deletions, node_requests, reports};
use crate::core::health::History;
use crate::core::reporter::Report;
use crate::core::{Command, Core, Input, Time};
use crate::observe::forecasts::{self, Forecasts};
use crate::observe::http::admin::Probes;
use crate::observe::journal::Journal;
use crate::observe::metrics::Metrics;
use crate::observe::publish::Publisher;
use crate::observe::view::View;

const DELETIONS_IN_FLIGHT: usize = 16;
/// Enough for a gang of a thousand, which must not be left half evicted.
const LAST_DELETIONS: Duration = Duration::from_secs(5);
const LAST_EVENTS: Duration = Duration::from_secs(1);
const USAGE_INTERVAL: Duration = Duration::from_secs(10);

/// What the loop has in common with the HTTP servers.
#[derive(Clone)]
pub struct Shared {
    pub metrics: Arc<Metrics>,
    pub probes: Arc<Probes>,
    pub history: Arc<History>,
    pub views: watch::Sender<Arc<View>>,
    pub journal: Arc<Journal>,
    pub ledgers: watch::Sender<Arc<Ledger>>,
}

/// What the stores have read.
pub struct Stored {
    pub history: mpsc::Receiver<Delivery>,
    pub memory: mpsc::Receiver<Memory>,
}

pub struct Driver {
    core: Core,
    informers: Informers,
    policies: watch::Receiver<Policy>,
    requests: Requests,
    saver: Saver,
    /// Dropping it has the last usage saved.
    usage: Option<mpsc::Sender<usage::Update>>,
    next_usage: Instant,
    journal: Arc<Journal>,
    publisher: Publisher,
    forecast_requests: mpsc::Receiver<forecasts::Request>,
    probes: Arc<Probes>,
}

impl Driver {
    pub fn new(
        api: Api,
        informers: Informers,
        mut policies: watch::Receiver<Policy>,
        memories: watch::Sender<Memory>,
        usage: mpsc::Sender<usage::Update>,
        Shared { metrics, probes, history, views, journal, .. }: Shared,
    ) -> Self {
        let policy = policies.borrow_and_update().clone();
        let (forecasts, forecast_requests) = Forecasts::live();
        Self {
            core: Core::new(policy, history),
            informers,
            policies,
            requests: Requests::new(api, metrics.clone()),
            saver: Saver::new(memories),
            usage: Some(usage),
            next_usage: Instant::now() + USAGE_INTERVAL,
            journal,
            publisher: Publisher::new(metrics, views, forecasts),
            forecast_requests,
            probes,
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
                        self.core.follow(change);
                    }
                }
                Ok(()) = role.changed(), if !leads => {}
                () = tokio::time::sleep(Time::LONGEST_WAIT) => {}
            }
        }
    }

    /// Schedules until a task dies. Cancelling it loses nothing.
    pub async fn run(&mut self, mut stored: Stored) -> Result<Infallible> {
        self.restore(stored.history.recv().await.context("the history store crashed")?);
        self.remember(stored.memory.recv().await.context("the memory store crashed")?);
        self.reconfigure();
        self.open_accounts();
        self.probes.set_ready(true);
        let cache = self.core.cache();
        info!(nodes = cache.nodes().count(), pods = cache.pod_count(), "ready");
        loop {
            self.probes.beat();
            let wake = self.work()?;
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
                Some(delivery) = stored.history.recv() => self.restore(delivery),
                Some(memory) = stored.memory.recv() => self.remember(memory),
                changes = self.informers.changes() => self.apply(changes)?,
                Some(answer) = self.requests.tasks.join_next() => self.answer(answer)?,
                Some(request) = self.forecast_requests.recv() => {
                    _ = request.send((self.core.cache().clone(), self.core.policy().clone(), now().second));
                }
                () = alarm => {}
            }
            self.take_answers()?;
        }
    }

    /// Lets the binds in flight finish, and the gangs that have begun to bind. Deletions get a few
    /// seconds. Returns whether the outcome of every bind is known.
    pub async fn drain(&mut self) -> bool {
        self.probes.set_ready(false);
        self.core.age_usage(now());
        self.saver.close(&self.core.cache().memory);
        self.requests.api.end_pauses();
        loop {
            self.core.finish_gangs(now());
            self.send();
            if self.core.binder().in_flight() == 0 || !self.await_answer().await {
                break;
            }
        }
        let deletions = async { while self.requests.deletions > 0 && self.await_answer().await {} };
        _ = tokio::time::timeout(LAST_DELETIONS, deletions).await;
        self.count_usage();
        self.usage = None;
        !self.core.binder().has_doubts(Instant::now())
    }

    /// Gives the events a moment.
    pub async fn flush(&mut self) {
        let flush = async {
            loop {
                self.core.finish_events(now());
                self.send();
                if !self.await_answer().await {
                    return;
                }
            }
        };
        _ = tokio::time::timeout(LAST_EVENTS, flush).await;
    }

    /// Does all that is due, and returns when more will be if nothing happens.
    fn work(&mut self) -> Result<Instant> {
        self.step();
        if self.core.is_round_due(now()) {
            self.core.round(&now);
            self.step_after_round()?;
        }
        if self.core.is_explanation_due(now()) {
            self.core.explain(&now);
            self.step_after_round()?;
        }
        self.core.report(now());
        self.send();

        let now = now();
        self.publisher.count(&self.core);
        if self.publisher.next_refresh(now.instant).is_some_and(|time| time <= now.instant) {
            self.core.measure_queues(now);
            self.publisher.refresh(&self.core, now);
            self.saver.save(&self.core.cache().memory);
        }
        if self.next_usage <= now.instant {
            self.count_usage();
        }
        let wake = self.core.next_wake(now).min(self.next_usage);
        Ok(self.publisher.next_refresh(now.instant).map_or(wake, |refresh| refresh.min(wake)))
    }

    /// Begins to count usage, and tells the store which pods have run since before that.
    fn open_accounts(&mut self) {
        let now = now();
        self.core.step(now);
        let opening =
            usage::Update::Opening(now.second, self.core.metered_pods().cloned().collect());
        _ = self.usage.as_ref().map(|store| store.try_send(opening));
    }

    /// While the store is behind, the core goes on adding up.
    fn count_usage(&mut self) {
        self.next_usage = Instant::now() + USAGE_INTERVAL;
        if let Some(place) = self.usage.as_ref().and_then(|store| store.try_reserve().ok()) {
            let used = self.core.take_usage(now());
            self.requests.metrics.usage.add(&used);
            place.send(usage::Update::Used(used));
        }
    }

    fn step(&mut self) {
        let now = now();
        // A gang whose time is up changes what is published and stored, without any input.
        if self.core.next_deadline().is_some_and(|second| second <= now.second) {
            self.publisher.touch();
        }
        self.core.step(now);
        self.send();
    }

    /// The cluster has moved on during a round, and its changes come before any bind.
    fn step_after_round(&mut self) -> Result<()> {
        self.publisher.touch();
        let waiting = tokio::task::unconstrained(self.informers.changes()).now_or_never();
        if let Some(changes) = waiting {
            self.apply(changes)?;
        }
        self.take_answers()?;
        self.step();
        Ok(())
    }

    fn send(&mut self) {
        self.core.take_commands().into_iter().for_each(|command| self.requests.start(command));
    }

    fn handle(&mut self, input: Input) {
        if let Input::Reported(Report::Event(event), Ok(())) = &input {
            self.journal.record(event);
        }
        if !matches!(input, Input::Reported(..) | Input::PhaseWritten(..)) {
            self.publisher.touch();
        }
        self.core.handle(input, now());
    }

    fn apply(&mut self, changes: Option<Vec<Change>>) -> Result<()> {
        self.handle(Input::Changes(changes.context("an informer crashed")?));
        Ok(())
    }

    fn answer(&mut self, answer: Result<Input, JoinError>) -> Result<()> {
        let input = answer.context("a request crashed")?;
        self.requests.deletions -= usize::from(matches!(input, Input::Deleted(..)));
        self.handle(input);
        Ok(())
    }

    /// Takes in the requests that have ended, which a stream of changes would otherwise starve.
    fn take_answers(&mut self) -> Result<()> {
        while let Some(answer) = self.requests.tasks.try_join_next() {
            self.answer(answer)?;
        }
        Ok(())
    }

    /// Waits for a request to end. Returns false if none is in flight, or one crashed.
    async fn await_answer(&mut self) -> bool {
        self.requests.tasks.join_next().await.is_some_and(|answer| self.answer(answer).is_ok())
    }

    fn restore(&mut self, (records, taken): Delivery) {
        self.handle(Input::NodeHistory(records));
        _ = taken.send(());
    }

    fn remember(&mut self, stored: Memory) {
        self.handle(Input::Memory(stored));
        self.saver.open(&self.core.cache().memory);
    }

    fn reconfigure(&mut self) {
        let policy = self.policies.borrow_and_update().clone();
        self.handle(Input::Policy(policy));
    }
}

/// The core's commands that are being carried out. Each ends in the input that answers it.
struct Requests {
    api: Api,
    /// Not bound by the lease: conditions are guarded by the pod's version, and events do no harm.
    reports_api: Api,
    metrics: Arc<Metrics>,
    tasks: JoinSet<Input>,
    /// How many of the tasks are deletions.
    deletions: usize,
    deletion_slots: Arc<Semaphore>,
}

impl Requests {
    fn new(api: Api, metrics: Arc<Metrics>) -> Self {
        Self {
            reports_api: api.clone().under(None),
            api,
            metrics,
            tasks: JoinSet::new(),
            deletions: 0,
            deletion_slots: Arc::new(Semaphore::new(DELETIONS_IN_FLIGHT)),
        }
    }

    fn start(&mut self, command: Command) {
        match command {
            Command::Measure(measurement) => self.metrics.record(measurement),
            Command::Binder(call) => {
                let (api, metrics) = (self.api.clone(), self.metrics.clone());
                self.tasks.spawn(async move {
                    let reply = binds::send(&api, &metrics, &call).await;
                    Input::BinderReply(call, reply)
                });
            }
            Command::Delete(deletion) => {
                let (api, slots) = (self.api.clone(), self.deletion_slots.clone());
                self.deletions += 1;
                self.tasks.spawn(async move {
                    let _slot = slots.acquire().await;
                    let result = deletions::delete(&api, &deletion).await;
                    Input::Deleted(deletion, result)
                });
            }
            Command::Report(report) => {
                let api = self.reports_api.clone();
                self.tasks.spawn(async move {
                    let result = reports::write(&api, &report).await;
                    Input::Reported(report, result)
                });
            }
            Command::RequestNodes(write) => {
                let api = self.api.clone();
                self.tasks.spawn(async move {
                    let result = node_requests::write(&api, &write).await;
                    Input::NodesRequested(write, result)
                });
            }
            Command::ReleaseClaim(write) => {
                let api = self.api.clone();
                self.tasks.spawn(async move {
                    let result = api.merge(&write.path, &write.body).await;
                    Input::ClaimReleased(write, result)
                });
            }
            Command::WritePhase(write) => {
                let api = self.api.clone();
                self.tasks.spawn(async move {
                    let result = reports::write_phase(&api, &write).await;
                    Input::PhaseWritten(write, result)
                });
            }
        }
    }
}

fn now() -> Time {
    Time::new(Instant::now(), Timestamp::now())
}
