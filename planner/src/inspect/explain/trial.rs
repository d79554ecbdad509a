//! Tries changes on the cluster, and takes them back.

use std::sync::Arc;

use model::{
    Change, Closeness, Cluster, Effect, Group, Minimum, Pod, Policy, QueueName, Reason, Remedy,
    Tolerates, Toleration, Uid,
};

/// No gang is made up of more pods than a cluster holds.
const MOST_NEW_PODS: u32 = 150_000;

pub struct Trial<'a> {
    pub cluster: &'a mut Cluster,
    pub policy: &'a Policy,
    pub now: i64,
    pub pod: &'a Arc<Pod>,
}

impl Trial<'_> {
    /// Why the pod would still wait. `None` if it would start, at once or after evictions.
    pub fn run(&mut self, remedies: &[Remedy]) -> Option<Reason> {
        let mut policy = self.policy.clone();
        let (changes, undoings): (Vec<_>, Vec<_>) =
            self.changes(remedies, &mut policy).into_iter().unzip();
        self.apply(changes);
        let plan = crate::settled_plan(self.cluster, &policy, self.now);
        let uid = &self.pod.uid;
        let nominees = plan.preemptions.iter().flat_map(|one| &one.nominees).map(|(pod, _)| pod);
        let starts =
            plan.placements.iter().map(|one| &one.pod).chain(nominees).any(|pod| pod.uid == *uid);
        let class = self.cluster.pod(uid).map(|(pod, _)| self.cluster.class_of(pod));
        let reason =
            class.and_then(|class| plan.reason(&class, uid)).map(|reason| reason.core().clone());
        self.apply(undoings);
        (!starts).then(|| reason.unwrap_or(Reason::NoNode { nodes: 0, causes: Default::default() }))
    }

    fn apply(&mut self, changes: Vec<Change>) {
        changes.into_iter().for_each(|change| self.cluster.apply(change, &mut Effect::default()));
    }

    /// Each with the change that undoes it.
    fn changes(&self, remedies: &[Remedy], policy: &mut Policy) -> Vec<(Change, Change)> {
        let (cluster, mut changes) = (&*self.cluster, Vec::new());
        let gang = self.pod.gang.as_ref().map(|member| cluster.gangs().get(&member.gang));
        let pods = gang.map_or(vec![self.pod], |gang| gang.members().map(|(pod, _)| pod).collect());
        let edited = |pod: &Pod| {
            remedies.iter().fold(pod.clone(), |new, remedy| {
                edit(new, remedy, pod.node.is_none() && pod.shape == self.pod.shape)
            })
        };
        changes.extend(
            pods.into_iter().map(|pod| (Change::Pod(edited(pod)), Change::Pod(Pod::clone(pod)))),
        );
        if let Some((gang, group)) = gang.and_then(|gang| Some((gang, gang.group?))) {
            let new = remedies.iter().fold(group.clone(), edit_group);
            let change = |group| Change::Group(gang.key.group.clone(), Some(Box::new(group)));
            changes.push((change(new), change(group.clone())));
        }
        for remedy in remedies {
            let node = |name| cluster.host(name).and_then(|host| host.node.clone());
            match remedy {
                Remedy::CreatePods(count) => {
                    changes.extend((0..MOST_NEW_PODS.min(*count)).map(|at| {
                        let uid = Uid(format!("{} copy {at}", self.pod.uid.0).into());
                        (
                            Change::Pod(Pod {
                                uid: uid.clone(),
                                created: i64::MAX,
                                ..edited(self.pod)
                            }),
                            Change::PodGone(uid),
                        )
                    }))
                }
                Remedy::Uncordon(name) => changes.extend(
                    node(name).map(|old| (Change::Node(old.uncordoned()), Change::Node(old))),
                ),
                Remedy::AddNodes { like, count } => {
                    let copies = node(like)
                        .into_iter()
                        .flat_map(|like| (1..=*count).map(move |at| like.copy(at)));
                    changes.extend(
                        copies
                            .map(|node| (Change::Node(node.clone()), Change::NodeGone(node.name))),
                    );
                }
                Remedy::RaiseCap { queue, quota, to } => {
                    let quotas = policy
                        .queues
                        .iter_mut()
                        .filter(|one| one.name == *queue)
                        .flat_map(|one| &mut one.quotas);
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

/// `is_alike` says that it waits, with the shape of the pod in question.
fn edit(mut pod: Pod, remedy: &Remedy, is_alike: bool) -> Pod {
    match remedy {
        Remedy::RemoveQueueName => pod.queue = QueueName::None,
        Remedy::RaisePriority(priority) => pod.priority = *priority,
        Remedy::RemoveTopology => {
            pod.gang.iter_mut().for_each(|member| Arc::make_mut(member).closeness.required = None)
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
        Remedy::RemoveTopology => Group { closeness: Closeness::default(), ..group },
        Remedy::RaisePriority(priority) => Group { priority: Some(*priority), ..group },
        _ => group,
    }
}
