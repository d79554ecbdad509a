//! Workloads: the things that people submit, and that weir's lists call jobs.

use serde::Serialize;

use crate::{Group, GroupKey, Owner, Pod, Text};

/// Names a workload from its first pod to its last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct WorkloadKey {
    pub namespace: Text,
    pub name: Text,
    pub kind: Text,
}

/// Operators whose pods have controllers of other kinds in between, with the label that names the whole.
const LABELS: [(&str, &str); 3] = [
    ("JobSet", "jobset.sigs.k8s.io/jobset-name"),
    ("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name"),
    ("SparkApplication", "sparkoperator.k8s.io/app-name"),
];

impl WorkloadKey {
    /// The kind of a gang whose pods have no controller.
    pub const GANG: &str = "Gang";

    /// The workload of a pod. This reads nothing but the pod, so the key stays the same if its owners are deleted
    /// first. A pod that another pod controls, as a Spark driver does its executors, belongs to the workload of that
    /// name.
    pub fn of(pod: &Pod) -> Self {
        let labelled = LABELS.iter().find_map(|&(kind, key)| Some((kind, &**pod.labels.get(key)?)));
        let (kind, name) =
            labelled.unwrap_or_else(|| match (pod.owner.as_deref(), pod.gang_key()) {
                (Some(owner), _) if owner.kind != "Node" => above(pod, owner),
                (None, Some(gang)) if !pod.leads => (Self::GANG, &gang.group.name),
                _ => ("Pod", &pod.name),
            });
        Self { namespace: pod.namespace.clone(), name: name.into(), kind: kind.into() }
    }

    /// The workload of the pods that a Job would create. Each run of a CronJob is a workload of its own.
    pub fn of_job(key: &GroupKey, job: &Group) -> Self {
        let whole =
            job.controller.clone().filter(|(kind, _)| matches!(&**kind, "JobSet" | "MPIJob"));
        let (kind, name) = whole.unwrap_or(("Job".into(), key.name.clone()));
        Self { namespace: key.namespace.clone(), name, kind }
    }
}

/// The kind and the name of the workload that a pod's controller is, or is a part of.
fn above<'a>(pod: &'a Pod, Owner { kind, name, .. }: &'a Owner) -> (&'a str, &'a str) {
    let label = |key| pod.labels.get(key).map(Text::as_str);
    let whole = match kind.as_str() {
        "ReplicaSet" => label("pod-template-hash")
            .and_then(|hash| Some(("Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))),
        "Job" if label("training.kubeflow.org/operator-name") == Some("mpi-operator") => {
            label("training.kubeflow.org/job-name").map(|name| ("MPIJob", name))
        }
        _ => None,
    };
    whole.unwrap_or((kind, name))
}
