//! The tree of queues: those of the config, and below them one for each namespace with work there.

use std::collections::BTreeMap;

use cache::Cache;
use index_vec::IndexVec;
use model::{Labels, Obstacle, Pod, Policy, QueueName, Quota, Text, Usage};

use super::runtimes::RuntimeRules;
use crate::timeline::Sign;

index_vec::define_index_type! {
    pub struct QueueId = u32;
}

index_vec::define_index_type! {
    pub struct QuotaId = u32;
}

pub const ROOT: QueueId = QueueId::from_usize_unchecked(0);

pub struct Queues {
    /// The root, the configured queues, then the namespaces' own. A parent precedes its children.
    pub all: IndexVec<QueueId, Queue>,
    pub quotas: IndexVec<QuotaId, QueueQuota>,
    pub has_guarantees: bool,
    by_name: BTreeMap<Text, QueueId>,
    labels: Vec<Text>,
    /// For each namespace that some queue lists, the deepest and then first one.
    by_namespace: BTreeMap<Text, QueueId>,
    /// By parent and namespace.
    pub implied: BTreeMap<(QueueId, Text), QueueId>,
}

#[derive(Default)]
pub struct Queue {
    pub name: Text,
    /// The names from the top down, which no other queue has.
    pub path: Text,
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub weight: f64,
    /// Its own.
    pub quotas: Vec<QuotaId>,
    /// Its own and those above it.
    pub binding: Vec<QuotaId>,
    /// What its pods request, without those that are leaving.
    pub usage: Usage,
    pub runtimes: RuntimeRules,
    namespaces: Option<Vec<Text>>,
    has_children: bool,
}

pub struct QueueQuota {
    pub queue: QueueId,
    pub quota: Quota,
    /// By [`Counted`].
    pub usage: [i128; 3],
}

/// Which pods a quota's usage counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Counted {
    /// Caps count every pod that holds room.
    All,
    /// Guarantees leave out the pods that are leaving.
    Staying,
    /// The staying pods that ask not to be preempted.
    Protected,
}

impl Counted {
    /// The ways in which a pod counts.
    pub fn of(pod: &Pod) -> &'static [Self] {
        match (pod.is_leaving(), pod.is_protected) {
            (true, _) => &[Self::All],
            (false, false) => &[Self::All, Self::Staying],
            (false, true) => &[Self::All, Self::Staying, Self::Protected],
        }
    }
}

impl Queues {
    pub fn new(policy: &Policy) -> Self {
        let (quotas, by_name, by_namespace, implied) = Default::default();
        let all =
            index_vec::index_vec![Queue { has_children: true, weight: 1.0, ..Queue::default() }];
        let has_guarantees = policy.has_guarantees();
        let mut queues = Self {
            all,
            quotas,
            has_guarantees,
            by_name,
            by_namespace,
            implied,
            labels: policy.queue_labels.clone(),
        };
        for queue in &policy.queues {
            let parent = queue.parent.map_or(ROOT, |parent| QueueId::new(parent + 1));
            let id = queues.add(parent, &queue.name, queue.weight, &queue.quotas);
            queues.all[id].namespaces = queue.namespaces.clone();
            queues.all[id].runtimes.adopt(id, queue);
            queues.by_name.insert(queue.name.clone(), id);
            for namespace in queue.namespaces.iter().flatten() {
                let home = queues.by_namespace.entry(namespace.clone()).or_insert(id);
                if queues.all[id].depth > queues.all[*home].depth {
                    *home = id;
                }
            }
        }
        queues
    }

    /// The queue in which a pod waits, or why it has none. The name must have been [entered](Self::enter).
    pub fn of(
        &self,
        cache: &Cache,
        namespace: &Text,
        name: &QueueName,
    ) -> Result<QueueId, Obstacle> {
        self.configured(cache, namespace, name).map(|queue| self.leaf(queue, namespace))
    }

    /// The queue that pays for a placed pod, or `None` for a foreign one. A label that was changed
    /// after the bind frees no quota in a queue that the pod could not have named.
    pub fn paying_for(&self, cache: &Cache, pod: &Pod) -> Option<QueueId> {
        pod.scheduler.as_ref()?;
        Some(self.leaf(self.configured_or_home(cache, &pod.namespace, &pod.queue), &pod.namespace))
    }

