//! The pods that a controller would make of a manifest that has not been applied yet.

use std::collections::{BTreeMap, BTreeSet};

use model::{Change, Owner, Pod, Text, Uid};
use serde_json::{Value, json};

use super::{Identity, Reader};
use crate::decode;

/// A Job, Deployment, StatefulSet or ReplicaSet whose pods weir has made up.
#[derive(Debug)]
pub struct Workload {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    /// That of the pods' owner.
    pub uid: Uid,
    pub pods: usize,
}

pub struct Manifest {
    pub workload: Workload,
    pub object: Value,
}

pub fn is_workload(group: Option<&str>, kind: &str) -> bool {
    matches!(
        (group, kind),
        (None | Some("batch"), "Job")
            | (None | Some("apps"), "Deployment" | "ReplicaSet" | "StatefulSet")
    )
}

impl Manifest {
    /// `None` if it has no template.
    pub fn new(
        kind: &str,
        namespace: &Text,
        name: &Text,
        object: Value,
    ) -> Result<Option<Self>, String> {
        let spec = &object["spec"];
        let number = |field: &str| match &spec[field] {
            Value::Null => Ok(None),
            value => value
                .as_u64()
                .map(Some)
                .ok_or(format!("(a {kind}) has a spec.{field} that is no whole number")),
        };
        let pods = match kind {
            "Job" => {
                number("parallelism")?.unwrap_or(1).min(number("completions")?.unwrap_or(u64::MAX))
            }
            _ => number("replicas")?.unwrap_or(1),
        };
        let (template, is_map) =
            (&spec["template"], |value: &Value| value.is_object() || value.is_null());
        if template.is_null() {
            return Ok(None);
        }
        if !template["spec"].is_object()
            || !is_map(&template["metadata"])
            || !is_map(&template["metadata"]["labels"])
        {
            return Err(format!("(a {kind}) has a spec.template that is no pod"));
        }
        let (uid, pods) = (
            Uid(format!("{kind}/{namespace}/{name}").into()),
            pods.try_into().unwrap_or(usize::MAX),
        );
        let workload = Workload {
            kind: kind.into(),
            namespace: namespace.clone(),
            name: name.clone(),
            uid,
            pods,
        };
        Ok(Some(Self { workload, object }))
    }

    /// The kind, namespace and name of the manifest that a pod comes from.
    pub fn origin(pod: &Pod) -> Option<(&str, &str, &str)> {
        let Owner { kind, name, .. } = pod.owner.as_deref()?;
        let hash = pod.labels.get("pod-template-hash").filter(|_| kind == "ReplicaSet");
        Some(match hash.and_then(|hash| name.strip_suffix(hash.as_str())?.strip_suffix('-')) {
            Some(deployment) => ("Deployment", &pod.namespace, deployment),
            None => (kind, &pod.namespace, name),
        })
    }

