//! Nodes and jobs that are given by a few figures each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use model::{
    Change, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Node, Operator, Owner, Pod,
    Requirement, Resources, Shape, Text, Uid,
};

pub(super) const GPU: &str = "nvidia.com/gpu";
const MODEL: &str = "nvidia.com/gpu.product";

const MOST_OBJECTS: u64 = 2_000_000;
/// A century, which keeps every sum of times in range.
pub const LATEST: i64 = 100 * 365 * 86_400;

/// Gathers nodes and pods.
#[derive(Default)]
pub struct Trace {
    pub changes: Vec<Change>,
    /// What the user should know about the input, a line each.
    pub notes: Vec<String>,
    /// The thousandths of a GPU that each pod wants, for the pods that want less than one.
    pub gpu_parts: BTreeMap<Uid, u64>,
    /// The jobs read from logs. They become pods only later, since their size can depend on nodes not yet read.
    pub(super) logged: Vec<LoggedJob>,
    /// How many nodes and processors a log says that its machine had.
    pub(super) logged_cluster: (Option<u32>, Option<u32>),
    node_names: BTreeSet<Text>,
    shapes: BTreeMap<Shape, Arc<Shape>>,
}

#[derive(Default)]
pub struct Machine<'a> {
    pub name: &'a str,
    pub count: u32,
    /// Millicores, bytes and GPUs.
    pub size: [u64; 3],
    pub model: &'a str,
}

#[derive(Default)]
pub struct Job<'a> {
    pub name: &'a str,
    pub queue: &'a str,
    pub arrival: i64,
    pub runtime: i64,
    pub pods: u32,
    pub minimum: u32,
    /// The millicores, bytes and GPUs of each pod.
    pub size: [u64; 3],
    /// The thousandths of a GPU that each pod needs, if it asks for one GPU and needs only a part of it.
    pub gpu_part: Option<u64>,
    /// The GPU models that the job accepts, separated by `|`. Empty for any.
    pub models: &'a str,
    pub priority: i32,
    pub is_restartable: Option<bool>,
}

pub struct LoggedJob {
    pub name: String,
    pub queue: String,
    pub arrival: i64,
    pub runtime: i64,
    pub size: Size,
}

pub enum Size {
    /// A number of processors, which are GPUs, or CPUs where the nodes have none.
    Processors(u64),
    /// A number of pods, and the millicores, bytes and GPUs of each.
    Nodes(u64, [u64; 3]),
}

/// Returns `count`, or fails if that many more objects would exceed the limit.
pub fn within_limit(objects: usize, count: u64) -> Result<u32> {
    ensure!(
        count.saturating_add(objects as u64) <= MOST_OBJECTS,
        "there are more than {MOST_OBJECTS} pods and nodes"
    );
    Ok(count as u32)
}

impl Trace {
    /// The nodes and pods, with the arrivals counted from `origin`.
    pub fn into_changes(mut self, origin: i64) -> Vec<Change> {
        for change in &mut self.changes {
            if let Change::Pod(pod) = change {
                pod.created += origin;
            }
        }
        self.changes
    }

    /// Turns the logged jobs into pods, once all files are read. `others` are the objects of the other files.
    pub fn add_logged_jobs(&mut self, others: &[Change]) -> Result<()> {
        let largest = |trace: &Self, resource| {
            let nodes = others.iter().chain(&trace.changes).filter_map(|change| {
                if let Change::Node(node) = change { Some(node) } else { None }
            });
            nodes.map(|node| node.allocatable.get(resource)).max()
        };
        let (nodes, processors) = self.logged_cluster;
        if let Some(count) =
            nodes.or(processors).filter(|&count| count > 0 && largest(self, "cpu").is_none())
        {
            let cpus = u64::from(processors.unwrap_or(count).div_ceil(count));
            self.add_machine(Machine {
                name: "node",
                count: within_limit(0, count.into())?,
                size: [cpus * 1000, 0, 0],
                model: "",
            });
        }
        let (width, unit) = match largest(self, GPU) {
            Some(gpus @ 1..) => (gpus, [0, 0, 1]),
            _ => ((largest(self, "cpu").unwrap_or(0) / 1000).max(1), [1000, 0, 0]),
        };

        let first = self.logged.iter().map(|job| job.arrival).min().unwrap_or(0);
        for LoggedJob { name, queue, arrival, runtime, size } in &std::mem::take(&mut self.logged) {
            let (pods, size) = match *size {
                Size::Processors(count) => {
                    (count.div_ceil(width), unit.map(|amount| amount * count.min(width)))
                }
                Size::Nodes(pods, size) => (pods, size),
            };
            let (pods, arrival, runtime) =
                (within_limit(self.changes.len(), pods)?, arrival - first, *runtime);
            self.add_job(Job {
                name,
                queue,
                arrival,
                runtime,
                pods,
                minimum: pods,
                size,
                ..Job::default()
            });
        }
        Ok(())
    }

