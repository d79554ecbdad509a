//! One heat of the busy race: one scheduler, on a control plane of its own.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use futures::{TryStreamExt, future};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_test::api::{Api, NODES, PODS, pod_path};
use weir_test::checker::{self, name};
use weir_test::control_plane::ControlPlane;
use weir_test::process::Process;
use weir_test::weir::Weir;
use weir_test::{devices, text, until_within};

use super::provisioner::{self, CLAIMS};
use super::timeline::Timeline;
use super::workload::{Kind, Workload};
use super::{Contestant, Score, claims};
use crate::gpu_cluster::GPUS_PER_POD;
use crate::race::{label, median};

const BETWEEN_ENDS: Duration = Duration::from_millis(50);
/// How many pods that cannot fit are created among the ends.
const MISFITS: usize = 4;
/// How long after the last refill the scheduler's CPU time still counts.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A heat gives up when nothing has ended or been bound for so long.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const LONGEST_START: Duration = Duration::from_secs(300);
const LONGEST_UNREST: Duration = Duration::from_secs(30);

/// Prints the heat's figures. It has no score if nothing was refilled.
pub async fn run(workload: Workload, contestant: Contestant) -> Result<Option<Score>> {
    let control_plane = ControlPlane::start().await?;
    let heat = Heat { api: control_plane.api.clone(), workload, timeline: Arc::default() };
    let mut watches = heat.set_up().await?;
    let race = async {
        let scheduler = heat.start(&control_plane, contestant).await?;
        let before = scheduler.cpu_seconds()?;
        heat.churn().await?;
        let cpu_seconds = heat.await_refills(&scheduler).await? - before;
        let mebibytes = scheduler.peak_mebibytes().with_context(|| scheduler.log_tail())?;
        anyhow::Ok((
            1000.0 * cpu_seconds / workload.ends as f64,
            mebibytes,
            heat.violations().await?,
        ))
    };
    let (cpu_per_end, mebibytes, violations) = tokio::select! {
        figures = race => figures?,
        Some(ended) = watches.join_next() => {
            ended??;
            bail!("a watch ended")
        }
    };
    let latency = heat.print_latencies(contestant);
    let count = violations.len();
    println!(
        "  {:14} {cpu_per_end:.2} ms of CPU for each end, {mebibytes:.0} MiB, {count} violations",
        ""
    );
    ensure!(violations.is_empty(), "{}", violations.join("\n"));
    Ok(latency.map(|latency| Score { latency, cpu_per_end }))
}

#[derive(Clone)]
struct Heat {
    api: Api,
    workload: Workload,
    timeline: Arc<Mutex<Timeline>>,
}

impl Heat {
    /// Creates the cluster, and returns the tasks that watch it.
    async fn set_up(&self) -> Result<JoinSet<Result<()>>> {
        let (api, workload, mut watches) = (&self.api, self.workload, JoinSet::new());
        api.create_all(workload.namespaces().chain(workload.nodes())).await?;
        let heat = self.clone();
        watches.spawn(api.watch::<Value>(PODS).await?.try_for_each(move |event| {
            let now = Instant::now();
            heat.timeline().observe(&event, now);
            future::ok(())
        }));
        api.create_all(workload.running().chain(workload.backlog())).await?;
        if workload.kind == Kind::Volumes {
            provisioner::create_claims(api).await?;
            let (heat, events) = (self.clone(), api.watch::<Value>(CLAIMS).await?);
            watches.spawn(events.try_for_each_concurrent(None, move |mut event| {
                heat.clone().serve_claim(event["object"].take(), Instant::now())
            }));
        }
        if workload.kind == Kind::Claims {
            claims::create(api).await?;
            let heat = self.clone();
            watches.spawn(api.watch::<Value>(devices::ALL_CLAIMS).await?.try_for_each(
                move |event| {
                    let now = Instant::now();
                    heat.timeline().observe_claim(&event, now);
                    future::ok(())
                },
            ));
        }
        Ok(watches)
    }

    /// Provisions a claim's volume when the claim is first seen with a selected node.
    async fn serve_claim(self, claim: Value, seen: Instant) -> Result<()> {
        let Some(node) = provisioner::selected_node(&claim) else { return Ok(()) };
        let pod = text(&claim["metadata"]["ownerReferences"][0]["name"]);
        if self.timeline().selections.contains_key(pod) {
            return Ok(());
        }
        self.timeline().selections.insert(pod.into(), seen);
        provisioner::provision(&self.api, &claim, node).await
    }

