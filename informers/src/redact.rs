//! Reduces an object to the fields that the decoder reads, for a snapshot that can be shared.
//!
//! It lists what to keep and not what to drop, so a field that Kubernetes adds stays out too.

use serde_json::{Map, Value};

enum Keep {
    All,
    /// Keeps the field, and nothing in it.
    Presence,
    /// Keeps these fields of an object, or of each object in a list.
    Fields(&'static [(&'static str, Keep)]),
    Annotations,
    /// Keeps a pod condition's type, status and reason, and the message only of `PodScheduled`.
    Condition,
}

use Keep::{All, Annotations, Condition, Fields, Presence};

const ANNOTATIONS: [&str; 24] = [
    crate::files::DEFAULT_CLASS,
    "weir/",
    "armadaproject.io/gang",
    "firmament-gang-scheduling",
    "gang.scheduling.koordinator.sh/",
    "gpu-fraction",
    "gpu-memory",
    "kai.scheduler/batch-min-member",
    "kai.scheduler/topology",
    "kubernetes.io/egress-bandwidth",
    "kubernetes.io/ingress-bandwidth",
    "kueue.x-k8s.io/",
    "pod-group",
    "pv.kubernetes.io/bind-completed",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "scheduling.x-k8s.io/pod-group",
    "runai/queue",
    "volcano.sh/network-topology-mode",
    "volcano.sh/task-spec",
    "yunikorn.apache.org/queue",
    "yunikorn.apache.org/task-group-name",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];

/// Builds a `Keep::Fields`: the fields to keep whole and, after a semicolon, those to keep in part.
macro_rules! fields {
    ($($name:literal)* $(; $($other:literal: $keep:expr),* $(,)?)?) => {
        Fields(&[$(($name, All),)* $($(($other, $keep)),*)?])
    };
}

const METADATA: Keep = fields!(
    "name" "namespace" "uid" "generation" "creationTimestamp" "deletionTimestamp" "labels" "ownerReferences" "finalizers";
    "annotations": Annotations,
);
const SOURCE: Keep = fields!("volumeID" "diskURI" "pdName" "volumePath" "volumeHandle" "iqn" "image" "readOnly" "driver" "pool" "monitors");
const CONTAINER: Keep = fields!("name" "resources" "restartPolicy" "ports"; "restartPolicyRules": fields!("action"), "volumeMounts": fields!("bindMountOptions"));
const CONTAINER_STATUS: Keep = fields!("name" "resources" "allocatedResources"; "state": fields!(; "terminated": fields!("finishedAt")));
const VOLUME: Keep = fields!(
    "name" "persistentVolumeClaim" "storageClassName" "volumeAttributesClassName" "volumeMode" "accessModes" "capacity" "claimRef" "nodeAffinity";
    "ephemeral": Presence, "awsElasticBlockStore": SOURCE, "azureDisk": SOURCE, "cinder": SOURCE, "csi": SOURCE,
    "gcePersistentDisk": SOURCE, "iscsi": SOURCE, "portworxVolume": SOURCE, "rbd": SOURCE, "vsphereVolume": SOURCE,
);
const POD: Keep = fields!(;
    "spec": fields!(
        "schedulerName" "nodeName" "priority" "priorityClassName" "preemptionPolicy" "resources" "overhead" "nodeSelector" "affinity" "tolerations"
        "topologySpreadConstraints" "hostNetwork" "hostUsers" "os" "schedulingGates" "schedulingGroup" "workloadRef" "activeDeadlineSeconds" "resourceClaims";
        "containers": CONTAINER, "initContainers": CONTAINER, "volumes": VOLUME,
    ),
    "status": fields!(
        "phase" "qosClass" "startTime" "nominatedNodeName" "resources" "allocatedResources" "resize" "resourceClaimStatuses" "extendedResourceClaimStatus";
        "conditions": Condition, "containerStatuses": CONTAINER_STATUS, "initContainerStatuses": CONTAINER_STATUS,
    ),
);
const NODE: Keep = fields!(;
    "spec": fields!("unschedulable" "taints"),
    "status": fields!("allocatable" "capacity" "declaredFeatures"; "conditions": fields!("type" "status"), "nodeInfo": fields!("bootID")),
);
const PERSISTENT_VOLUME: Keep = fields!(; "spec": VOLUME, "status": fields!("phase"));
/// Leaves out a claim's driver config, which may be secret and decides no placement.
const DEVICE_CLAIM: Keep = fields!(;
    "spec": fields!(; "devices": fields!("requests" "constraints")),
    "status": fields!("reservedFor"; "allocation": fields!("nodeSelector"; "devices": fields!("results"))),
);
const CLAIM_TEMPLATE: Keep = fields!(; "spec": DEVICE_CLAIM);
const DEVICE_CLASS: Keep = fields!(; "spec": fields!("selectors" "extendedResourceName"));
const DEVICES: Keep = fields!("spec");
const ADMISSION: Keep = fields!("overhead" "scheduling"; "spec": fields!("limits"));
/// One list serves all other kinds, since no field name is harmless in one of them and secret in another.
const OTHER: Keep = fields!(
    "value" "globalDefault" "preemptionPolicy" "provisioner" "volumeBindingMode" "allowedTopologies" "storageClassName" "nodeTopology"
    "capacity" "maximumVolumeSize";
    "spec": fields!(
        "storageClassName" "volumeAttributesClassName" "volumeMode" "accessModes" "resources" "selector" "volumeName"
        "storageCapacity" "nodeName" "parallelism" "completions" "activeDeadlineSeconds" "replicas" "minMember" "minTaskMember"
        "minResources" "scheduleTimeoutSeconds" "queue" "priorityClassName" "priority" "preemptionPolicy" "networkTopology"
        "schedulingPolicy" "schedulingConstraints" "disruptionMode" "parentCompositePodGroupName" "podGroups"
        "backoffLimit" "backoffLimitPerIndex" "podFailurePolicy" "preventPodSchedulingIfMissing" "unhealthyPodEvictionPolicy" "suspend";
        "template": fields!(; "spec": fields!("schedulerName")),
        "subGroupPolicy": Presence, "resourceClaims": Presence, "drivers": fields!("name" "allocatable"), "source": fields!("persistentVolumeName"),
    ),
    "status": fields!("phase" "succeeded" "failed" "failedIndexes" "startTime" "observedGeneration" "disruptionsAllowed" "currentHealthy" "desiredHealthy"),
);

