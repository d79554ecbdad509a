//! The tree of queues: those of the config, and below them one for each namespace with work there.

mod shares;
mod standings;
mod tab;

use std::collections::BTreeMap;
use std::ops::Range;

use model::{Cluster, GroupKey, Obstacle, Pod, Policy, QueueName, Quota, Text};
pub use shares::Shares;
pub use standings::{queue_paths, standings};
pub use tab::{Tab, Tabs};

pub type QueueId = usize;
pub const ROOT: QueueId = 0;

pub struct Queues<'a> {
    cluster: &'a Cluster,
    policy: &'a Policy,
    /// The root, the configured queues, then the namespaces' own. A parent precedes its children.
    pub all: Vec<Branch>,
    /// Each with its queue.
    pub quotas: Vec<(QueueId, &'a Quota)>,
    by_name: BTreeMap<&'a Text, QueueId>,
    /// For each namespace that some queue lists, the deepest and then first one.
    by_namespace: BTreeMap<&'a Text, QueueId>,
    /// By parent and namespace.
    implied: BTreeMap<(QueueId, Text), QueueId>,
}

#[derive(Default)]
pub struct Branch {
    pub name: Text,
    /// The names from the top down, which no other queue has.
    pub path: Text,
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub weight: f64,
    /// Its own.
    pub quotas: Range<usize>,
    /// Its own and those above it.
    pub binding: Vec<usize>,
    has_children: bool,
}

impl<'a> Queues<'a> {
    pub fn new(cluster: &'a Cluster, policy: &'a Policy) -> Self {
        let (quotas, by_name, by_namespace, implied) = Default::default();
        let all = vec![Branch { has_children: true, weight: 1.0, ..Branch::default() }];
        let mut queues = Self { cluster, policy, all, quotas, by_name, by_namespace, implied };
        for queue in &policy.queues {
            let parent = queue.parent.map_or(ROOT, |parent| parent + 1);
            let id = queues.add(parent, &queue.name, queue.weight, &queue.quotas);
            queues.by_name.insert(&queue.name, id);
            for namespace in queue.namespaces.iter().flatten() {
                let home = queues.by_namespace.entry(namespace).or_insert(id);
                if queues.all[id].depth > queues.all[*home].depth {
                    *home = id;
                }
            }
        }
        for (namespace, name, _) in cluster.accounts().iter() {
            queues.imply(namespace, name);
        }
        for class in cluster.backlog().keys() {
            queues.imply(&class.namespace, &class.queue);
        }
        for (key, _) in
            cluster.gangs().pod_groups().filter(|(_, group)| !group.resources.is_empty())
        {
            queues.imply(&key.group.namespace, &QueueName::OfGroup(Box::new(key.group.clone())));
        }
        queues
    }

    /// The queue in which a pod waits, or why it has none.
    pub fn of(&self, namespace: &Text, name: &QueueName) -> Result<QueueId, Obstacle> {
        self.configured(namespace, name).map(|queue| self.leaf(queue, namespace))
    }

    pub fn of_group(&self, key: &GroupKey) -> Result<QueueId, Obstacle> {
        self.of(&key.namespace, &QueueName::OfGroup(Box::new(key.clone())))
    }

    /// The queue that pays for placed pods. A label that was changed after the bind frees no quota
    /// in a queue that the pod could not have named.
    pub fn paying(&self, namespace: &Text, name: &QueueName) -> QueueId {
        self.of(namespace, name).unwrap_or_else(|_| self.leaf(self.home(namespace), namespace))
    }

    /// `None` for a foreign pod.
    pub fn paying_for(&self, pod: &Pod) -> Option<QueueId> {
        pod.scheduler.as_ref().map(|_| self.paying(&pod.namespace, &pod.queue))
    }

    /// A queue and those above it, without the root.
    pub fn lineage(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        let up = std::iter::successors(Some(queue), |&queue| self.all[queue].parent);
        up.take_while(|&queue| queue != ROOT)
    }

