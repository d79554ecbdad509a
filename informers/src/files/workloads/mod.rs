//! What a controller would make of a manifest that has not been applied yet.
//!
//! Each kind has a function that reads a [`Manifest`] and adds [`Pods`] and other objects to it. Where that
//! cannot be what the controller would do, it adds a remark that says so.

mod apply;
mod built_in;
mod jobset;
mod kubeflow;
mod leader_worker_set;
mod pods;
mod ray;
mod spark;
mod volcano;

use std::collections::BTreeSet;

use model::{Text, Uid, WorkloadKey};
use pods::Pods;
use serde_json::{Value, json};

use super::text::MOST_BYTES;

/// The most pods that all manifests together may expand to.
const MOST_PODS: usize = 1_000_000;

type Expand = fn(&mut Manifest, &Value) -> Result<(), String>;

/// The workload kinds, each with its API group and the function that expands it.
const KINDS: [(&str, &str, Expand); 20] = [
    ("Job", "batch", built_in::job),
    ("CronJob", "batch", built_in::cron_job),
    ("Deployment", "apps", built_in::deployment),
    ("ReplicaSet", "apps", built_in::replicas),
    ("ReplicationController", "", built_in::replicas),
    ("StatefulSet", "apps", built_in::stateful_set),
    ("DaemonSet", "apps", built_in::daemon_set),
    ("JobSet", "jobset.x-k8s.io", jobset::expand),
    ("LeaderWorkerSet", "leaderworkerset.x-k8s.io", leader_worker_set::expand),
    ("PyTorchJob", "kubeflow.org", kubeflow::training_job),
    ("TFJob", "kubeflow.org", kubeflow::training_job),
    ("XGBoostJob", "kubeflow.org", kubeflow::training_job),
    ("PaddleJob", "kubeflow.org", kubeflow::training_job),
    ("JAXJob", "kubeflow.org", kubeflow::training_job),
    ("MPIJob", "kubeflow.org", kubeflow::mpi_job),
    ("RayCluster", "ray.io", ray::cluster),
    ("RayJob", "ray.io", ray::job),
    ("RayService", "ray.io", ray::service),
    ("SparkApplication", "sparkoperator.k8s.io", spark::expand),
    ("Job", "batch.volcano.sh", volcano::expand),
];

/// A manifest whose pods weir has made up.
#[derive(Debug)]
pub struct Workload {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub pods: Vec<Uid>,
}

pub struct Manifest {
    key: WorkloadKey,
    api_version: String,
    /// The pods that have no creation time of their own get the manifest's.
    created: Value,
    pods: Vec<Pods>,
    /// Controllers, groups and claims.
    objects: Vec<Value>,
    /// Notes for the user, each a phrase that can follow the manifest's kind and name.
    remarks: BTreeSet<String>,
    /// The pods of all manifests so far, and their bytes.
    made_up: (usize, u64),
}

/// The function for a kind. `group` is `None` if the object does not say.
pub fn lookup(group: Option<&str>, kind: &str) -> Option<(&'static str, Expand)> {
    let found =
        KINDS.iter().find(|(own, its, _)| *own == kind && group.is_none_or(|group| group == *its));
    found.map(|&(_, group, expand)| (group, expand))
}

impl Manifest {
    /// Expands a manifest. `None` if it yields neither pods nor remarks. `made_up` counts the pods and bytes of all
    /// manifests.
    pub fn new(
        key: WorkloadKey,
        (group, expand): (&str, Expand),
        object: &Value,
        made_up: &mut (usize, u64),
    ) -> Result<Option<Self>, String> {
        let usual = format!("{group}/v1").trim_start_matches('/').to_owned();
        let mut manifest = Self {
            key,
            api_version: object["apiVersion"].as_str().map_or(usual, Into::into),
            created: object["metadata"]["creationTimestamp"].clone(),
            pods: Vec::new(),
            objects: Vec::new(),
            remarks: BTreeSet::new(),
            made_up: *made_up,
        };
        expand(&mut manifest, object)
            .map_err(|cause| format!("(a {}) {cause}", manifest.key.kind))?;
        *made_up = manifest.made_up;
        Ok((!manifest.pods.is_empty() || !manifest.remarks.is_empty()).then_some(manifest))
    }

