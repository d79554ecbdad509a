//! Queues: how teams share a cluster.

use crate::{GroupKey, Node, Resources, Text};

/// A queue of the config file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub name: Text,
    /// An index into the policy's queues, lower than this one's.
    pub parent: Option<usize>,
    pub weight: f64,
    /// Who may use it and the queues below it. `None` for everyone.
    pub namespaces: Option<Vec<Text>>,
    pub quotas: Vec<Quota>,
    /// In seconds. These three hold for the queues below it too.
    pub default_runtime: Option<i64>,
    pub max_runtime: Option<i64>,
    pub is_restartable: Option<bool>,
}

/// What a queue is promised and allowed of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quota {
    pub resource: Text,
    /// It counts only on the nodes with this label and value, such as those of one GPU model.
    pub nodes: Option<(Text, Text)>,
    pub guarantee: u64,
    pub cap: Option<u64>,
}

impl Quota {
    /// Whether it counts on a node. With none, whether it counts on all.
    pub fn counts_on(&self, node: Option<&Node>) -> bool {
        let has = |(key, value): &(Text, Text)| {
            node.is_some_and(|node| node.labels.get(key) == Some(value))
        };
        self.nodes.as_ref().is_none_or(has)
    }

    /// How much of it some requests take on a node.
    pub fn asked(&self, requests: &Resources, node: Option<&Node>) -> u64 {
        if self.counts_on(node) { requests.get(&self.resource) } else { 0 }
    }
}

/// How a pod names its queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueName {
    /// It does not, so its namespace decides.
    #[default]
    None,
    Own(Text),
    /// In the words of another scheduler.
    Borrowed(Text),
    OfGroup(Box<GroupKey>),
    /// By one of the [labels](Self::OPTIONAL_LABELS) that count only if the config lists them.
    Optional(&'static str, Text),
}

impl QueueName {
    pub const OPTIONAL_LABELS: [&str; 3] =
        ["kueue.x-k8s.io/queue-name", "yunikorn.apache.org/queue", "runai/queue"];
}

/// Where a queue stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStatus {
    /// The names from the top of the tree down, joined by `/`.
    pub path: Text,
    pub weight: f64,
    /// From 0 to 1: the largest part that it has of any resource.
    pub share: f64,
    /// What its weight entitles it to, among the queues that have any work.
    pub fair_share: f64,
    pub used: Resources,
    pub waiting: Resources,
    pub quotas: Vec<(Quota, u64)>,
}
