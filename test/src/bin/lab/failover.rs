//! How long scheduling stops when the leader does: from the signal to the bind of a new pod.

use std::time::{Duration, Instant};

use anyhow::Result;
use weir_test::api::pod_path;
use weir_test::objects::pod;
use weir_test::rig::{CPUS_PER_NODE, GANG_SIZE, Rig};
use weir_test::until;

#[derive(clap::Args)]
pub struct Args {
    /// How many pods run meanwhile; a new leader lists them before it plans
    #[arg(long, default_value_t = 1000)]
    pods: usize,

    /// The lease's duration in seconds
    #[arg(long, default_value_t = 15)]
    lease: u64,

    #[arg(long, default_value_t = 3)]
    times: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let mut rig =
        Rig::start(args.pods / CPUS_PER_NODE + 1, Duration::from_secs(args.lease)).await?;
    let api = rig.control_plane.api.clone();
    api.create_all(rig.jobs(args.pods / GANG_SIZE)).await?;
    for signal in ["TERM", "KILL"] {
        let mut seconds = Vec::new();
        for time in 0..args.times {
            rig.settle().await?;
            let (leader, started) = (rig.leader(None).await?, Instant::now());
            rig.replicas[leader].process.signal(signal)?;
            // Only once it has stopped taking work, or it might bind the pod itself.
            let has_stopped = async || {
                rig.replicas[leader]
                    .get("/readyz")
                    .await
                    .map_or(true, |reply| reply.0 != 200)
                    .then_some(())
            };
            until("the leader to stop", has_stopped).await?;
            let probe = pod(&format!("probe-{}-{time}", signal.to_lowercase()), 1);
            let path = pod_path(&probe.0);
            api.create(probe).await?;
            until("a bind", async || {
                api.get(&path).await.ok()?["spec"]["nodeName"].is_string().then_some(())
            })
            .await?;
            seconds.push(format!("{:.2}", started.elapsed().as_secs_f64()));
            api.delete_now(&path).await?;
            rig.replicas.remove(leader);
        }
        println!("SIG{signal}: scheduling again after {} s", seconds.join(", "));
    }
    Ok(())
}