    /// The pods' owner. A Deployment's pods belong to a ReplicaSet.
    pub fn controller(&self) -> Value {
        let Workload { kind, namespace, name, uid, .. } = &self.workload;
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        let kind = if kind == "Deployment" { "ReplicaSet" } else { kind };
        let [labels, annotations] =
            ["labels", "annotations"].map(|field| &self.object["metadata"][field]);
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace, "uid": uid, "labels": labels, "annotations": annotations}, "spec": self.object["spec"]})
    }

    /// The pods that it lacks beside the named ones, each with the claims that would be made for it.
    pub fn pods(
        &self,
        existing: &BTreeSet<Text>,
        default_class: Option<Text>,
    ) -> impl Iterator<Item = (Value, Vec<Value>)> {
        let (Workload { kind, namespace, name, uid, pods }, spec) =
            (&self.workload, &self.object["spec"]);
        let mut model = json!({"kind": "Pod", "metadata": spec["template"]["metadata"], "spec": spec["template"]["spec"]});
        let (metadata, controller) = (&mut model["metadata"], self.controller());
        metadata["ownerReferences"] = json!([{"apiVersion": controller["apiVersion"], "kind": controller["kind"], "name": name, "uid": uid, "controller": true}]);
        metadata["namespace"] = json!(namespace);
        metadata["creationTimestamp"] = self.object["metadata"]["creationTimestamp"].clone();
        for label in
            ["job-name", "batch.kubernetes.io/job-name"].into_iter().filter(|_| kind == "Job")
        {
            metadata["labels"][label] = json!(name);
        }
        let claim = move |name: String, mut spec: Value, owners: Value| {
            if spec.is_object() && spec["storageClassName"].is_null() {
                spec["storageClassName"] = json!(default_class);
            }
            json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": namespace, "ownerReferences": owners}, "spec": spec})
        };
        // A StatefulSet fills the gaps in its ordinals.
        let (first, infix) = if kind == "StatefulSet" { (0, "") } else { (existing.len(), "new-") };
        let names = (first..*pods).map(move |index| (index, format!("{name}-{infix}{index}")));
        names.filter(|(_, name)| !existing.contains(name.as_str())).map(move |(index, name)| {
            let (mut pod, uid) = (model.clone(), format!("{}/{index}", uid.0));
            (pod["metadata"]["name"], pod["metadata"]["uid"]) = (json!(name), json!(uid));
            let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
            let ephemeral = volumes.iter().filter(|volume| volume["ephemeral"].is_object()).map(|volume| {
                let spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"].clone();
                claim(format!("{name}-{}", volume["name"].as_str().unwrap_or_default()), spec, json!([{"uid": uid, "controller": true}]))
            });
            let mut claims: Vec<_> = ephemeral.collect();
            for template in spec["volumeClaimTemplates"].as_array().into_iter().flatten() {
                let volume = template["metadata"]["name"].as_str().unwrap_or_default();
                volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}")}}));
                claims.push(claim(format!("{volume}-{name}"), template["spec"].clone(), json!([])));
                pod["spec"]["volumes"] = json!(volumes);
            }
            (pod, claims)
        })
    }
}

impl Reader {
    /// As if the manifests were applied: one that has some of its pods already gets only the rest.
    pub(super) fn make_up_pods(&mut self) -> Vec<Workload> {
        let mut existing = BTreeMap::<Identity, BTreeSet<Text>>::new();
        for entry in self.objects.values().filter(|_| !self.manifests.is_empty()) {
            if let Change::Pod(pod) = &entry.change
                && let Some((kind, namespace, name)) =
                    Manifest::origin(pod).filter(|_| !pod.terminating)
            {
                existing
                    .entry((kind.into(), format!("{namespace}/{name}").into()))
                    .or_default()
                    .insert(pod.name.clone());
            }
        }
        let mut workloads = Vec::new();
        for (identity, (position, place, manifest)) in std::mem::take(&mut self.manifests) {
            let ((kind, key), names) = (&identity, existing.remove(&identity).unwrap_or_default());
            let (there, mut pods) = (names.len(), 0);
            if manifest.object["spec"]["suspend"] == true {
                self.notes
                    .push(format!("{kind} {key} is suspended, and is planned as if it were not"));
            }
            let mut controller = manifest.controller();
            if there > 0 {
                // Without a UID it counts for the old pods and the new.
                controller["metadata"]["uid"].take();
            }
            let mut problem = self.make_up(&controller, position);
            for (pod, claims) in manifest.pods(&names, self.default_class.clone()) {
                pods += 1;
                problem = claims
                    .iter()
                    .chain([&pod])
                    .filter_map(|object| self.make_up(object, position))
                    .last()
                    .or(problem);
            }
            if there > 0 {
                self.notes
                    .push(format!("{kind} {key} has {there} pod(s) already, and gets {pods} more"));
            }
            self.note(problem, || place);
            workloads.extend((pods > 0).then_some(Workload { pods, ..manifest.workload }));
        }
        workloads
    }

    fn make_up(&mut self, object: &Value, position: usize) -> Option<String> {
        let [kind, namespace, name] =
            [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                .map(Value::as_str);
        let (kind, key) = (kind?, Text::from(format!("{}/{}", namespace?, name?)));
        if kind == "PersistentVolumeClaim"
            && self.objects.contains_key(&(Text::from(format!("{kind}.")), key.clone()))
        {
            return None;
        }
        self.put(kind, decode::lookup(None, kind)?, key, &object.to_string(), position)
            .unwrap_or_else(Some)
    }
}
