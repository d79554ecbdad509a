//! What the API server's admission does to a new pod, as far as a plan depends on it.

use std::collections::{BTreeMap, BTreeSet};

use model::{Change, Text};
use serde_json::{Value, json};

use super::Reader;
use crate::decode;

/// A namespace label. The chart's admission policy gives new pods in that namespace to the scheduler that it names.
const ADOPTION: &str = "weir/scheduler-name";

#[derive(Default)]
pub struct Admission {
    /// The LimitRanges, by namespace and name.
    limit_ranges: BTreeMap<Text, BTreeMap<Text, Value>>,
    runtime_classes: BTreeMap<Text, Value>,
    /// The namespaces that have a ResourceQuota.
    with_quota: BTreeSet<Text>,
    /// What the user should know of the pods that were admitted, a line each.
    pub notes: BTreeSet<String>,
}

impl Admission {
    pub fn reads(group: Option<&str>, kind: &str) -> bool {
        decode::ADMISSION_KINDS
            .iter()
            .any(|(its, own, _)| *own == kind && group.is_none_or(|group| group == *its))
    }

    pub fn put(&mut self, kind: &str, namespace: Text, name: Text, object: Value) {
        match kind {
            "LimitRange" => {
                _ = self.limit_ranges.entry(namespace).or_default().insert(name, object)
            }
            "RuntimeClass" => _ = self.runtime_classes.insert(name, object),
            _ => _ = self.with_quota.insert(namespace),
        }
    }

    /// Gives the containers that say nothing of a resource the namespace's default request.
    fn limit(&mut self, namespace: &str, spec: &mut Value) {
        let ranges = self.limit_ranges.get(namespace).into_iter().flat_map(BTreeMap::values);
        for limit in ranges.filter_map(|range| range["spec"]["limits"].as_array()).flatten() {
            if ["min", "max", "maxLimitRequestRatio"].iter().any(|bound| !limit[bound].is_null()) {
                self.notes.insert(format!("the bounds of a LimitRange in {namespace} are not checked, and may refuse new pods"));
            }
            // The API server defaults each of these fields from the next, so the first that names a resource applies.
            let fields = ["defaultRequest", "default", "max", "min"]
                .into_iter()
                .filter(|_| limit["type"] == "Container");
            for (resource, amount) in fields.filter_map(|field| limit[field].as_object()).flatten()
            {
                let lists = spec.as_object_mut().into_iter().flatten();
                let lists = lists
                    .filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"));
                for container in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
                    if container["resources"]["limits"][resource].is_null() {
                        fill(container, &["resources", "requests", resource], amount);
                    }
                }
            }
        }
    }

    fn add_runtime_class(&mut self, spec: &mut Value) {
        let Some(name) = spec["runtimeClassName"].as_str() else { return };
        let Some(class) = self.runtime_classes.get(name) else {
            self.notes.insert(format!(
                "RuntimeClass {name} is missing, so its overhead and its nodes are left out"
            ));
            return;
        };
        fill(spec, &["overhead"], &class["overhead"]["podFixed"]);
        for (key, value) in class["scheduling"]["nodeSelector"].as_object().into_iter().flatten() {
            fill(spec, &["nodeSelector", key], value);
        }
        let tolerations = [&spec["tolerations"], &class["scheduling"]["tolerations"]];
        spec["tolerations"] =
            tolerations.into_iter().filter_map(Value::as_array).flatten().cloned().collect();
    }
}

impl Reader {
    /// Runs admission on the hand-written pods. This waits until all files are read, since it depends on other objects.
    pub(super) fn admit_written_pods(&mut self) {
        let pods = self.objects.iter_mut().filter_map(|((_, key), entry)| {
            Some((key.clone(), entry.unadmitted.take()?, entry.position))
        });
        for (key, json, position) in Vec::from_iter(pods) {
            let Ok(written) = serde_json::from_str::<Value>(&json) else { continue };
            let mut pod = written.clone();
            self.admit(&mut pod);
            if let Some(decoder) = decode::lookup(None, "Pod").filter(|_| pod != written) {
                // What is wrong with the pod was noted when it was read.
                _ = self.put("Pod", decoder, key, &pod.to_string(), position);
            }
        }
    }

    pub(super) fn admit(&mut self, pod: &mut Value) {
        let namespace = pod["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        let namespace = Text::from(namespace.unwrap_or("default"));
        let adopter =
            self.objects.get(&(Text::from("Namespace."), namespace.clone())).and_then(|entry| {
                match &entry.change {
                    Change::Namespace(_, labels) => labels.get(ADOPTION),
                    _ => None,
                }
            });
        let Some(spec) =
            pod.get_mut("spec").filter(|spec| spec.is_object() && spec["nodeName"].is_null())
        else {
            return;
        };
        let admission = &mut self.admission;
        if let Some(name) = adopter.filter(|_| {
            matches!(spec["schedulerName"].as_str(), None | Some("" | "default-scheduler"))
        }) {
            spec["schedulerName"] = json!(name);
            admission.notes.insert(format!(
                "new pods in {namespace} go to {name}, if the chart's adoption is enabled"
            ));
        }
        admission.limit(&namespace, spec);
        admission.add_runtime_class(spec);
        if admission.with_quota.contains(&namespace) {
            admission.notes.insert(format!(
                "the ResourceQuota of {namespace} is not checked, and may refuse new pods"
            ));
        }
        let of_class = self.priorities.get(spec["priorityClassName"].as_str().unwrap_or_default());
        let priority =
            spec["priority"].as_i64().or(of_class.map(|&(value, _)| value.into())).unwrap_or(0);
        // JobSet's webhook adds this label, and keeps only the Jobs of one priority apart.
        if !pod["metadata"]["labels"]["jobset.sigs.k8s.io/job-key"].is_null() {
            fill(
                pod,
                &["metadata", "labels", "priority"],
                &priority.to_string().replace('-', "n").into(),
            );
        }
    }
}

/// Sets a field that is absent. A value of the wrong type on the path is left for the decoder to report.
fn fill(object: &mut Value, path: &[&str], value: &Value) {
    match path {
        [] if object.is_null() => *object = value.clone(),
        [field, rest @ ..] if object.is_null() || object.is_object() => {
            fill(&mut object[field], rest, value)
        }
        _ => {}
    }
}