    /// Starts the scheduler, and returns once it has dealt with the backlog.
    async fn start(&self, control_plane: &ControlPlane, contestant: Contestant) -> Result<Process> {
        if contestant == Contestant::KubeScheduler {
            let scheduler = control_plane.start_kube_scheduler("racer")?;
            self.await_rest(&scheduler).await;
            return Ok(scheduler);
        }
        let config = control_plane.file("config.json");
        std::fs::write(&config, self.workload.config().to_string())?;
        let flags = ["--scheduler-name=racer", &format!("--config={}", config.display())];
        let weir = Weir::start(&control_plane.kubeconfig(), "info", &flags)?;
        weir.ready().await?;
        self.await_rest(&weir.process).await;
        if self.workload.must_have_holds() {
            weir.metric_reaches(r#"weir_holds{kind="passed-over"}"#, 1.0).await?;
        }
        Ok(weir.process)
    }

    /// Waits for the backlog's conditions and for a quiet second. A slow scheduler races without them.
    async fn await_rest(&self, scheduler: &Process) {
        let lacking = || self.workload.waiting - self.timeline().conditions.len();
        let have_conditions = async || (lacking() == 0).then_some(());
        if until_within(LONGEST_START, "the conditions", have_conditions).await.is_err() {
            println!("  {} waiting pods have no condition after {LONGEST_START:?}", lacking());
        }
        let is_at_rest = async || {
            let before = scheduler.cpu_seconds().ok()?;
            sleep(Duration::from_secs(1)).await;
            (scheduler.cpu_seconds().ok()? - before < 0.025).then_some(())
        };
        if until_within(LONGEST_UNREST, "rest", is_at_rest).await.is_err() {
            println!("  the scheduler is not at rest after {LONGEST_UNREST:?}");
        }
    }

    /// Ends pods and creates misfits. Each request has its time, however long the others take.
    async fn churn(&self) -> Result<()> {
        let (start, workload) = (tokio::time::Instant::now(), self.workload);
        let await_turn = async |turn: f64, pod: &Value| {
            tokio::time::sleep_until(start + BETWEEN_ENDS.mul_f64(turn)).await;
            self.timeline().requests.insert(name(pod).into(), Instant::now());
        };
        let ends = workload.running().take(workload.ends).enumerate().map(async |(turn, pod)| {
            await_turn(turn as f64, &pod.0).await;
            let path = format!("{}/status", pod_path(&pod.0));
            self.api.patch(&path, json!({"status": {"phase": "Succeeded"}})).await?;
            if workload.kind == Kind::Claims {
                claims::deallocate(&self.api, &pod.0).await
            } else {
                Ok(())
            }
        });
        let misfits = (0..MISFITS).map(async |index| {
            let pod = workload.misfit(index);
            await_turn((workload.ends * (index + 1) / (MISFITS + 1)) as f64 + 0.5, &pod.0).await;
            self.api.create(pod).await
        });
        futures::try_join!(try_join_all(ends), try_join_all(misfits)).map(drop)
    }

    /// Waits for the refills and the misfits' conditions, or gives up. Returns the scheduler's CPU
    /// time as of [`AFTERMATH`] after the last refill, or after the last end if that is later.
    async fn await_refills(&self, scheduler: &Process) -> Result<f64> {
        let (last_end, mut cpu_seconds) = (Instant::now(), scheduler.cpu_seconds()?);
        loop {
            sleep(BETWEEN_ENDS).await;
            let timeline = self.timeline();
            let last_change =
                timeline.binds.last().map_or(last_end, |bind| bind.time.max(last_end));
            let is_done = timeline.binds.len() >= self.workload.ends
                && timeline.condition_waits().len() == MISFITS;
            drop(timeline);
            match last_change.elapsed() {
                silence if silence <= AFTERMATH => cpu_seconds = scheduler.cpu_seconds()?,
                silence if is_done || silence > LONGEST_SILENCE => return Ok(cpu_seconds),
                _ => {}
            }
        }
    }

    async fn violations(&self) -> Result<Vec<String>> {
        let (nodes, pods) = (self.api.list(NODES).await?, self.api.list(PODS).await?);
        let mut found = checker::violations(&nodes, &pods);
        found.extend(checker::gang_violations(&nodes, &pods));
        found.extend(devices::violations(&self.api).await?);
        let timeline = self.timeline();
        found.extend(timeline.early_binds().map(|pod| format!("{pod} was bound to a full node")));
        found.extend(timeline.evicted.iter().map(|pod| format!("{pod} was evicted")));
        let most = timeline.most_in_a_namespace * GPUS_PER_POD;
        let broken_cap = self.workload.cap().filter(|&cap| most > cap);
        found.extend(broken_cap.map(|cap| format!("a queue capped at {cap} GPUs has used {most}")));
        Ok(found)
    }

    /// Returns the median of the refills.
    fn print_latencies(&self, contestant: Contestant) -> Option<f64> {
        let timeline = self.timeline();
        let (mut latencies, mut waits) = (timeline.latencies(), timeline.condition_waits());
        let (refills, ends) = (timeline.binds.len(), self.workload.ends);
        print!("  {:14} {refills} of {ends} refilled", label(contestant));
        let latency = median(&mut latencies.from_end);
        if let Some((latency, from_request)) = latency.zip(median(&mut latencies.from_request)) {
            let p95 = latencies.from_end[latencies.from_end.len() * 95 / 100];
            print!(
                ": {latency:.1} ms median, {p95:.1} ms p95, {from_request:.1} ms median from the request"
            );
        }
        print!("\n  {:14} {} of {MISFITS} new pods got their condition", "", waits.len());
        if let Some((wait, longest)) = median(&mut waits).zip(waits.last()) {
            print!(": {wait:.0} ms median, {longest:.0} ms at most");
        }
        println!();
        latency
    }

    fn timeline(&self) -> MutexGuard<'_, Timeline> {
        self.timeline.lock().expect("nothing panics under the lock")
    }
}