    /// Makes sure that a name has its queue. Work is only ever in leaves, so a queue with children
    /// gives each namespace one.
    pub fn enter(&mut self, cache: &Cache, namespace: &Text, name: &QueueName) -> QueueId {
        let parent = self.configured_or_home(cache, namespace, name);
        let leaf = self.leaf(parent, namespace);
        if leaf != parent || !self.all[parent].has_children {
            return leaf;
        }
        let id = self.add(parent, namespace, 1.0, &[]);
        if self.by_name.get(namespace).is_some_and(|&twin| self.all[twin].parent == Some(parent)) {
            self.all[id].path = format!("{} (namespace)", self.all[id].path).into();
        }
        self.implied.insert((parent, namespace.clone()), id);
        id
    }

    /// Counts a placed pod in or out, on a node with these labels.
    pub fn count(&mut self, queue: QueueId, pod: &Pod, labels: &Labels, sign: Sign) {
        let (requests, mut next) = (&pod.shape.requests, Some(queue));
        while let Some(id) = next.filter(|_| !pod.is_leaving()) {
            let count = if sign == Sign::Plus { Usage::add } else { Usage::subtract };
            count(&mut self.all[id].usage, &pod.room());
            next = self.all[id].parent;
        }
        for &id in &self.all[queue].binding {
            let QueueQuota { quota, usage, .. } = &mut self.quotas[id];
            if quota.nodes.as_ref().is_none_or(|(key, value)| labels.get(key) == Some(value)) {
                let amount = sign.of(requests.get(&quota.resource));
                Counted::of(pod).iter().for_each(|&counted| usage[counted as usize] += amount);
            }
        }
    }

    /// Whether a queue is the configured one with some name, or is below it.
    pub fn is_within(&self, queue: QueueId, name: &Text) -> bool {
        self.by_name.get(name).is_some_and(|&named| self.lineage(queue).any(|above| above == named))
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

    /// The caps that a queue is under.
    pub fn caps(&self, queue: QueueId) -> impl Iterator<Item = (QuotaId, &Quota, u64)> {
        let quotas = self.all[queue].binding.iter().map(|&id| (id, &self.quotas[id].quota));
        quotas.filter_map(|(id, quota)| Some((id, quota, quota.cap?)))
    }

    /// Whether a queue or one above it has a guarantee.
    pub fn is_guaranteed_anything(&self, queue: QueueId) -> bool {
        self.all[queue].binding.iter().any(|&id| self.quotas[id].quota.guarantee > 0)
    }

    pub fn is_capped(&self, queue: QueueId) -> bool {
        self.caps(queue).next().is_some()
    }

    pub fn share_a_cap(&self, queue: QueueId, other: QueueId) -> bool {
        self.caps(queue).any(|(id, ..)| self.all[other].binding.contains(&id))
    }

    /// The label keys of the quotas that count only on some nodes.
    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.quotas.iter().filter_map(|one| Some(&one.quota.nodes.as_ref()?.0))
    }

    fn configured_or_home(&self, cache: &Cache, namespace: &Text, name: &QueueName) -> QueueId {
        self.configured(cache, namespace, name).unwrap_or_else(|_| self.home(namespace))
    }

    fn configured(
        &self,
        cache: &Cache,
        namespace: &Text,
        name: &QueueName,
    ) -> Result<QueueId, Obstacle> {
        let (name, is_borrowed) = match name {
            QueueName::None => (None, false),
            QueueName::Own(name) => (Some(name), false),
            QueueName::Borrowed(name) => (Some(name), true),
            QueueName::Optional(key, name) => {
                (self.labels.iter().any(|label| label == key).then_some(name), true)
            }
            QueueName::OfGroup(key) => {
                (cache.gangs().group(key).and_then(|group| group.queue.as_ref()), true)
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
        let mut lists = self.lineage(queue).filter_map(|queue| self.all[queue].namespaces.as_ref());
        lists.all(|listed| listed.contains(namespace))
    }

    fn leaf(&self, queue: QueueId, namespace: &Text) -> QueueId {
        self.implied.get(&(queue, namespace.clone())).copied().unwrap_or(queue)
    }

    fn add(&mut self, parent: QueueId, name: &Text, weight: f64, quotas: &[Quota]) -> QueueId {
        let queue = self.all.next_idx();
        let own =
            quotas.iter().map(|quota| QueueQuota { queue, quota: quota.clone(), usage: [0; 3] });
        let quotas: Vec<_> = own.map(|quota| self.quotas.push(quota)).collect();
        let above = &mut self.all[parent];
        above.has_children = true;
        let queue = Queue {
            name: name.clone(),
            path: if parent == ROOT {
                name.clone()
            } else {
                format!("{}/{name}", above.path).into()
            },
            parent: Some(parent),
            depth: above.depth + 1,
            weight,
            binding: [&quotas[..], &above.binding].concat(),
            runtimes: above.runtimes,
            quotas,
            ..Queue::default()
        };
        self.all.push(queue)
    }
}