    /// The part of a queue's lineage that another does not share.
    pub fn apart(&self, queue: QueueId, other: QueueId) -> impl Iterator<Item = QueueId> {
        self.lineage(queue).take_while(move |&own| self.lineage(other).all(|above| above != own))
    }

    /// The caps that a queue is under, each with its index.
    pub fn caps(&self, queue: QueueId) -> impl Iterator<Item = (usize, &'a Quota, u64)> {
        let quotas = self.all[queue].binding.iter().map(|&index| (index, self.quotas[index].1));
        quotas.filter_map(|(index, quota)| Some((index, quota, quota.cap?)))
    }

    pub fn has_guarantees(&self) -> bool {
        self.quotas.iter().any(|(_, quota)| quota.guarantee > 0)
    }

    fn configured(&self, namespace: &Text, name: &QueueName) -> Result<QueueId, Obstacle> {
        let (name, is_borrowed) = match name {
            QueueName::None => (None, false),
            QueueName::Own(name) => (Some(name), false),
            QueueName::Borrowed(name) => (Some(name), true),
            QueueName::OfGroup(key) => {
                (self.cluster.gangs().group(key).and_then(|group| group.queue.as_ref()), true)
            }
        };
        let Some(name) = name else { return Ok(self.home(namespace)) };
        // Volcano fills in `default` by itself, and a name meant for another scheduler cannot be
        // wrong where weir has no queues at all.
        let is_no_choice = is_borrowed && (name == "default" || self.by_name.is_empty());
        match self.by_name.get(name) {
            Some(&queue) if self.admits(queue, namespace) && !is_no_choice => Ok(queue),
            _ if is_no_choice => Ok(self.home(namespace)),
            Some(_) => Err(Obstacle::ClosedQueue(name.clone())),
            None if name == namespace => Ok(self.home(namespace)),
            None => Err(Obstacle::UnknownQueue(name.clone())),
        }
    }

    /// Where the pods of a namespace go that name no queue.
    fn home(&self, namespace: &Text) -> QueueId {
        let candidates = [self.by_name.get(namespace), self.by_namespace.get(namespace)];
        let mut open = candidates.into_iter().flatten();
        open.find(|&&queue| self.admits(queue, namespace)).map_or(ROOT, |&queue| queue)
    }

    fn admits(&self, queue: QueueId, namespace: &Text) -> bool {
        self.lineage(queue).all(|queue| {
            let listed = self.policy.queues[queue - 1].namespaces.as_ref();
            listed.is_none_or(|listed| listed.contains(namespace))
        })
    }

    fn leaf(&self, queue: QueueId, namespace: &Text) -> QueueId {
        self.implied.get(&(queue, namespace.clone())).copied().unwrap_or(queue)
    }

    /// Work is only ever in leaves, so a queue with children gives each namespace one.
    fn imply(&mut self, namespace: &Text, name: &QueueName) {
        let parent = self.configured(namespace, name).unwrap_or_else(|_| self.home(namespace));
        if self.all[parent].has_children && self.leaf(parent, namespace) == parent {
            let id = self.add(parent, namespace, 1.0, &[]);
            if self
                .by_name
                .get(namespace)
                .is_some_and(|&twin| self.all[twin].parent == Some(parent))
            {
                self.all[id].path = format!("{} (namespace)", self.all[id].path).into();
            }
            self.implied.insert((parent, namespace.clone()), id);
        }
    }

    fn add(&mut self, parent: QueueId, name: &Text, weight: f64, quotas: &'a [Quota]) -> QueueId {
        let (id, first) = (self.all.len(), self.quotas.len());
        self.quotas.extend(quotas.iter().map(|quota| (id, quota)));
        let above = &mut self.all[parent];
        above.has_children = true;
        let branch = Branch {
            name: name.clone(),
            path: if parent == ROOT {
                name.clone()
            } else {
                format!("{}/{name}", above.path).into()
            },
            parent: Some(parent),
            depth: above.depth + 1,
            weight,
            quotas: first..self.quotas.len(),
            binding: (first..self.quotas.len()).chain(above.binding.iter().copied()).collect(),
            has_children: false,
        };
        self.all.push(branch);
        id
    }
}
