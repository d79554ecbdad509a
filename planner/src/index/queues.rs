//! The tree of queues: those of the config, and below them one for each namespace with work there, or
//! for each value of the label that a queue is split on.

use std::collections::BTreeMap;

use cache::{Cache, PodSetKey};
use index_vec::IndexVec;
use model::{
    Labels, Obstacle, Pod, Policy, QueueName, QueuePath, Quota, Split, Strategy, Text, Usage,
};

use crate::timeline::Sign;

index_vec::define_index_type! {
    pub struct QueueId = u32;
}

index_vec::define_index_type! {
    pub struct QuotaId = u32;
}

pub const ROOT: QueueId = QueueId::from_usize_unchecked(0);

pub struct Queues {
    /// The root, the configured queues, then the implied ones. A parent precedes its children.
    pub all: IndexVec<QueueId, Queue>,
    pub quotas: IndexVec<QuotaId, QueueQuota>,
    pub has_guarantees: bool,
    by_name: BTreeMap<Text, QueueId>,
    labels: Vec<Text>,
    /// For each namespace that some queue lists, the deepest such queue, and of equals the first.
    by_namespace: BTreeMap<Text, QueueId>,
    /// The queues that the config only implies, by parent and by namespace or label value.
    pub implied: BTreeMap<(QueueId, Text), QueueId>,
}

#[derive(Default)]
pub struct Queue {
    pub name: Text,
    /// The names of the queues from the top down to this one. Unlike `name`, it is unique.
    pub path: Text,
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub weight: f64,
    /// The queue's own quotas.
    pub quotas: Vec<QuotaId>,
    /// The quotas that bind the queue: its own and those of its ancestors.
    pub binding: Vec<QuotaId>,
    /// What its pods request, without those that are leaving.
    pub usage: Usage,
    pub runtimes: RuntimeRules,
    /// The queue, this one or one above it, that is paused.
    pub paused_by: Option<QueueId>,
    pub strategy: Strategy,
    pub is_reclaimable: bool,
    split: Option<Split>,
    namespaces: Option<Vec<Text>>,
    has_children: bool,
}

/// A runtime limit in seconds, and the queue that sets it.
pub type Limit = (i64, QueueId);

/// The runtime settings of one queue, including what it inherits.
#[derive(Clone, Copy, Default)]
pub struct RuntimeRules {
    default: Option<Limit>,
    pub(super) max: Option<Limit>,
    pub(super) is_restartable: bool,
}

impl RuntimeRules {
    /// Applies a queue's config over what it inherits. It may replace the defaults, but only lower the maximum.
    fn adopt(&mut self, id: QueueId, queue: &model::Queue) {
        self.default = queue.default_runtime.map(|seconds| (seconds, id)).or(self.default);
        self.max = queue.max_runtime.map(|seconds| (seconds, id)).into_iter().chain(self.max).min();
        self.is_restartable = queue.is_restartable.unwrap_or(self.is_restartable);
    }

    /// The limit for a pod that states no runtime. No pod of the queue has a lower one.
    pub fn least_limit(&self) -> Option<Limit> {
        self.default.into_iter().chain(self.max).min()
    }
}

/// What decides the queue of some work.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub namespace: &'a Text,
    pub name: &'a QueueName,
    /// `None` for a group whose pods do not exist yet.
    pub labels: Option<&'a Labels>,
}

impl<'a> From<&'a Pod> for Origin<'a> {
    fn from(pod: &'a Pod) -> Self {
        Self { namespace: &pod.namespace, name: &pod.queue, labels: Some(&pod.labels) }
    }
}

impl<'a> From<&'a PodSetKey> for Origin<'a> {
    fn from(key: &'a PodSetKey) -> Self {
        Self { namespace: &key.namespace, name: &key.queue, labels: Some(&key.labels) }
    }
}

pub struct QueueQuota {
    pub queue: QueueId,
    pub quota: Quota,
    /// How much of the quota is in use, indexed by [`Counted`].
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

impl Queue {
    /// Takes on what the config says, over what it has inherited.
    fn configure(&mut self, id: QueueId, config: &model::Queue) {
        (self.namespaces, self.split) = (config.namespaces.clone(), config.split.clone());
        self.runtimes.adopt(id, config);
        self.paused_by = self.paused_by.or(config.is_paused.then_some(id));
        self.strategy = config.strategy.unwrap_or(self.strategy);
        self.is_reclaimable = config.is_reclaimable.unwrap_or(self.is_reclaimable);
    }