    fn add(&mut self, pods: Pods) -> Result<(), String> {
        // A set without pods counts as one, so that no loop over empty sets goes on for ever.
        let (count, bytes) = (pods.count().max(1), pods.template.to_string().len() as u64);
        self.made_up.0 = self.made_up.0.saturating_add(count);
        self.made_up.1 = self.made_up.1.saturating_add(bytes.saturating_mul(count as u64));
        if self.made_up.0 > MOST_PODS || self.made_up.1 > MOST_BYTES {
            return Err(format!(
                "takes the manifests past {MOST_PODS} pods, or {} MiB of them",
                MOST_BYTES >> 20
            ));
        }
        self.pods.push(pods);
        Ok(())
    }

    fn remark(&mut self, text: impl Into<String>) {
        self.remarks.insert(text.into());
    }

    fn remark_if_suspended(&mut self, flag: &Value) {
        if *flag == true {
            self.remark("is suspended, and is planned as if it were not");
        }
    }

    /// Remarks that the controller creates some pods only after others, which the plan ignores.
    fn remark_stages(&mut self, how: &str) {
        self.remark(format!("{how}, and is planned as if all its pods came at once"));
    }

    /// The reference to a controller that the manifest is, or would lead to.
    fn owner(&self, api_version: &str, kind: &str, name: &str) -> Value {
        let uid = format!("{kind}/{}/{name}", self.key.namespace);
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true})
    }

    fn itself(&self) -> Value {
        self.owner(&self.api_version, &self.key.kind, &self.key.name)
    }

    /// Adds the object that a reference stands for, with the labels and annotations of some metadata.
    fn add_object(&mut self, reference: &Value, metadata: &Value, spec: &Value) {
        let [api_version, kind, name, uid] =
            ["apiVersion", "kind", "name", "uid"].map(|field| &reference[field]);
        let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
        let mut metadata = json!({"name": name, "namespace": self.key.namespace, "uid": uid, "labels": labels, "annotations": annotations});
        if *uid != self.itself()["uid"] {
            metadata["ownerReferences"] = json!([self.itself()]);
        }
        self.objects.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
    }

    /// Makes a gang of all the pods added so far, through a Volcano PodGroup, which can express every operator's gang.
    fn add_group(&mut self, spec: &Value) {
        let name = self.key.name.clone();
        for pods in &mut self.pods {
            pods.annotate("scheduling.k8s.io/group-name", &name);
        }
        let group = self.owner("scheduling.volcano.sh/v1beta1", "PodGroup", &name);
        self.add_object(&group, &Value::Null, spec);
    }

    /// Remarks that the pods are planned as no gang. The operator may be set to make one, which no manifest shows.
    fn remark_gang_unknown(&mut self, sign: &str) {
        if self.pod_count() > 1 && !self.pods.iter().any(Pods::is_in_gang) {
            self.remark(format!(
                "has no {sign}, and is planned as no gang; its operator may be set to make one"
            ));
        }
    }

    fn pod_count(&self) -> usize {
        self.pods.iter().map(Pods::count).sum()
    }
}

/// A field that is a count, if it is there. The path has dots between its parts.
fn number(object: &Value, path: &str) -> Result<Option<usize>, String> {
    match at(object, path) {
        Value::Null => Ok(None),
        value => (value.as_u64().map(|count| Some(count.min(u32::MAX.into()) as usize)))
            .ok_or(format!("has a {path} that is no whole number")),
    }
}

fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, field| &value[field])
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string that is not empty.
fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
