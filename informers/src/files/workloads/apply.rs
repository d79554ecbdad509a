//! Applies the expanded manifests to the objects that were read, as `kubectl apply` and the controllers would.

use std::collections::BTreeMap;

use model::{Change, Pod, Text, Uid, WorkloadKey};
use serde_json::{Value, json};

use super::{Manifest, Workload, pods};
use crate::decode;
use crate::files::Reader;

impl Reader {
    /// Creates the manifests' pods as if they were applied. A running workload with one template gets the pods it
    /// lacks.
    pub(in crate::files) fn make_up_pods(&mut self) -> Vec<Workload> {
        let mut existing = BTreeMap::<WorkloadKey, Vec<Pod>>::from_iter(
            self.manifests.keys().map(|(_, key)| (key.clone(), Vec::new())),
        );
        for entry in self.objects.values().filter(|_| !self.manifests.is_empty()) {
            if let Change::Pod(pod) = &entry.change
                && !pod.terminating
                && let Some(key) = origins(pod).find(|key| existing.contains_key(key))
            {
                existing.entry(key).or_default().push(pod.clone());
            }
        }
        let mut workloads = Vec::new();
        for (position, place, mut manifest) in std::mem::take(&mut self.manifests).into_values() {
            let there = existing.remove(&manifest.key).unwrap_or_default();
            if let Some(sample) = there.first() {
                manifest.join(sample);
            }
            let (pods, problem) = self.apply(&manifest, &there, position);
            if !there.is_empty() {
                manifest.remark(format!(
                    "has {} pod(s) already, and gets {} more",
                    there.len(),
                    pods.len()
                ));
            }
            let WorkloadKey { kind, namespace, name } = manifest.key;
            self.notes.extend(
                manifest.remarks.iter().map(|remark| format!("{kind} {namespace}/{name} {remark}")),
            );
            self.note(problem, || place);
            workloads.extend((!pods.is_empty()).then_some(Workload {
                kind,
                namespace,
                name,
                pods,
            }));
        }
        workloads
    }

    /// Adds a manifest's objects and pods. Returns the new pods, and what is wrong with any of the objects.
    fn apply(
        &mut self,
        manifest: &Manifest,
        there: &[Pod],
        position: usize,
    ) -> (Vec<Uid>, Option<String>) {
        let WorkloadKey { kind, namespace, name } = &manifest.key;
        let (mut uids, mut problem) = (Vec::new(), None);
        // Jobs of two API groups may have one name, and their pods must still differ in UID.
        let first = self.objects.len();
        for object in &manifest.objects {
            problem = self.make_up(object.clone(), position).or(problem);
        }
        for mut pod in manifest.pods.iter().flat_map(|pods| pods.beside(there)) {
            let uid = format!("{kind}/{namespace}/{name}/{}", first + uids.len());
            let metadata = &mut pod["metadata"];
            (metadata["namespace"], metadata["uid"]) = (json!(namespace), json!(uid));
            metadata["creationTimestamp"] = manifest.created.clone();
            let claims = pods::claims(&mut pod);
            self.admit(&mut pod);
            for object in claims.into_iter().chain([pod]) {
                problem = self.make_up(object, position).or(problem);
            }
            uids.push(Uid(uid.into()));
        }
        (uids, problem)
    }

    fn make_up(&mut self, mut object: Value, position: usize) -> Option<String> {
        let kind = object["kind"].as_str()?.to_owned();
        let group =
            object["apiVersion"].as_str().and_then(|version| Some(version.split_once('/')?.0));
        let decoder = decode::lookup(group, &kind)?;
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str());
        let key = Text::from(format!("{}/{}", namespace?, name?));
        if kind == "PersistentVolumeClaim" {
            if self.objects.contains_key(&(Text::from(format!("{kind}.")), key.clone())) {
                return None;
            }
            if object["spec"].is_object() && object["spec"]["storageClassName"].is_null() {
                object["spec"]["storageClassName"] = json!(self.default_class);
            }
        }
        self.put(&kind, decoder, key, &object.to_string(), position).unwrap_or_else(Some)
    }
}

impl Manifest {
    /// Gives the new pods the controller of an existing pod. A manifest with several templates gets no new pods, since
    /// it is not known which are missing.
    fn join(&mut self, sample: &Pod) {
        let (Some(owner), [pods]) = (&sample.owner, &mut self.pods[..]) else {
            (self.pods, self.objects) = Default::default();
            return;
        };
        let old = pods.template["metadata"]["ownerReferences"][0]["uid"].clone();
        pods.join(sample, owner);
        for object in self.objects.iter_mut().filter(|object| object["metadata"]["uid"] == old) {
            (object["metadata"]["name"], object["metadata"]["uid"]) =
                (json!(owner.name), json!(owner.uid));
        }
    }
}

/// The workloads whose manifest a pod may come from. A Ray pod names only its cluster, which KubeRay names after the
/// RayJob or RayService, with a random suffix of five characters.
fn origins(pod: &Pod) -> impl Iterator<Item = WorkloadKey> {
    let own = WorkloadKey::of(pod);
    let stem = own
        .name
        .rsplit_once('-')
        .filter(|(_, suffix)| own.kind == "RayCluster" && suffix.len() == 5);
    let name = stem.map(|(stem, _)| Text::from(stem.strip_suffix("-raycluster").unwrap_or(stem)));
    let above = ["RayJob", "RayService"]
        .map(|kind| Some(WorkloadKey { kind: kind.into(), name: name.clone()?, ..own.clone() }));
    std::iter::once(own).chain(above.into_iter().flatten())
}
