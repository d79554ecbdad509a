//! What `weir plan` costs on a full cluster with a backlog, and on one ten times as large.
//!
//! Each node runs eight pods of one GPU, and four more wait for each node. They have waited for
//! long enough to have room held. Linux only.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use weir_test::items;
use weir_test::objects::{GPU, Object};
use weir_test::storage::ephemeral_claim;

use crate::gpu_cluster::{
    GPUS_PER_NODE, JOB_SIZE, Member, NAMESPACES, gpu_node, gpu_pod, node_name, storage_class,
};
use crate::plan_cost::{self, Cost};
use crate::race::label;

const NODES_PER_QUEUE: usize = 5;
/// When the oldest pod was created, in seconds since 1970.
const LONG_AGO: i64 = 1_700_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// The backlogs to plan for; those after `like` are compared with it
    #[arg(value_enum, default_values = ["like", "gangs", "volumes", "hosts", "reclaim"])]
    backlogs: Vec<Backlog>,

    /// The nodes of the smaller cluster
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(10..))]
    nodes: u32,

    /// The cheapest of so many counts
    #[arg(long, default_value_t = 3)]
    tries: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Backlog {
    /// Like pods
    Like,
    /// Gangs of 4, each with a memory request of its own
    Gangs,
    /// Like pods with an ephemeral volume each
    Volumes,
    /// Gangs of 4, one to a host
    Hosts,
    /// Like pods of queues that run nothing, and take their guarantees back from as many others
    Reclaim,
}

pub fn run(args: Args) -> Result<()> {
    let sizes = [args.nodes as usize, 10 * args.nodes as usize];
    let mut like_pods = [None; 2];
    for backlog in args.backlogs {
        let (name, mut costs) = (label(backlog), Vec::new());
        for (nodes, like_pods) in sizes.into_iter().zip(&mut like_pods) {
            let cost = backlog.measure(nodes, args.tries)?;
            let Cost { cpu_seconds, mebibytes, .. } = cost;
            let comparison = like_pods.map(|like| format!("; {} of like pods", ratios(cost, like)));
            println!(
                "{name:8} {nodes:6} nodes: {cpu_seconds:7.3} CPU-s, {mebibytes:4.0} MiB{}",
                comparison.unwrap_or_default()
            );
            if backlog == Backlog::Like {
                *like_pods = Some(cost);
            }
            costs.push(cost);
        }
        println!("{name:8} {} at ten times the size", ratios(costs[1], costs[0]));
    }
    Ok(())
}

fn ratios(cost: Cost, base: Cost) -> String {
    let (time, memory) = (cost.cpu_seconds / base.cpu_seconds, cost.mebibytes / base.mebibytes);
    format!("{time:.1} times the time and {memory:.1} times the memory")
}

impl Backlog {
    fn measure(self, nodes: usize, tries: usize) -> Result<Cost> {
        let queues = nodes / NODES_PER_QUEUE;
        let running = (0..nodes * GPUS_PER_NODE).map(|index| self.running(index, queues));
        let waiting = (0..nodes * JOB_SIZE).flat_map(|index| self.waiting(index, queues));
        let class = (self == Self::Volumes).then(storage_class);
        let objects = (0..nodes).map(gpu_node).chain(class).chain(running).chain(waiting);
        let config = (self == Self::Reclaim).then(|| equal_guarantees(nodes, queues));
        let (cost, plan) = plan_cost::measure(objects, config, tries)?;
        let evictions = items(&plan["evictions"]).len();
        ensure!(
            (evictions > 0) == (self == Self::Reclaim),
            "the plan for {} has {evictions} evictions",
            label(self)
        );
        Ok(cost)
    }

    fn running(self, index: usize, queues: usize) -> Object {
        // A prime stride scatters the start times over a day, so that they follow no order of nodes.
        let started = time(index * 7919 % 86_400);
        let pod = gpu_pod(&format!("running-{index}"), index % NAMESPACES, 1)
            .spec(json!({"nodeName": node_name(index / GPUS_PER_NODE)}))
            .with(json!({
                "metadata": {"uid": format!("running-{index}"), "creationTimestamp": started},
                "status": {"phase": "Running", "startTime": started},
            }));
        self.in_queue(pod, index % (queues / 2))
    }

    /// The pod, and its claim if it has one.
    fn waiting(self, index: usize, queues: usize) -> impl Iterator<Item = Object> {
        let member = Member::new(index, NAMESPACES, 1);
        let Member { pod, job } = match self {
            Self::Like | Self::Reclaim => member,
            Self::Gangs => member.in_gang().with_own_memory(),
            Self::Volumes => member.with_ephemeral_volume(),
            Self::Hosts => member.in_gang().one_to_a_host(),
        };
        let metadata = json!({"uid": format!("waiting-{index}"), "creationTimestamp": time(job)});
        let pod = pod.with(json!({"metadata": metadata}));
        let claim = (self == Self::Volumes).then(|| ephemeral_claim(&pod.0));
        claim.into_iter().chain([self.in_queue(pod, queues / 2 + job % (queues / 2))])
    }

    fn in_queue(self, pod: Object, queue: usize) -> Object {
        if self == Self::Reclaim { pod.label("weir/queue", &queue_name(queue)) } else { pod }
    }
}

fn equal_guarantees(nodes: usize, queues: usize) -> Value {
    let share = nodes * GPUS_PER_NODE / queues;
    let queue = |index| json!({"name": queue_name(index), "guarantee": {GPU: share}});
    json!({"version": 1, "queues": Vec::from_iter((0..queues).map(queue))})
}

fn queue_name(index: usize) -> String {
    format!("queue-{index}")
}

fn time(seconds: usize) -> String {
    Timestamp::constant(LONG_AGO + seconds as i64, 0).to_string()
}
