//! Queues: how teams share a cluster.

use crate::{GroupKey, Labels, Node, Resources, Strategy, Text};

/// A queue of the config file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub name: Text,
    /// An index into the policy's queues, lower than this one's.
    pub parent: Option<usize>,
    pub weight: f64,
    /// The namespaces that may use this queue and those below it. `None` for all.
    pub namespaces: Option<Vec<Text>>,
    pub quotas: Vec<Quota>,
    pub split: Option<Split>,
    /// The runtime of pods that state none, in seconds. This field and those after it also apply to the queues below.
    pub default_runtime: Option<i64>,
    pub max_runtime: Option<i64>,
    pub is_restartable: Option<bool>,
    pub is_paused: bool,
    pub strategy: Option<Strategy>,
    /// Whether this queue's pods may be evicted for another queue's guarantee. The default is that they may.
    pub is_reclaimable: Option<bool>,
}

/// Gives a queue one child of weight 1 for each value of a pod label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Split {
    pub label: Text,
    /// The caps that each child queue gets.
    pub caps: Vec<Quota>,
}

impl Split {
    /// Stands for the value of the pods that lack the label. No label can have it.
    pub const NO_VALUE: Text = Text::new_static("(none)");
}

/// What a queue is promised and allowed of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quota {
    pub resource: Text,
    /// Limits the quota to the nodes with this label and value, such as those of one GPU model.
    pub nodes: Option<(Text, Text)>,
    pub guarantee: u64,
    pub cap: Option<u64>,
}

impl Quota {
    /// Whether the quota applies on a node. Without a node, whether it applies on every node.
    pub fn counts_on(&self, node: Option<&Node>) -> bool {
        node.map_or(self.nodes.is_none(), |node| self.counts_under(&node.labels))
    }

    /// Whether the quota applies on a node with these labels.
    pub fn counts_under(&self, labels: &Labels) -> bool {
        self.nodes.as_ref().is_none_or(|(key, value)| labels.get(key) == Some(value))
    }

    /// How much of the quota these requests use on a node.
    pub fn asked(&self, requests: &Resources, node: Option<&Node>) -> u64 {
        if self.counts_on(node) { requests.get(&self.resource) } else { 0 }
    }
}

/// How a pod names its queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueName {
    /// The pod names no queue, so its namespace decides.
    #[default]
    None,
    Own(Text),
    /// The pod names a queue by a label or an annotation of KAI or Volcano.
    Borrowed(Text),
    OfGroup(Box<GroupKey>),
    /// The pod names a queue by one of the [labels](Self::OPTIONAL_LABELS) that count only if the config lists them.
    Optional(&'static str, Text),
}

impl QueueName {
    pub const OPTIONAL_LABELS: [&str; 3] =
        ["kueue.x-k8s.io/queue-name", "yunikorn.apache.org/queue", "runai/queue"];
}

/// A queue's settings, usage and demand, for display.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStatus {
    /// The names from the top of the tree down, joined by `/`.
    pub path: Text,
    pub weight: f64,
    /// Whether this queue or one above it is paused.
    pub is_paused: bool,
    pub strategy: Strategy,
    pub is_reclaimable: bool,
    /// The dominant share, from 0 to 1: the largest fraction that the queue uses of any resource.
    pub share: f64,
    /// The share that the queue's weight entitles it to, among the queues that have any work.
    pub fair_share: f64,
    pub used: Resources,
    pub waiting: Resources,
    pub quotas: Vec<(Quota, u64)>,
}

impl QueueStatus {
    /// Whether `name` is the queue's path, or its last segments.
    pub fn is_named(&self, name: &str) -> bool {
        self.path.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    }
}

/// The queue that a pod counts against.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueuePath {
    pub path: Text,
    /// The path's last part is a value of the label that the queue above is split on.
    pub is_value: bool,
}

impl QueuePath {
    /// Splits the path into the queue's own path and the value of its split label, if it has one.
    pub fn parts(&self) -> (&str, Option<&str>) {
        let parts = self.path.rsplit_once('/').filter(|_| self.is_value);
        parts.map_or((&self.path, None), |(queue, value)| (queue, Some(value)))
    }
}