/// Reduces one object. Lists leave the version and kind out of their items, so those are put in.
pub fn redact(api_version: &str, kind: &str, mut object: Value) -> Value {
    let metadata =
        apply(&METADATA, object.get_mut("metadata").map(Value::take).unwrap_or_default());
    let keep = match kind {
        "Pod" => &POD,
        "Node" => &NODE,
        "PersistentVolume" => &PERSISTENT_VOLUME,
        "ResourceClaim" => &DEVICE_CLAIM,
        "ResourceClaimTemplate" => &CLAIM_TEMPLATE,
        "DeviceClass" => &DEVICE_CLASS,
        "ResourceSlice" | "DeviceTaintRule" => &DEVICES,
        "LimitRange" | "RuntimeClass" | "ResourceQuota" => &ADMISSION,
        _ => &OTHER,
    };
    let Value::Object(mut fields) = apply(keep, object) else { return Value::Null };
    fields.extend(
        [("apiVersion", api_version.into()), ("kind", kind.into()), ("metadata", metadata)]
            .map(|(name, value)| (name.into(), value)),
    );
    fields.into()
}

fn apply(keep: &Keep, value: Value) -> Value {
    match (keep, value) {
        (All, value) => value,
        (_, Value::Array(items)) => items.into_iter().map(|item| apply(keep, item)).collect(),
        (Presence, _) => Map::new().into(),
        (Fields(kept), Value::Object(mut fields)) => kept
            .iter()
            .filter_map(|(name, keep)| Some((*name, apply(keep, fields.remove(*name)?))))
            .collect(),
        (Condition, condition) if condition["type"] == "PodScheduled" => {
            apply(&fields!("type" "status" "reason" "message"), condition)
        }
        (Condition, condition) => apply(&fields!("type" "status" "reason"), condition),
        (Annotations, Value::Object(mut all)) => {
            all.retain(|key, _| ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)));
            all.into()
        }
        _ => Value::Null,
    }
}