    /// The name of the implied child that some work belongs in.
    fn child_for(&self, origin: Origin<'_>) -> Text {
        let Some(split) = &self.split else { return origin.namespace.clone() };
        let value = origin.labels.and_then(|labels| labels.get(&split.label));
        value.filter(|value| !value.is_empty()).cloned().unwrap_or(Split::NO_VALUE)
    }
}

impl Queues {
    pub fn new(policy: &Policy) -> Self {
        let (quotas, by_name, by_namespace, implied) = Default::default();
        let all = index_vec::index_vec![Queue {
            has_children: true,
            weight: 1.0,
            strategy: policy.strategy,
            is_reclaimable: true,
            ..Queue::default()
        }];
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
            queues.all[id].configure(id, queue);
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

    /// The queue in which work waits, or why it has none. Its origin must have been [entered](Self::enter).
    pub fn of(&self, cache: &Cache, origin: Origin<'_>) -> Result<QueueId, Obstacle> {
        self.configured(cache, origin).map(|queue| self.leaf(queue, origin))
    }

    /// The queue that pays for a placed pod, or `None` for a foreign one. A label that was changed
    /// after the bind frees no quota in a queue that the pod could not have named.
    pub fn paying_for(&self, cache: &Cache, pod: &Pod) -> Option<QueueId> {
        pod.scheduler.as_ref()?;
        Some(self.leaf(self.configured_or_home(cache, pod.into()), pod.into()))
    }

    /// Makes sure that some work has its queue. Work is only ever in leaves, so a queue with children
    /// gives each namespace one.
    pub fn enter(&mut self, cache: &Cache, origin: Origin<'_>) -> QueueId {
        let parent = self.configured_or_home(cache, origin);
        let (leaf, above) = (self.leaf(parent, origin), &self.all[parent]);
        if leaf != parent || !(above.has_children || above.split.is_some()) {
            return leaf;
        }
        let (name, split) = (above.child_for(origin), above.split.clone());
        let id = self.add(parent, &name, 1.0, split.as_ref().map_or(&[], |split| &split.caps));
        if split.is_some() {
            // Messages show the name, and a label value alone would not say which queue was split.
            self.all[id].name = format!("{}/{name}", self.all[parent].name).into();
        } else if self.by_name.get(&name).is_some_and(|&twin| self.all[twin].parent == Some(parent))
        {
            self.all[id].path = format!("{} (namespace)", self.all[id].path).into();
        }
        self.implied.insert((parent, name), id);
        id
    }

    pub fn path(&self, id: QueueId) -> QueuePath {
        let Queue { path, parent, .. } = &self.all[id];
        let is_value = parent.is_some_and(|parent| self.all[parent].split.is_some());
        QueuePath { path: path.clone(), is_value }
    }

    /// Returns the queue, unless it is paused.
    pub fn unpaused(&self, queue: QueueId) -> Result<QueueId, Obstacle> {
        let pauser = self.all[queue].paused_by;
        pauser.map_or(Ok(queue), |id| Err(Obstacle::PausedQueue(self.all[id].name.clone())))
    }

    /// How the pods of a set choose among nodes.
    pub fn strategy(&self, cache: &Cache, set: &PodSetKey) -> Strategy {
        self.all[self.configured_or_home(cache, set.into())].strategy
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
            if quota.counts_under(labels) {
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

    fn configured_or_home(&self, cache: &Cache, origin: Origin<'_>) -> QueueId {
        self.configured(cache, origin).unwrap_or_else(|_| self.home(origin.namespace))
    }

    fn configured(&self, cache: &Cache, origin: Origin<'_>) -> Result<QueueId, Obstacle> {
        let Origin { namespace, name, .. } = origin;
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

    fn leaf(&self, queue: QueueId, origin: Origin<'_>) -> QueueId {
        self.implied.get(&(queue, self.all[queue].child_for(origin))).copied().unwrap_or(queue)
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
            paused_by: above.paused_by,
            strategy: above.strategy,
            is_reclaimable: above.is_reclaimable,
            quotas,
            ..Queue::default()
        };
        self.all.push(queue)
    }
}
