//! What a valid config would do on this cluster that its author is unlikely to want.

use std::collections::{BTreeMap, BTreeSet};

use model::{Amount, Pod, Queue, Quota, Text};

use super::View;
use super::queues::{QueueRow, is_within};
use crate::text::counted;

impl View {
    /// The warnings, a sentence each. There are none for a cluster without nodes, which gives nothing to compare with.
    pub fn warnings(&self) -> Vec<String> {
        if self.nodes.is_empty() {
            return Vec::new();
        }
        [self.unknown_names(), self.excessive_guarantees(), self.exposed_services()].concat()
    }

    fn unknown_names(&self) -> Vec<String> {
        let mut warnings = BTreeSet::new();
        for name in self.policy.weights.keys() {
            warnings.extend(self.unknown_resource("resourceWeights", name));
        }
        for queue in &self.policy.queues {
            let subject = format!("Queue {}", queue.name);
            for quota in queue.quotas.iter().chain(queue.split.iter().flat_map(|split| &split.caps))
            {
                warnings.extend(self.unknown_resource(&subject, &quota.resource));
                let model = quota.nodes.as_ref().filter(|_| self.offered(quota).next().is_none());
                warnings.extend(model.map(|(key, value)| {
                    format!("{subject} names the model {key}={value}, and no node has that label.")
                }));
            }
        }
        for reservation in self.policy.reservations.iter().filter(|one| one.to > self.now()) {
            if !self.nodes.iter().any(|node| reservation.nodes.matches(&node.labels)) {
                warnings.insert(format!("Reservation {} selects no node.", reservation.name));
            }
        }
        warnings.into_iter().collect()
    }

    fn unknown_resource(&self, subject: &str, name: &Text) -> Option<String> {
        let likeness = |other: &&Text| strsim::normalized_levenshtein(name, other);
        let known =
            self.capacity.iter().map(|(name, _)| name).filter(|other| likeness(other) > 0.8);
        let closest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = closest.map(|other| format!(" Did you mean {other}?")).unwrap_or_default();
        (self.capacity.get(name) == 0)
            .then(|| format!("{subject} names {name}, which no node has.{hint}"))
    }

    /// What each node on which a quota counts has of its resource.
    fn offered(&self, quota: &Quota) -> impl Iterator<Item = u64> {
        let nodes = self.nodes.iter().filter(|node| quota.counts_under(&node.labels));
        nodes.map(|node| node.allocatable.get(&quota.resource))
    }

    fn excessive_guarantees(&self) -> Vec<String> {
        let queues = &self.policy.queues;
        let mut promises = BTreeMap::<_, Vec<(&Queue, &Quota)>>::new();
        for queue in queues {
            for quota in queue.quotas.iter().filter(|quota| quota.guarantee > 0) {
                let key = (&quota.resource, &quota.nodes);
                // A child's guarantee is a part of its parent's.
                let above = std::iter::successors(queue.parent, |&parent| queues[parent].parent);
                let mut theirs = above.flat_map(|parent| &queues[parent].quotas);
                if !theirs
                    .any(|other| other.guarantee > 0 && (&other.resource, &other.nodes) == key)
                {
                    promises.entry(key).or_default().push((queue, quota));
                }
            }
        }
        let warnings = promises.into_iter().filter_map(|((resource, model), promises)| {
            let promised =
                promises.iter().map(|(_, quota)| quota.guarantee).fold(0, u64::saturating_add);
            let offered = self.offered(promises[0].1).fold(0, u64::saturating_add);
            let names = Vec::from_iter(promises.iter().map(|(queue, _)| &*queue.name)).join(", ");
            let nodes = model.as_ref().map(|(key, value)| format!(" with {key}={value}"));
            (offered > 0 && promised > offered).then(|| {
                format!(
                    "The guarantees of {names} come to {} {resource}, and the nodes{} have {}.",
                    Amount(resource, promised),
                    nodes.unwrap_or_default(),
                    Amount(resource, offered)
                )
            })
        });
        warnings.collect()
    }

    /// Warns of services that batch work in another queue could evict, since a guarantee goes before any priority.
    fn exposed_services(&self) -> Vec<String> {
        if !self.policy.preemption.enabled || !self.policy.has_guarantees() {
            return Vec::new();
        }
        let placed = || self.placed.iter().flat_map(|placed| &placed.pods);
        let waiting = self.waiting.iter().filter_map(|set| Some((set.pods.first()?, &set.queue)));
        let mut lowest = BTreeMap::new();
        for (pod, queue) in placed().map(|(pod, queue)| (pod, queue)).chain(waiting) {
            let priority = lowest.entry(queue).or_insert(0);
            *priority = pod.priority.min(*priority);
        }
        // The queues that have a guarantee, each with the lowest priority that its work has, or gets by default.
        let guaranteed =
            self.queues.iter().filter(|queue| queue.quotas.iter().any(|one| one.guarantee > 0));
        let guaranteed = Vec::from_iter(guaranteed.map(|queue| {
            let own = lowest
                .iter()
                .filter(|(path, _)| path.as_ref().is_some_and(|path| is_within(path, &queue.path)));
            (queue, own.map(|(_, &priority)| priority).min().unwrap_or(0))
        }));
        let exempt = BTreeSet::from_iter(
            self.queues.iter().filter(|one| !one.reclaimable).map(|one| &one.path),
        );
        let mut exposed = BTreeMap::<_, (usize, i32, &QueueRow)>::new();
        for (pod, path) in placed().filter(|(pod, _)| is_service(pod)) {
            let Some(path) = path.as_ref().filter(|path| !exempt.contains(path)) else { continue };
            let own =
                || guaranteed.iter().map(|(own, _)| own).filter(|own| is_within(path, &own.path));
            let evicts = |(other, lowest): &&(&QueueRow, i32)| {
                *lowest < pod.priority
                    && !is_within(path, &other.path)
                    && !own().any(|own| !is_within(&other.path, &own.path) && covers(own, pod))
            };
            if let Some(&(other, _)) = guaranteed.iter().find(evicts) {
                let (pods, priority, _) = exposed.entry(path).or_insert((0, i32::MIN, other));
                (*pods, *priority) = (*pods + 1, pod.priority.max(*priority));
            }
        }
        let warnings = exposed.into_iter().map(|(path, (pods, priority, other))| {
            format!(
                "The guarantee of queue {} lets work of any priority evict {} of services in queue {path}, with priorities up to {priority}. \
                 To prevent that, give that queue `reclaimable: false` or a guarantee that covers them.",
                other.path,
                counted(pods, "pod")
            )
        });
        warnings.collect()
    }
}

fn is_service(pod: &Pod) -> bool {
    pod.never_ends() && !pod.belongs_to_node() && !pod.shape.node_rules.is_critical
}

/// Whether a pod asks for something that a queue is guaranteed, and the queue is within all such guarantees.
fn covers(queue: &QueueRow, pod: &Pod) -> bool {
    let quotas = queue.quotas.iter();
    let mut asked = quotas
        .filter(|one| one.guarantee > 0 && pod.shape.requests.get(&one.resource) > 0)
        .peekable();
    asked.peek().is_some() && asked.all(|quota| quota.used <= quota.guarantee)
}
