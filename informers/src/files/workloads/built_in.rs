//! The kinds of Kubernetes itself.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::pods::{Naming, Pods};
use super::{Manifest, number};

const TEMPLATE: &str = "spec.template";

pub fn job(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    if object["spec"]["template"].is_null() {
        return job_size(object).map(drop);
    }
    let name = manifest.key.name.clone();
    let pods = pods_of_job(manifest, &name, object)?;
    manifest.add(pods)
}

pub fn cron_job(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    manifest.remark("is planned as one run that starts now");
    manifest.remark_if_suspended(&object["spec"]["suspend"]);
    let name = format!("{}-next", manifest.key.name);
    let pods = pods_of_job(manifest, &name, &object["spec"]["jobTemplate"])?;
    manifest.add(pods)
}

/// Adds a Job, from its metadata and spec, and returns its pods.
pub fn pods_of_job(manifest: &mut Manifest, name: &str, job: &Value) -> Result<Pods, String> {
    let (owner, spec) = (manifest.owner("batch/v1", "Job", name), &job["spec"]);
    let count = job_size(job)?;
    let mut pods = Pods::new(job, TEMPLATE, &owner, count, Naming::Random(name.into()))?;
    for prefix in
        ["", "batch.kubernetes.io/"].into_iter().filter(|_| spec["manualSelector"] != true)
    {
        pods.label(&format!("{prefix}job-name"), name);
        pods.label(&format!("{prefix}controller-uid"), owner["uid"].as_str().unwrap_or_default());
    }
    if spec["completionMode"] == "Indexed" {
        pods.index_labels.push("batch.kubernetes.io/job-completion-index");
    }
    manifest.remark_if_suspended(&spec["suspend"]);
    // A suspended Job is planned as if it were not.
    let mut spec = spec.clone();
    spec["suspend"] = json!(false);
    manifest.add_object(&owner, &job["metadata"], &spec);
    Ok(pods)
}

pub fn deployment(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (template, spec) = (&object["spec"]["template"], &object["spec"]);
    if template.is_null() {
        return replica_count(object).map(drop);
    }
    if spec["paused"] == true {
        manifest.remark("is paused, and is planned as if it were not");
    }
    let (name, hash) = (manifest.key.name.to_string(), hash(template));
    let owner = manifest.owner("apps/v1", "ReplicaSet", &format!("{name}-{hash}"));
    let mut pods =
        Pods::new(object, TEMPLATE, &owner, replica_count(object)?, Naming::Random(name))?;
    pods.label("pod-template-hash", hash);
    let metadata = json!({"labels": template["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    manifest.add_object(&owner, &metadata, spec);
    manifest.add(pods)
}

/// Expands a ReplicaSet or a ReplicationController.
pub fn replicas(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    if object["spec"]["template"].is_null() {
        return replica_count(object).map(drop);
    }
    let (owner, naming) = (manifest.itself(), Naming::Random(manifest.key.name.to_string()));
    manifest.add_object(&owner, &object["metadata"], &object["spec"]);
    manifest.add(Pods::new(object, TEMPLATE, &owner, replica_count(object)?, naming)?)
}

pub fn stateful_set(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    if object["spec"]["template"].is_null() {
        return replica_count(object).map(drop);
    }
    let (first, count) =
        (number(object, "spec.ordinals.start")?.unwrap_or(0), replica_count(object)?);
    if count > 1 && object["spec"]["podManagementPolicy"] != "Parallel" {
        manifest.remark_stages("makes each pod once the one before is ready");
    }
    let mut pods = pods_of_stateful_set(manifest, &manifest.key.name, object, TEMPLATE)?;
    pods.indexes = first..first + count;
    pods.claim(&object["spec"]["volumeClaimTemplates"]);
    manifest.add(pods)
}

/// The pods of a StatefulSet. Their range of indexes is empty, for the caller to set.
pub fn pods_of_stateful_set(
    manifest: &Manifest,
    name: &str,
    object: &Value,
    path: &str,
) -> Result<Pods, String> {
    let owner = manifest.owner("apps/v1", "StatefulSet", name);
    let mut pods = Pods::new(object, path, &owner, 0, Naming::Ordinal(name.into()))?;
    pods.label("controller-revision-hash", format!("{name}-{}", hash(super::at(object, path))));
    pods.index_labels.push("apps.kubernetes.io/pod-index");
    pods.name_labels.push("statefulset.kubernetes.io/pod-name");
    Ok(pods)
}

pub fn daemon_set(manifest: &mut Manifest, _: &Value) -> Result<(), String> {
    manifest.remark("cannot be planned, so the room that its pods would take counts as free");
    Ok(())
}

fn job_size(job: &Value) -> Result<usize, String> {
    let completions = number(job, "spec.completions")?.unwrap_or(usize::MAX);
    Ok(number(job, "spec.parallelism")?.unwrap_or(1).min(completions))
}

fn replica_count(object: &Value) -> Result<usize, String> {
    Ok(number(object, "spec.replicas")?.unwrap_or(1))
}

/// Stands in for the controller's pod template hash: not the same value, but it also differs between templates.
pub fn hash(template: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    template.to_string().hash(&mut hasher);
    format!("{:08x}", hasher.finish() as u32)
}
