//! Faults in a seeded order, under churn, for as long as asked.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_test::api::PODS;
use weir_test::kubelet::RUNS_FOR;
use weir_test::rig::{GANG_SIZE, Rig, Trouble};
use weir_test::{checker, devices, until};

const NODES: usize = 10;
/// Half as much again as the nodes hold, so that pods wait for room.
const JOBS_PER_FAULT: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// It starts no new fault after so many seconds
    #[arg(long, default_value_t = 600)]
    seconds: u64,

    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Leave out hung watches, which take over a minute to notice
    #[arg(long)]
    quick: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut rig, mut rng) =
        (Rig::start(NODES, Duration::from_secs(4)).await?, fastrand::Rng::with_seed(args.seed));
    let (started, mut binds, mut faults, mut deck) =
        (Instant::now(), 0, BTreeMap::new(), Vec::new());
    let nodes = rig.control_plane.api.list(weir_test::api::NODES).await?;
    println!("{:>7} {:>7} {:>9}  fault", "seconds", "binds", "leader MiB");
    while faults.is_empty() || started.elapsed().as_secs() < args.seconds {
        if deck.is_empty() {
            deck = Trouble::ALL
                .into_iter()
                .filter(|&one| !args.quick || one != Trouble::HungWatches)
                .collect();
            rng.shuffle(&mut deck);
        }
        let trouble = deck.pop().context("no faults")?;
        let pods: Vec<_> = rig
            .jobs(JOBS_PER_FAULT)
            .into_iter()
            .map(|pod| pod.annotation(RUNS_FOR, 0.3 + rng.f64()))
            .collect();
        let api = rig.control_plane.api.clone();
        api.create_all(pods).await?;
        tokio::time::sleep(Duration::from_millis(rng.u64(..500))).await;
        rig.inflict(trouble).await.with_context(|| format!("{trouble:?}"))?;

        let unfinished = format!("{PODS}?fieldSelector=status.phase!=Succeeded");
        // Only pods that have not finished can overcommit a node, so each list is judged.
        let is_done = async || {
            let pods = api.list(&unfinished).await.ok()?;
            let mut violations = checker::violations(&nodes, &pods);
            violations.extend(devices::overlaps(&api).await.ok()?);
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
        until("the pods to be deleted", async || {
            api.delete("/api/v1/namespaces/default/pods").await.ok()
        })
        .await?;

        binds += JOBS_PER_FAULT * GANG_SIZE;
        *faults.entry(trouble).or_insert(0) += 1;
        let memory = rig.replicas[rig.leader(None).await?].process.peak_mebibytes()?;
        println!("{:7} {binds:7} {memory:10.1}  {trouble:?}", started.elapsed().as_secs());
    }
    println!("{binds} binds, {} faults {faults:?}, 0 violations", faults.values().sum::<usize>());
    Ok(())
}