    /// Adds `count` nodes of one kind. Stops at a name that an earlier node has too, and returns it.
    pub fn add_machine(
        &mut self,
        Machine { name, count, size, model }: Machine<'_>,
    ) -> Option<Text> {
        for number in 0..count {
            let name =
                Text::from(if count == 1 { name.into() } else { format!("{name}-{number}") });
            if !self.node_names.insert(name.clone()) {
                return Some(name);
            }
            let labels = [(Node::HOSTNAME, name.as_str()), (MODEL, model)].into_iter().collect();
            let allocatable = resources(size.map(|amount| amount.min(Resources::MOST)), 110);
            self.changes.push(Change::Node(Node { name, labels, allocatable, ..Node::default() }));
        }
        None
    }

    pub fn add_job(&mut self, job: Job<'_>) {
        let mut shape = Shape { requests: resources(job.size, 1), ..Shape::default() };
        let values: Vec<Text> = job
            .models
            .split('|')
            .map(str::trim)
            .filter(|model| !model.is_empty())
            .map(Into::into)
            .collect();
        shape.node_rules.selector.0.extend((!values.is_empty()).then(|| Requirement {
            key: MODEL.into(),
            operator: Operator::In,
            values,
        }));
        let shape =
            self.shapes.entry(shape).or_insert_with_key(|shape| Arc::new(shape.clone())).clone();
        let namespace = Text::from(if job.queue.is_empty() { "default" } else { job.queue });
        // Names need not differ, so the position tells jobs apart.
        let (group, instance) = (
            GroupKey { namespace: namespace.clone(), name: job.name.into(), ..GroupKey::default() },
            self.changes.len().to_string().into(),
        );
        let gang = (job.minimum > 1).then(|| {
            Arc::new(Membership {
                gang: GangKey { group, instance },
                minimum: Minimum::Count(job.minimum),
                ..Membership::default()
            })
        });
        // The pods get a Job as their controller, so that they count as siblings and are replaced after any eviction.
        let name = Text::from(job.name);
        let uid = Uid(format!("job {}", self.changes.len()).into());
        let owner = Arc::new(Owner {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            name: name.clone(),
            uid,
        });
        let key = GroupKey { kind: GroupKind::Job, namespace: namespace.clone(), name };
        self.changes.push(Change::Group(key, Some(Box::new(Group::default()))));
        for number in 0..job.pods {
            let uid = Uid(format!("row {}", self.changes.len()).into());
            self.gpu_parts.extend(job.gpu_part.map(|part| (uid.clone(), part)));
            self.changes.push(Change::Pod(Pod {
                uid,
                namespace: namespace.clone(),
                name: if job.pods == 1 {
                    job.name.into()
                } else {
                    format!("{}-{number}", job.name).into()
                },
                created: job.arrival,
                runtime: Some(job.runtime.max(1)),
                priority: job.priority,
                shape: shape.clone(),
                gang: gang.clone(),
                owner: Some(owner.clone()),
                is_restartable: job.is_restartable,
                scheduler: Some("weir".into()),
                ..Pod::default()
            }));
        }
    }
}

fn resources([cpu, memory, gpus]: [u64; 3], pods: u64) -> Resources {
    [("cpu", cpu), ("memory", memory), (GPU, gpus), (Resources::PODS, pods)].into_iter().collect()
}
