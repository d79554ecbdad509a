//! The kinds of KubeRay.

use serde_json::{Value, json};

use super::built_in::pods_of_job;
use super::pods::{Naming, Pods, container};
use super::{Manifest, items, number, text};

const GANG_LABEL: &str = "ray.io/gang-scheduling-enabled";

pub fn cluster(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    add_cluster(manifest, object, &object["spec"], None)
}

pub fn service(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    add_cluster(manifest, object, &object["spec"]["rayClusterConfig"], None)
}

pub fn job(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (spec, submitter) = (&object["spec"], container("ray-job-submitter", "500m", "200Mi"));
    let mode = text(&spec["submissionMode"]).unwrap_or("K8sJobMode");
    manifest.remark_if_suspended(&spec["suspend"]);
    if spec["clusterSelector"].as_object().is_some_and(|selector| !selector.is_empty()) {
        manifest.remark("runs on a Ray cluster that exists already");
    } else {
        let sidecar = (mode == "SidecarMode").then(|| submitter.clone());
        add_cluster(manifest, object, &spec["rayClusterSpec"], sidecar)?;
    }
    if mode != "K8sJobMode" {
        return Ok(());
    }
    let template = spec.get("submitterPodTemplate").filter(|template| !template.is_null());
    let template = template.cloned().unwrap_or(json!({"spec": {"containers": [submitter]}}));
    manifest.remark_stages("makes its submitter once the Ray cluster is ready");
    let name = manifest.key.name.clone();
    let pods = pods_of_job(manifest, &name, &json!({"spec": {"template": template}}))?;
    manifest.add(pods)
}

/// Adds the pods of a Ray cluster. `sidecar` is one more container for the head.
fn add_cluster(
    manifest: &mut Manifest,
    object: &Value,
    spec: &Value,
    sidecar: Option<Value>,
) -> Result<(), String> {
    let name = manifest.key.name.clone();
    let owner = manifest.owner(&manifest.api_version, "RayCluster", &name);
    let label = |pods: &mut Pods, node_type: &str, group: &str| {
        pods.label("ray.io/cluster", &name);
        pods.label("ray.io/node-type", node_type);
        pods.label("ray.io/group", group);
        pods.label("ray.io/is-ray-node", "yes");
        pods.label("ray.io/identifier", format!("{name}-{node_type}"));
    };
    manifest.remark_if_suspended(&spec["suspend"]);
    let mut head = Pods::new(
        spec,
        "headGroupSpec.template",
        &owner,
        1,
        Naming::Random(format!("{name}-head")),
    )?;
    label(&mut head, "head", "headgroup");
    head.append("containers", sidecar);
    if spec["enableInTreeAutoscaling"] == true {
        let mut autoscaler = container("autoscaler", "500m", "512Mi");
        let stated = &spec["autoscalerOptions"]["resources"];
        if !stated.is_null() {
            autoscaler["resources"] = stated.clone();
        }
        head.append("containers", [autoscaler]);
        manifest.remark("scales by itself, and is planned with the workers that it starts with");
    }
    manifest.add(head)?;
    for group in items(&spec["workerGroupSpecs"]).iter().filter(|group| group["suspend"] != true) {
        let [wanted, least, most, hosts] = ["replicas", "minReplicas", "maxReplicas", "numOfHosts"]
            .map(|field| number(group, field));
        let replicas = wanted?.max(least?).unwrap_or(0).min(most?.unwrap_or(usize::MAX));
        let (count, group_name) = (
            replicas.saturating_mul(hosts?.unwrap_or(1)),
            text(&group["groupName"]).unwrap_or_default(),
        );
        let mut workers = Pods::new(
            group,
            "template",
            &owner,
            count,
            Naming::Random(format!("{name}-{group_name}-worker")),
        )?;
        label(&mut workers, "worker", group_name);
        workers.append("initContainers", [container("wait-gcs-ready", "200m", "256Mi")]);
        manifest.add(workers)?;
    }
    let labels = &object["metadata"]["labels"];
    let (queue, class) = (&labels["volcano.sh/queue-name"], &labels["ray.io/priority-class-name"]);
    if labels[GANG_LABEL].is_null() && queue.is_null() {
        manifest.remark_gang_unknown(&format!("label {GANG_LABEL}"));
    } else {
        manifest.add_group(
            &json!({"minMember": manifest.pod_count(), "queue": queue, "priorityClassName": class}),
        );
    }
    Ok(())
}
