//! The nodes, each with its pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use index_vec::IndexVec;
use model::{Node, NodeBackoff, NodeId, Obstacle, Pod, Resources, Text, Uid, Usage};

/// A node name with what is known under it. Pods can be seen before their node, and outlast it.
#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub name: Text,
    pub node: Option<Node>,
    pub usage: Usage,
    /// The part of `usage` that comes from pods which are assumed and not bound yet.
    pub assumed: Usage,
    /// The part of the usage that [never ends](Pod::never_ends).
    pub lasting: Usage,
    pub backoff: NodeBackoff,
    /// The room of the devices here that are allocated to claims which no pod names.
    pub unused_devices: Resources,
    /// Whether the node has ever been ready. One that has not is still starting.
    pub has_been_ready: bool,
    pub(crate) has_lease: bool,
    /// By resource, the second at which its kubelet last admitted a pod that requests it.
    pub(crate) admissions: BTreeMap<Text, i64>,
    pods: BTreeMap<Uid, Arc<Pod>>,
    unreadable_pods: usize,
    pub(crate) claimants: BTreeMap<Uid, Claimant>,
}

/// A waiting pod with a claim on a node.
#[derive(Clone, Debug)]
pub(crate) struct Claimant {
    pub pod: Arc<Pod>,
    /// The pod is nominated for the node, or would fit if weir placed nothing more there.
    pub is_due: bool,
    /// The pod has been due for too long without being bound, so its room is no longer kept.
    pub has_lapsed: bool,
}

impl NodeState {
    /// The pods that hold room here, bound or not, in the order of their UIDs.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> + Clone {
        self.pods.values()
    }

    pub fn allocatable(&self, resource: &str) -> u64 {
        self.node.as_ref().map_or(0, |node| node.allocatable.get(resource))
    }

    pub fn free(&self, resource: &str) -> u64 {
        u128::from(self.allocatable(resource)).saturating_sub(self.taken(resource)) as u64
    }

    /// What its pods use, what only its kubelet counts, and the devices that claims keep.
    pub fn taken(&self, resource: &str) -> u128 {
        let others =
            [&self.backoff.hidden, &self.unused_devices].map(|one| u128::from(one.get(resource)));
        self.usage.get(resource) + others[0] + others[1]
    }

    /// Whether its room is unknown, because the node or a pod on it could not be decoded.
    pub fn is_unreadable(&self) -> bool {
        self.unreadable_pods > 0 || self.node.as_ref().is_some_and(|node| node.unreadable)
    }

    pub(crate) fn add(&mut self, pod: &Arc<Pod>) {
        self.count(pod, Usage::add);
        self.pods.insert(pod.uid.clone(), pod.clone());
        self.unreadable_pods += usize::from(is_unreadable(pod));
    }

    pub(crate) fn remove(&mut self, pod: &Pod) {
        self.count(pod, Usage::subtract);
        self.pods.remove(&pod.uid);
        self.unreadable_pods -= usize::from(is_unreadable(pod));
    }

    fn count(&mut self, pod: &Pod, step: fn(&mut Usage, &Resources)) {
        let room = &pod.room();
        step(&mut self.usage, room);
        if pod.node.is_none() {
            step(&mut self.assumed, room);
        }
        if pod.never_ends() {
            step(&mut self.lasting, room);
        }
    }
}

fn is_unreadable(pod: &Pod) -> bool {
    matches!(pod.shape.obstacle, Some(Obstacle::Unreadable(_)))
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Nodes {
    pub states: IndexVec<NodeId, NodeState>,
    pub ids: BTreeMap<Text, NodeId>,
    unused: Vec<NodeId>,
}

impl Nodes {
    /// The id of a name, which gets one if it is new.
    pub fn enter(&mut self, name: &Text) -> NodeId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = self.unused.pop().unwrap_or_else(|| self.states.push(NodeState::default()));
        self.states[id].name = name.clone();
        self.ids.insert(name.clone(), id);
        id
    }

    /// Frees a node id for reuse once it has no node, no pods and no claimants.
    pub fn tidy(&mut self, id: NodeId) {
        let state = &self.states[id];
        if state.node.is_none()
            && state.pods.is_empty()
            && state.claimants.is_empty()
            && !state.name.is_empty()
        {
            self.ids.remove(&std::mem::take(&mut self.states[id]).name);
            self.unused.push(id);
        }
    }
}
