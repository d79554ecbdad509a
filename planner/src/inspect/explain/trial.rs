//! Tries changes on a copy of the cache.

use std::sync::Arc;

use cache::Cache;
use model::{
    Change, Group, Minimum, Pod, Policy, QueueName, Reason, Remedy, Tolerates, Toleration,
    TopologyConstraint, Uid,
};

use crate::planner::plan;

/// The most pods that a trial creates: no gang has more than a cluster holds.
const MOST_NEW_PODS: u32 = 150_000;

pub struct Trial<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub now: i64,
    pub pod: &'a Arc<Pod>,
}

impl Trial<'_> {
    /// Why the pod would still wait. `None` if it would start, at once or after evictions.
    pub fn run(&self, remedies: &[Remedy]) -> Option<Reason> {
        let (mut cache, mut policy, uid) = (self.cache.clone(), self.policy.clone(), &self.pod.uid);
        self.changes(remedies, &mut policy).into_iter().for_each(|change| cache.apply(change));
        let plan = plan(&cache, &policy, self.now);
        let mut starters =
            plan.placements.iter().map(|one| &one.pod).chain(plan.nominees().map(|(pod, _)| pod));
        let reason = cache
            .pod_set_of(uid)
            .and_then(|set| plan.reason(set, uid))
            .map(|reason| reason.core().clone());
        starters
            .all(|pod| pod.uid != *uid)
            .then(|| reason.unwrap_or(Reason::NoNode { nodes: 0, causes: Default::default() }))
    }

    fn changes(&self, remedies: &[Remedy], policy: &mut Policy) -> Vec<Change> {
        let (cache, mut changes) = (self.cache, Vec::new());
        let gang = self.pod.gang.as_ref().map(|member| cache.gangs().get(&member.gang));
        let pods = gang.map_or(vec![self.pod], |gang| gang.members().map(|(pod, _)| pod).collect());
        let edited = |pod: &Pod| {
            remedies.iter().fold(pod.clone(), |new, remedy| {
                edit(new, remedy, pod.node.is_none() && pod.shape == self.pod.shape)
            })
        };
        changes.extend(pods.into_iter().map(|pod| Change::Pod(edited(pod))));
        if let Some((gang, group)) = gang.and_then(|gang| Some((gang, gang.group?))) {
            let new = remedies.iter().fold(group.clone(), edit_group);
            changes.push(Change::Group(gang.key.group.clone(), Some(Box::new(new))));
        }
        for remedy in remedies {
            let node = |name| cache.node_state(name).and_then(|state| state.node.clone());
            match remedy {
                Remedy::CreatePods(count) => {
                    changes.extend((0..MOST_NEW_PODS.min(*count)).map(|at| {
                        let uid = Uid(format!("{} copy {at}", self.pod.uid.0).into());
                        Change::Pod(Pod { uid, created: i64::MAX, ..edited(self.pod) })
                    }))
                }
                Remedy::Uncordon(name) => {
                    changes.extend(node(name).map(|old| Change::Node(old.uncordoned())))
                }
                Remedy::AddNodes { like, count } => {
                    let copies =
                        |like| Change::copies(&like, *count, cache.devices().inventory.slices());
                    changes.extend(node(like).into_iter().flat_map(copies));
                }
                Remedy::ResumeQueue(name) => {
                    let named = policy.queues.iter_mut().filter(|one| one.name == *name);
                    named.for_each(|one| one.is_paused = false);
                }
                Remedy::RaiseCap { queue, quota, to } => {
                    // A value of a split queue is named after both, and shares its cap with the other values.
                    let split = queue.split_once('/').map(|(split, _)| split);
                    let named =
                        policy.queues.iter_mut().filter(|one| one.name == split.unwrap_or(queue));
                    let quotas = named.flat_map(|one| match &mut one.split {
                        Some(values) if split.is_some() => &mut values.caps,
                        _ => &mut one.quotas,
                    });
                    quotas
                        .filter(|one| {
                            (&one.resource, &one.nodes) == (&quota.resource, &quota.nodes)
                        })
                        .for_each(|one| one.cap = Some(*to));
                }
                _ => {}
            }
        }
        changes
    }
}

/// Applies a remedy to a pod. `is_alike` says that the pod waits, and has the shape of the one being explained.
fn edit(mut pod: Pod, remedy: &Remedy, is_alike: bool) -> Pod {
    match remedy {
        Remedy::RemoveQueueName => pod.queue = QueueName::None,
        Remedy::RaisePriority(priority) => pod.priority = *priority,
        Remedy::RemoveTopology => {
            pod.gang.iter_mut().for_each(|member| Arc::make_mut(member).topology.required = None)
        }
        Remedy::LowerMinimum(pods) => pod
            .gang
            .iter_mut()
            .for_each(|member| Arc::make_mut(member).minimum = Minimum::Count(*pods)),
        _ if is_alike => {
            let shape = Arc::make_mut(&mut pod.shape);
            match remedy {
                Remedy::RemoveGates => shape.obstacle = None,
                Remedy::Request { resource, amount } => {
                    let old = shape.requests.iter().map(|(name, amount)| (name.clone(), amount));
                    shape.requests = old.chain([(resource.clone(), *amount)]).collect();
                }
                Remedy::Tolerate(key) => shape.node_rules.tolerations.push(Toleration {
                    key: key.clone(),
                    values: Tolerates::Any,
                    effect: None,
                }),
                Remedy::RemoveNodeRules => {
                    (shape.node_rules.selector, shape.node_rules.affinity) = Default::default()
                }
                Remedy::RemovePodRules => {
                    (shape.host_ports, shape.affinity, shape.anti_affinity) = Default::default();
                    shape.spreads.retain(|spread| !spread.required);
                }
                _ => {}
            }
        }
        _ => {}
    }
    pod
}

fn edit_group(group: Group, remedy: &Remedy) -> Group {
    match remedy {
        Remedy::RemoveTopology => Group { topology: TopologyConstraint::default(), ..group },
        Remedy::RaisePriority(priority) => Group { priority: Some(*priority), ..group },
        _ => group,
    }
}
