//! Short ways to write nodes, pods and workloads.

use serde_json::{Value, json};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const GPU: &str = "nvidia.com/gpu";
pub const REQUIRED_TOPOLOGY: &str = "weir/required-topology";
pub const COSCHEDULING: &str = "scheduling.x-k8s.io/v1alpha1";
pub const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Debug)]
pub struct Object(pub Value);

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.0
    }
}

/// An object with nothing but a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Object {
    Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
}

/// A ready node with these CPUs, 128Gi of memory and 110 pods.
pub fn node(name: &str, cpu: impl ToString) -> Object {
    let node = object("v1", "Node", name).label(HOSTNAME, name).label("kubernetes.io/os", "linux");
    let node = node.with(json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    node.offers("cpu", cpu).offers("memory", "128Gi").offers("pods", 110)
}

/// A pod of weir's that asks for these CPUs.
pub fn pod(name: &str, cpu: impl ToString) -> Object {
    let container = json!({"name": "main", "image": "pause"});
    let spec = json!({"schedulerName": "weir", "containers": [container]});
    object("v1", "Pod", name).spec(spec).asks("cpu", cpu)
}

/// A Deployment, ReplicaSet, DaemonSet or Job of such pods, labelled `app` with its name.
pub fn workload(kind: &str, replicas: usize, pod: Object) -> Object {
    let name = crate::text(&pod.0["metadata"]["name"]).to_owned();
    let Object(mut template) = pod.label("app", &name);
    template["metadata"]["name"].take();
    let template = json!({"metadata": template["metadata"], "spec": template["spec"]});
    if kind == "Job" {
        let spec = json!({"parallelism": replicas, "completions": replicas, "template": template});
        let restart = json!({"template": {"spec": {"restartPolicy": "Never"}}});
        return object("batch/v1", kind, &name).spec(spec).spec(restart);
    }
    let selector = json!({"matchLabels": {"app": name}});
    let replicas = (kind != "DaemonSet").then_some(replicas);
    object("apps/v1", kind, &name)
        .spec(json!({"replicas": replicas, "selector": selector, "template": template}))
}

pub fn priority_class(name: &str, value: i32) -> Object {
    object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": value}))
}

/// A namespaced kind that takes any fields.
pub fn crd(api_version: &str, kind: &str) -> Object {
    let ((group, version), plural) =
        (api_version.split_once('/').unwrap_or_default(), kind.to_lowercase() + "s");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}")).annotation("api-approved.kubernetes.io", "unapproved, for tests only")
            .spec(json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}))
}

/// A pod affinity term for the pods labelled `app`.
pub fn term(app: &str, topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key})
}

/// A node selector term for one label value.
pub fn node_term(key: &str, value: &str) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
}

impl Object {
    /// Merges fields in. Arrays are appended to.
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, fields);
        self
    }

    pub fn spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn annotation(self, key: &str, value: impl ToString) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value.to_string()}}}))
    }

    pub fn namespace(self, name: &str) -> Self {
        self.with(json!({"metadata": {"namespace": name}}))
    }

    pub fn offers(self, resource: &str, amount: impl ToString) -> Self {
        let list = json!({resource: amount.to_string()});
        self.with(json!({"status": {"capacity": list, "allocatable": list}}))
    }

    pub fn taint(self, key: &str, effect: &str) -> Self {
        self.spec(json!({"taints": [{"key": key, "effect": effect}]}))
    }

    pub fn asks(self, resource: &str, amount: impl ToString) -> Self {
        let list = json!({resource: amount.to_string()});
        // Extended resources and huge pages need a limit equal to the request.
        let limits = if resource.contains('/') || resource.starts_with("hugepages") {
            list.clone()
        } else {
            json!({})
        };
        self.container(json!({"resources": {"requests": list, "limits": limits}}))
    }

    /// Merges fields into the pod's first container.
    pub fn container(mut self, fields: Value) -> Self {
        merge(&mut self.0["spec"]["containers"][0], fields);
        self
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    /// A pod that someone else has put on a node.
    pub fn foreign_on(self, node: &str) -> Self {
        self.scheduler("default-scheduler").spec(json!({"nodeName": node}))
    }

    /// A pod of a Job that the test plays the controller of.
    pub fn of_job(self, name: &str) -> Self {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    /// A member of a gang in weir's own form.
    pub fn ranked(self, class: &str) -> Self {
        self.spec(json!({"priorityClassName": class}))
    }

    pub fn gang(self, name: &str, minimum: usize) -> Self {
        self.label("weir/gang", name).annotation("weir/gang-minimum", minimum)
    }

    pub fn selects(self, key: &str, value: &str) -> Self {
        self.spec(json!({"nodeSelector": {key: value}}))
    }

    pub fn tolerates(self, key: &str) -> Self {
        self.spec(json!({"tolerations": [{"key": key, "operator": "Exists"}]}))
    }

    pub fn requires_nodes(self, term: Value) -> Self {
        self.spec(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}))
    }

    pub fn prefers_nodes(self, weight: u8, term: Value) -> Self {
        let wish = json!({"weight": weight, "preference": term});
        self.spec(json!({"affinity": {"nodeAffinity": {PREFERRED: [wish]}}}))
    }

    /// `kind` is `podAffinity` or `podAntiAffinity`.
    pub fn requires(self, kind: &str, term: Value) -> Self {
        self.spec(json!({"affinity": {kind: {REQUIRED: [term]}}}))
    }

    pub fn prefers(self, kind: &str, weight: u8, term: Value) -> Self {
        let wish = json!({"weight": weight, "podAffinityTerm": term});
        self.spec(json!({"affinity": {kind: {PREFERRED: [wish]}}}))
    }

    pub fn spreads(self, term: Value, max_skew: u32, when_unsatisfiable: &str) -> Self {
        let constraint = Object(term)
            .with(json!({"maxSkew": max_skew, "whenUnsatisfiable": when_unsatisfiable}));
        self.spec(json!({"topologySpreadConstraints": [constraint.0]}))
    }
}

fn merge(target: &mut Value, fields: Value) {
    match (target, fields) {
        (Value::Object(target), Value::Object(fields)) => {
            for (name, field) in fields {
                merge(target.entry(name).or_insert(Value::Null), field);
            }
        }
        (Value::Array(target), Value::Array(items)) => target.extend(items),
        (target, value) => *target = value,
    }
}
