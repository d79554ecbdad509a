//! The object that an event is about.

use model::{Pod, Text, Uid, WorkloadKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub api_version: Text,
    pub kind: Text,
    pub namespace: Option<Text>,
    pub name: Text,
    pub uid: Uid,
    /// The workload that the object belongs to. `None` for a node.
    pub workload: Option<WorkloadKey>,
}

impl Subject {
    pub fn pod(pod: &Pod) -> Self {
        let (namespace, name, uid) =
            (Some(pod.namespace.clone()), pod.name.clone(), pod.uid.clone());
        let workload = Some(WorkloadKey::of(pod));
        Self { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid, workload }
    }

    pub fn node(name: &Text, uid: &Uid) -> Self {
        Self {
            api_version: "v1".into(),
            kind: "Node".into(),
            namespace: None,
            name: name.clone(),
            uid: uid.clone(),
            workload: None,
        }
    }

    /// A pod's controller, or the pod itself if it has none.
    pub fn owner_of(pod: &Pod) -> Self {
        let Some(model::Owner { api_version, kind, name, uid }) = pod.owner.as_deref().cloned()
        else {
            return Self::pod(pod);
        };
        Self { api_version, kind, name, uid, ..Self::pod(pod) }
    }
}
