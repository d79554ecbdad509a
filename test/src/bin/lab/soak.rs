//! Faults in a seeded order, under churn, for as long as asked.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_test::api::PODS;
use weir_test::kubelet::RUNS_FOR;
use weir_test::objects::{Object, pod, priority_class};
use weir_test::rig::{GANG_SIZE, Rig, Trouble};
use weir_test::{checker, until};

/// Each holds two jobs, so that most pods wait for room.
const JOBS_PER_NODE: usize = 6;
/// One of so many jobs is urgent, and arrives when the cluster is full.
const JOBS_PER_URGENT_JOB: usize = 10;
/// A check lists every pod. Without a pause, the checks would take most of the API server's time.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// It starts no new fault after so many seconds
    #[arg(long, default_value_t = 600)]
    seconds: u64,

    /// It also ends after so many faults
    #[arg(long, default_value_t = usize::MAX, hide_default_value = true)]
    faults: usize,

    /// How many nodes; each gets 24 pods for each fault
    #[arg(long, default_value_t = 5)]
    nodes: usize,

    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Leave out hung watches, which take over a minute to notice
    #[arg(long)]
    quick: bool,

    /// Leave out the faults that end the leader, to see how the memory of one process develops
    #[arg(long)]
    keep_leader: bool,
}

impl Args {
    fn allows(&self, trouble: Trouble) -> bool {
        match trouble {
            Trouble::HungWatches => !self.quick,
            Trouble::Kill | Trouble::Terminate | Trouble::Freeze => !self.keep_leader,
            // The lease may run out while the control plane is away.
            Trouble::RestartApiServer | Trouble::RestartEtcd => !self.keep_leader,
            _ => true,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let (mut rig, mut rng) = (
        Rig::start(args.nodes, Duration::from_secs(4)).await?,
        fastrand::Rng::with_seed(args.seed),
    );
    let (started, mut binds, mut faults, mut deck) =
        (Instant::now(), 0, BTreeMap::new(), Vec::new());
    let nodes = rig.control_plane.api.list(weir_test::api::NODES).await?;
    rig.control_plane.api.create(priority_class("urgent", 100)).await?;
    let _rival = rig.control_plane.start_kube_scheduler("default-scheduler")?;
    let (jobs, mut preempted, mut count) = (args.nodes * JOBS_PER_NODE, 0, 0);
    println!(
        "{:>7} {:>7} {:>9} {:>10} {:>8} {:>8}  fault",
        "seconds", "binds", "preempted", "leader age", "peak MiB", "heap MiB"
    );
    let mut ages = BTreeMap::new();
    while count == 0 || (count < args.faults && started.elapsed().as_secs() < args.seconds) {
        if deck.is_empty() {
            deck = Trouble::ALL.into_iter().filter(|&one| args.allows(one)).collect();
            rng.shuffle(&mut deck);
        }
        let trouble = deck.pop().context("no faults")?;
        let mut brief = |pod: Object| pod.annotation(RUNS_FOR, 0.3 + rng.f64());
        // kube-scheduler's pods take no CPU: two schedulers that want the same room can always overcommit it.
        let theirs = (0..args.nodes)
            .map(|at| pod(&format!("theirs-{count}-{at}"), 0).scheduler("default-scheduler"));
        let pods = Vec::from_iter(rig.jobs(jobs).into_iter().chain(theirs).map(&mut brief));
        let urgent =
            rig.jobs(jobs / JOBS_PER_URGENT_JOB).into_iter().map(|pod| brief(pod.ranked("urgent")));
        let (api, urgent) = (rig.control_plane.api.clone(), Vec::from_iter(urgent));
        let own = (jobs + jobs / JOBS_PER_URGENT_JOB) * GANG_SIZE;
        api.create_all(pods).await?;
        api.create_all(urgent).await?;
        tokio::time::sleep(Duration::from_millis(rng.u64(..500))).await;
        rig.inflict(trouble).await.with_context(|| format!("{trouble:?}"))?;

        let unfinished = format!("{PODS}?fieldSelector=status.phase!=Succeeded");
        // Only pods that have not finished can overcommit a node, so each list is judged.
        let is_done = async || {
            tokio::time::sleep(BETWEEN_CHECKS).await;
            let pods = api.list(&unfinished).await.ok()?;
            let violations = checker::violations(&nodes, &pods);
            (pods.is_empty() || !violations.is_empty()).then_some(violations)
        };
        let done =
            weir_test::until_within(Duration::from_secs(180), "every pod to succeed", is_done)
                .await;
        let done = done.and_then(|violations| {
            ensure!(violations.is_empty(), "{violations:?}");
            Ok(())
        });
        rig.settle().await.and(done).with_context(|| format!("a violation after {trouble:?}"))?;
        // Nothing but a preemption deletes a pod, and a victim had been bound.
        let left = until("a list", async || api.list(PODS).await.ok()).await?.len();
        until("the pods to be deleted", async || {
            api.delete("/api/v1/namespaces/default/pods").await.ok()
        })
        .await?;

        (binds, preempted, count) = (binds + own, preempted + own + args.nodes - left, count + 1);
        *faults.entry(trouble).or_insert(0) += 1;
        let leader = &rig.replicas[rig.leader(None).await?].process;
        let age = count - *ages.entry(leader.id()).or_insert(count - 1);
        let (peak, heap) = (leader.peak_mebibytes()?, leader.heap_mebibytes()?);
        println!(
            "{:7} {binds:7} {preempted:9} {age:10} {peak:8.1} {heap:8.1}  {trouble:?}",
            started.elapsed().as_secs()
        );
    }
    println!("{binds} binds, {preempted} pods preempted, {count} faults {faults:?}, 0 violations");
    Ok(())
}
