//! Makes the classes of a round, each when the first of its pods is looked at.

use std::cell::Cell;
use std::rc::Rc;

use cache::{DeviceNeed, PodSet, SubjectId, VolumeNeed};
use model::{Advice, NodeRules, PodConstraint, Shape, Strategy};
use rustc_hash::FxHashMap;

use super::Transaction;
use crate::rules::inter_pod::{Described, Registry, Terms};
use crate::rules::volumes::Claims;
use crate::state::class::Class;
use crate::state::filter::NodeFilter;

/// The steps of the budget that it costs to read a pod set and find its class.
const STEPS_PER_SET: usize = 500;

/// All that decides where a pod may go. Labels and namespaces count only through the rules that select them.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    priority: i32,
    strategy: Strategy,
    shape: &'a Shape,
    subjects: Vec<SubjectId>,
    selected_by: Vec<(&'a PodConstraint, SubjectId)>,
    volumes: &'a [VolumeNeed],
    devices: &'a [DeviceNeed],
    advice: Option<&'a Advice>,
}

#[derive(Default)]
pub struct Classes<'a> {
    by_key: FxHashMap<Key<'a>, &'a Class<'a>>,
    filters: FxHashMap<&'a NodeRules, Rc<NodeFilter<'a>>>,
}

impl<'a> Transaction<'a> {
    pub fn class_of(&mut self, set: &'a PodSet) -> &'a Class<'a> {
        self.snapshot.budget.spend(STEPS_PER_SET);
        let (cache, key, sample) = (self.snapshot.cache, &*set.key, set.pods().next());
        let class = Key {
            priority: key.priority.0,
            strategy: self.snapshot.queues.strategy(cache, key),
            shape: &key.shape,
            subjects: sample
                .map(|pod| cache.affinity().subjects_if_placed(pod))
                .unwrap_or_default(),
            selected_by: cache.affinity().constraints_on(&key.namespace, &key.labels),
            volumes: &key.volumes,
            devices: &key.devices,
            advice: key.advice.as_deref(),
        };
        self.class(class, || {
            Claims::of_set(cache.storage(), sample.map_or(&[], |pod| &pod.mounts), &key.volumes)
        })
    }

    /// The class of pods that have nothing but a shape, and that no other pod selects.
    pub fn class_of_shape(&mut self, shape: &'a Shape, priority: i32) -> &'a Class<'a> {
        let (subjects, selected_by) = Default::default();
        self.class(
            Key {
                priority,
                strategy: self.snapshot.policy.strategy,
                shape,
                subjects,
                selected_by,
                volumes: &[],
                devices: &[],
                advice: None,
            },
            Claims::default,
        )
    }

    fn class(&mut self, key: Key<'a>, claims: impl FnOnce() -> Claims<'a>) -> &'a Class<'a> {
        let snapshot = self.snapshot;

        if let Some(class) = self.classes.by_key.get(&key) {
            return class;
        }
        let (shape, nodes) = (key.shape, snapshot.nodes);
        let filter = self.classes.filters.entry(&shape.node_rules);
        let filter = filter
            .or_insert_with(|| Rc::new(NodeFilter::new(snapshot.cache, nodes, &shape.node_rules)));
        let counter = &mut |subject, division| self.counters.get(snapshot, subject, division);
        let pod = Described { shape, subjects: &key.subjects, selected_by: &key.selected_by };
        let needs = nodes.needs(&shape.requests);
        let parts = needs
            .iter()
            .map(|&(column, amount)| amount as f64 / nodes.resources[column].largest.max(1.0));
        let class = snapshot.classes.alloc(Class {
            id: self.classes.by_key.len(),
            priority: key.priority,
            strategy: key.strategy,
            shape,
            advice: key.advice,
            size: (parts.sum::<f64>() * 1e6) as u64,
            needs,
            filter: filter.clone(),
            terms: Terms::new(&pod, &mut Registry { counts: snapshot.cache.affinity(), counter }),
            subjects: key.subjects.clone(),
            claims: claims(),
            has_volume_objection: Cell::new(false),
            devices: key.devices,
            has_device_objection: Cell::new(false),
            is_flexible: !key.devices.is_empty()
                && key.devices.iter().all(|need| is_flexible(need, shape)),
            has_alternatives: key.devices.iter().any(|need| match need {
                DeviceNeed::Unshared(spec) => spec.has_alternatives(),
                DeviceNeed::Named(key) => {
                    snapshot.cache.devices().claims.get(key).is_some_and(|claim| {
                        claim.allocation.is_none() && claim.spec.has_alternatives()
                    })
                }
                DeviceNeed::Extended(_) | DeviceNeed::Blocked(_) => false,
            }),
        });
        self.classes.by_key.insert(key, class);
        class
    }
}

/// Whether any devices of the right classes serve a need, in the number that the pod requests. An init container with
/// devices of its own makes a pod take more than it requests.
fn is_flexible(need: &DeviceNeed, shape: &Shape) -> bool {
    let (DeviceNeed::Unshared(spec) | DeviceNeed::Extended(spec)) = need else { return false };
    let is_requested = |name| {
        let all = spec.alternatives().filter(|one| one.resource.as_ref() == Some(name));
        all.filter_map(|one| one.count).sum::<usize>() as u64 <= shape.requests.get(name)
    };
    spec.is_flexible()
        && spec.alternatives().filter_map(|one| one.resource.as_ref()).all(is_requested)
}
