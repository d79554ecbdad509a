//! Queues: how teams share a cluster.

use crate::{GroupKey, Labels, Node, Resources, Strategy, Text};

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
    pub split: Option<Split>,
    /// In seconds. This field and those after it hold for the queues below it too.
    pub default_runtime: Option<i64>,
    pub max_runtime: Option<i64>,
    pub is_restartable: Option<bool>,
    pub is_paused: bool,
    pub strategy: Option<Strategy>,
    /// Whether another queue's guarantee may evict its pods. That is so unless a queue says otherwise.
    pub is_reclaimable: Option<bool>,
}

/// Gives a queue one child of weight 1 for each value of a pod label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Split {
    pub label: Text,
    /// Those of each child.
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
    /// It counts only on the nodes with this label and value, such as those of one GPU model.
    pub nodes: Option<(Text, Text)>,
    pub guarantee: u64,
    pub cap: Option<u64>,
}

impl Quota {
    /// Whether it counts on a node. With none, whether it counts on all.
    pub fn counts_on(&self, node: Option<&Node>) -> bool {
        node.map_or(self.nodes.is_none(), |node| self.counts_under(&node.labels))
    }

    /// Whether it counts on a node with these labels.
    pub fn counts_under(&self, labels: &Labels) -> bool {
        self.nodes.as_ref().is_none_or(|(key, value)| labels.get(key) == Some(value))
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
    /// It or a queue above it is paused.
    pub is_paused: bool,
    pub strategy: Strategy,
    pub is_reclaimable: bool,
    /// From 0 to 1: the largest part that it has of any resource.
    pub share: f64,
    /// What its weight entitles it to, among the queues that have any work.
    pub fair_share: f64,
    pub used: Resources,
    pub waiting: Resources,
    pub quotas: Vec<(Quota, u64)>,
}

impl QueueStatus {
    /// Whether its path ends in some parts.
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
    /// The path without such a value, and the value.
    pub fn parts(&self) -> (&str, Option<&str>) {
        let parts = self.path.rsplit_once('/').filter(|_| self.is_value);
        parts.map_or((&self.path, None), |(queue, value)| (queue, Some(value)))
    }
}
