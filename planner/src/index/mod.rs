//! What the planner keeps between rounds. It is derived from the cache, and follows it by its deltas.

pub mod contention;
mod deltas;
pub mod jobs;
pub mod nodes;
pub mod pending;
pub mod queues;
pub mod room;
pub mod running;
pub mod runtimes;
pub mod size_class;
mod staging;

use std::collections::BTreeSet;

use cache::{Cache, Returning};
use jobs::{Jobs, Waiter};
use model::{NodeId, Policy, QueueName};
use nodes::{Interests, NodeIndex};
use pending::{JobKey, Reader};
use queues::{Origin, Queues};
use running::Running;
use size_class::JobId;

pub struct Index {
    pub nodes: NodeIndex,
    pub running: Running,
    pub queues: Queues,
    pub jobs: Jobs,
    /// The nodes on which the last plan reserved room.
    pub reserved: BTreeSet<NodeId>,
    /// The jobs that are new or have changed since their pods were given a reason.
    pub unexplained: BTreeSet<JobId>,
    /// When room or a node last changed.
    pub changed: Option<i64>,
    /// Something has changed that the last plan's reservations depend on.
    pub is_outdated: bool,
    interests: Interests,
}

impl Index {
    /// Builds the index from the cache, with every waiting job active.
    pub fn new(cache: &Cache, policy: &Policy, now: i64) -> Self {
        let reserved = policy.reservations.iter().flat_map(|one| one.nodes.keys());
        let interests =
            Interests { label_keys: reserved.cloned().collect(), ..Interests::default() };
        let mut index = Self {
            nodes: NodeIndex::new(&Cache::default(), policy, &interests),
            running: Running::default(),
            queues: Queues::new(policy),
            jobs: Jobs::new(),
            reserved: BTreeSet::new(),
            unexplained: BTreeSet::new(),
            changed: Some(now),
            is_outdated: !cache.memory.holds.is_empty(),
            interests,
        };
        for node in cache.node_states().indices() {
            index.running.refresh(cache, policy, &mut index.queues, node, now);
        }
        index.running.renew_estimates(cache, &index.queues, now);
        for key in all_jobs(cache) {
            index.file(cache, policy, &key).into_iter().for_each(|id| index.arrive(id));
        }
        index.rebuild_nodes(cache, policy);
        index
    }

    /// How many implied queues, label keys and resource names the index remembers. They only grow, so some may be
    /// stale.
    pub fn remembered(&self) -> usize {
        self.queues.implied.len() + self.interests.label_keys.len() + self.interests.resources.len()
    }

    /// Stops charging queues for the pods that have got stuck since the last call.
    pub fn write_off_stuck_pods(&mut self, cache: &Cache, policy: &Policy, now: i64) {
        if self.running.write_off_stuck(cache, policy, &mut self.queues, now) {
            self.jobs.activate_classes(|_| true);
        }
    }

    fn arrive(&mut self, job: JobId) {
        self.jobs.activate(Waiter::Job(job));
        self.unexplained.insert(job);
    }

    fn file(&mut self, cache: &Cache, policy: &Policy, key: &JobKey) -> Option<JobId> {
        let sets = key.pod_sets(cache);
        for (_, set) in &sets {
            self.queues.enter(cache, (&*set.key).into());
            self.interests
                .label_keys
                .extend(nodes::profile_keys(&set.key.shape.node_rules).map(Into::into));
            self.interests
                .resources
                .extend(set.key.shape.requests.iter().map(|(name, _)| name.clone()));
        }
        let gang = if let JobKey::Gang(key) = key { Some(cache.gangs().get(key)) } else { None };
        if let Some(Returning { member, .. }) = gang.and_then(|gang| cache.returning(gang.key)) {
            self.queues.enter(cache, (&**member).into());
        }
        if let Some(gang) =
            gang.filter(|gang| gang.group.is_some_and(|group| !group.resources.is_empty()))
        {
            let group = &gang.key.group;
            let name = &QueueName::OfGroup(Box::new(group.clone()));
            self.queues.enter(cache, Origin { namespace: &group.namespace, name, labels: None });
        }
        let pending = Reader { cache, policy, queues: &self.queues }.read(sets, gang);
        let to_come =
            pending.gang.as_ref().map(|gang| gang.resources_to_come()).unwrap_or_default();
        self.interests.resources.extend(to_come.iter().map(|(name, _)| name.clone()));
        self.jobs.file(cache, key, &pending)
    }

    fn rebuild_nodes(&mut self, cache: &Cache, policy: &Policy) {
        self.nodes = NodeIndex::new(cache, policy, &self.interests);
        self.running.contention.sort_into_kinds(cache);
    }
}

/// The keys of everything that may be a waiting job: the sets of single pods, and all gangs and PodGroups.
fn all_jobs(cache: &Cache) -> impl Iterator<Item = JobKey> {
    let singles = cache.backlog().sets().filter(|(_, set)| set.key.gang.is_none());
    let gangs: BTreeSet<_> = cache
        .gangs()
        .keys()
        .chain(cache.gangs().pod_groups().map(|(key, _)| key))
        .chain(cache.returning_gangs())
        .collect();
    singles.map(|(id, _)| JobKey::Singles(id)).chain(gangs.into_iter().cloned().map(JobKey::Gang))
}
