//! Nodes and jobs that are given by a few figures each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{
    Change, GangKey, GroupKey, Membership, Minimum, Node, Operator, Pod, Requirement, Resources,
    Shape, Text, Uid,
};

const GPU: &str = "nvidia.com/gpu";
const MODEL: &str = "nvidia.com/gpu.product";

/// Gathers nodes and pods.
#[derive(Default)]
pub struct Trace {
    pub changes: Vec<Change>,
    /// What the user should know about the input, a line each.
    pub notes: Vec<String>,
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
    /// Of each pod.
    pub size: [u64; 3],
    /// Separated by `|`. Empty for any.
    pub models: &'a str,
    pub priority: i32,
}

impl Trace {
    /// With the arrivals counted from `origin`.
    pub fn into_changes(mut self, origin: i64) -> Vec<Change> {
        for change in &mut self.changes {
            if let Change::Pod(pod) = change {
                pod.created += origin;
            }
        }
        self.changes
    }

    /// Returns a name that an earlier node has too.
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
        for number in 0..job.pods {
            self.changes.push(Change::Pod(Pod {
                uid: Uid(format!("row {}", self.changes.len()).into()),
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
                scheduler: Some("weir".into()),
                ..Pod::default()
            }));
        }
    }
}

fn resources([cpu, memory, gpus]: [u64; 3], pods: u64) -> Resources {
    [("cpu", cpu), ("memory", memory), (GPU, gpus), (Resources::PODS, pods)].into_iter().collect()
}
