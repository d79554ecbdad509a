//! The pods of one template, and the edits that controllers make to templates.
//!
//! A template's maps and lists are checked when it is read, so the edits can count on their shapes.

use std::collections::BTreeSet;
use std::ops::Range;

use model::{Owner, Pod};
use serde_json::{Value, json};

use super::{at, items, text};

const MAPS: [&str; 7] = [
    "metadata",
    "metadata.labels",
    "metadata.annotations",
    "spec.nodeSelector",
    "spec.affinity",
    "spec.affinity.podAffinity",
    "spec.affinity.podAntiAffinity",
];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// Where a pod has the templates of its own claims, until [`claims`] has made them.
const CLAIM_TEMPLATES: &str = "volumeClaimTemplates";

#[derive(Clone)]
pub struct Pods {
    pub template: Value,
    pub indexes: Range<usize>,
    pub naming: Naming,
    /// The labels whose value is a pod's index, and those whose value is its name.
    pub index_labels: Vec<&'static str>,
    pub name_labels: Vec<&'static str>,
}

#[derive(Clone)]
pub enum Naming {
    /// A prefix and the index.
    Ordinal(String),
    /// The controller would add random letters to this prefix.
    Random(String),
    /// The whole name of a single pod.
    Exact(String),
}

impl Pods {
    /// Makes `count` pods of the controller `owner`, from the pod template at `path` in `object`.
    pub fn new(
        object: &Value,
        path: &str,
        owner: &Value,
        count: usize,
        naming: Naming,
    ) -> Result<Self, String> {
        let template = at(object, path);
        let is_map = |path: &&str| matches!(at(template, path), Value::Null | Value::Object(_));
        if !template["spec"].is_object() || !MAPS.iter().all(is_map) {
            return Err(format!("has a {path} that is no pod"));
        }
        let [labels, annotations] =
            ["labels", "annotations"].map(|field| &template["metadata"][field]);
        let metadata =
            json!({"labels": labels, "annotations": annotations, "ownerReferences": [owner]});
        Ok(Self {
            template: json!({"kind": "Pod", "metadata": metadata, "spec": template["spec"]}),
            indexes: 0..count,
            naming,
            index_labels: Vec::new(),
            name_labels: Vec::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.indexes.len()
    }

    pub fn label(&mut self, key: &str, value: impl ToString) {
        self.template["metadata"]["labels"][key] = value.to_string().into();
    }

    pub fn annotate(&mut self, key: &str, value: impl ToString) {
        self.template["metadata"]["annotations"][key] = value.to_string().into();
    }

    pub fn select_nodes(&mut self, key: &str, value: impl Into<Value>) {
        self.template["spec"]["nodeSelector"][key] = value.into();
    }

    /// Sets a field of the spec, if there is a value.
    pub fn set(&mut self, field: &str, value: Option<&str>) {
        value.into_iter().for_each(|value| self.template["spec"][field] = value.into());
    }

    /// Sets a field of the spec, if there is a value and the template has none.
    pub fn default_to(&mut self, field: &str, value: Option<&str>) {
        self.set(field, value.filter(|_| text(&self.template["spec"][field]).is_none()));
    }

    /// Adds to a list of the spec.
    pub fn append(&mut self, field: &str, more: impl IntoIterator<Item = Value>) {
        append(&mut self.template["spec"][field], more);
    }

    /// Gives each pod claims of its own, as a StatefulSet does.
    pub fn claim(&mut self, templates: &Value) {
        self.template[CLAIM_TEMPLATES] = templates.clone();
    }

    /// Keeps the pods with one value of a label in one domain, and those with other values out of it. `term` has the
    /// topology key, and whatever else the two rules have in common.
    pub fn keep_exclusive(&mut self, label: &str, term: &Value, among_those_with_same: &[&str]) {
        let own = &self.template["metadata"]["labels"][label];
        let requirement = |operator| json!({"key": label, "operator": operator, "values": [own]});
        let (mut near, mut away) = (term.clone(), term.clone());
        near["labelSelector"] = json!({"matchExpressions": [requirement("In")]});
        away["labelSelector"] = json!({"matchExpressions": [{"key": label, "operator": "Exists"}, requirement("NotIn")]});
        away["matchLabelKeys"] = json!(among_those_with_same);
        let affinity = &mut self.template["spec"]["affinity"];
        append(&mut affinity["podAffinity"][REQUIRED], [near]);
        append(&mut affinity["podAntiAffinity"][REQUIRED], [away]);
    }

    /// Whether the template declares a gang by itself.
    pub fn is_in_gang(&self) -> bool {
        let decoded = crate::decode::decode::<crate::decode::Pod>(&self.template.to_string());
        matches!(decoded.change, model::Change::Pod(pod) if pod.gang.is_some())
    }

    /// Takes over the controller of a pod that exists, and the labels that come from it.
    pub fn join(&mut self, sample: &Pod, Owner { name, uid, .. }: &Owner) {
        let owner = &mut self.template["metadata"]["ownerReferences"][0];
        (owner["name"], owner["uid"]) = (json!(name), json!(uid));
        let keys = [
            "pod-template-hash",
            "controller-revision-hash",
            "controller-uid",
            "batch.kubernetes.io/controller-uid",
        ];
        for (key, value) in keys.into_iter().filter_map(|key| Some((key, sample.labels.get(key)?)))
        {
            self.label(key, value);
        }
    }

    /// The pods that a controller would still create, given those that exist.
    pub fn beside<'a>(&'a self, existing: &'a [Pod]) -> impl Iterator<Item = Value> + 'a {
        let names = BTreeSet::from_iter(existing.iter().map(|pod| pod.name.as_str()));
        let skipped = if let Naming::Random(_) = self.naming { existing.len() } else { 0 };
        self.indexes.clone().skip(skipped).filter_map(move |index| {
            let name = match &self.naming {
                Naming::Ordinal(prefix) => format!("{prefix}-{index}"),
                Naming::Random(prefix) => format!("{prefix}-new-{index}"),
                Naming::Exact(name) => name.clone(),
            };
            let mut pod = (!names.contains(&*name)).then(|| self.template.clone())?;
            let metadata = &mut pod["metadata"];
            self.index_labels
                .iter()
                .for_each(|key| metadata["labels"][key] = index.to_string().into());
            self.name_labels.iter().for_each(|key| metadata["labels"][key] = json!(name));
            metadata["name"] = name.into();
            Some(pod)
        })
    }
}

/// The claims that would be made for a pod, whose volumes then name them.
pub fn claims(pod: &mut Value) -> Vec<Value> {
    let templates = pod[CLAIM_TEMPLATES].take();
    let metadata = pod["metadata"].clone();
    let name = metadata["name"].as_str().unwrap_or_default();
    let claim = |name: &str, spec: &Value, owners: Value| {
        let metadata =
            json!({"name": name, "namespace": metadata["namespace"], "ownerReferences": owners});
        json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
    };
    let (mut volumes, mut claims) = (items(&pod["spec"]["volumes"]).to_vec(), Vec::new());
    for template in items(&templates) {
        let volume = template["metadata"]["name"].as_str().unwrap_or_default();
        let own = format!("{volume}-{name}");
        volumes.retain(|other| other["name"] != volume);
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": own}}));
        claims.push(claim(&own, &template["spec"], json!([])));
        pod["spec"]["volumes"] = json!(volumes);
    }
    for volume in volumes.iter().filter(|volume| volume["ephemeral"].is_object()) {
        let own = format!("{name}-{}", volume["name"].as_str().unwrap_or_default());
        let owners = json!([{"uid": metadata["uid"], "controller": true}]);
        claims.push(claim(&own, &volume["ephemeral"]["volumeClaimTemplate"]["spec"], owners));
    }
    claims
}

/// A container that an operator adds.
pub fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

/// Appends to a list, which may be absent. A value that is no list is left for the decoder to report.
pub fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    match list {
        Value::Null => *list = more.into_iter().collect(),
        Value::Array(items) => items.extend(more),
        _ => {}
    }
}
