//! The ways in which a pod says which gang it is in, and what it is to that gang.

use model::{
    Form, GangKey, GroupKey, GroupKind, Membership, Minimum, Obstacle, Text, TopologyConstraint,
};
use serde::Deserialize;

use super::Spec;
use super::annotations::{self, invalid};
use crate::decode::{Metadata, Reference};

const NATIVE: &str = "weir/gang";
const VOLCANO: &str = "scheduling.k8s.io/group-name";
const VOLCANO_ROLE: &str = "volcano.sh/task-spec";
const COSCHEDULING: [&str; 2] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// Prefixes of `/name` and `/min-available`.
const COSCHEDULING_LABELS: [&str; 2] =
    ["pod-group.scheduling.sigs.k8s.io/", "pod-group.scheduling.x-k8s.io/"];
const POSEIDON: &str = "firmament-gang-scheduling";
const KUEUE_REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const KUEUE_PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const KUEUE_SET: &str = "kueue.x-k8s.io/podset";

/// The labels by which operators mark the pod that a job cannot do without.
const LEADERS: [(&str, &[&str]); 6] = [
    ("spark-role", &["driver"]),
    ("ray.io/node-type", &["head"]),
    ("training.kubeflow.org/job-role", &["master", "launcher"]),
    ("training.kubeflow.org/replica-type", &["master", "chief", "launcher"]),
    ("leaderworkerset.sigs.k8s.io/worker-index", &["0"]),
    (VOLCANO_ROLE, &["master", "driver", "head", "launcher"]),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pod_group_name: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRef {
    name: Text,
    pod_group: Text,
    pod_group_replica_key: Text,
}

/// Kind, name, instance and minimum.
type Declaration = (GroupKind, Text, Text, Minimum);

pub fn membership(metadata: &Metadata, spec: &Spec) -> Result<Option<Membership>, Obstacle> {
    let declared = match native(metadata)?.or_else(|| of_group(metadata, spec)) {
        Some(declared) => Some(declared),
        None => of_labels(metadata)?.or_else(|| of_poseidon(metadata)),
    };
    let Some((kind, name, instance, minimum)) = declared else {
        let mut own = [annotations::REQUIRED_TOPOLOGY, annotations::PREFERRED_TOPOLOGY].into_iter();
        let stray =
            own.find_map(|key| Some(invalid(key, metadata.annotations.get(key)?, Form::InGang)));
        return stray.map_or(Ok(None), Err);
    };
    let role = metadata.annotation(VOLCANO_ROLE).or(metadata.label(VOLCANO_ROLE));
    Ok(Some(Membership {
        gang: GangKey { group: GroupKey { kind, namespace: metadata.namespace(), name }, instance },
        minimum,
        role: role.filter(|_| kind == GroupKind::Volcano).cloned().unwrap_or_default(),
        topology: topology(metadata),
    }))
}

pub fn leads(metadata: &Metadata) -> bool {
    LEADERS.iter().any(|(key, values)| {
        metadata.label(key).is_some_and(|value| values.contains(&value.as_str()))
    })
}

fn native(metadata: &Metadata) -> Result<Option<Declaration>, Obstacle> {
    let (label, minimum) =
        (metadata.label(NATIVE), metadata.annotations.get(annotations::GANG_MINIMUM));
    if label.is_none() && minimum.is_none() {
        return Ok(None);
    }
    let value = minimum.cloned().unwrap_or_default();
    let wrong = |expected| Err(invalid(annotations::GANG_MINIMUM, &value, expected));
    let count = value.parse().ok().map(Minimum::Count);
    match (label, metadata.controller().map(|owner| (controller_kind(owner), owner)), count) {
        (Some(name), _, Some(count)) => {
            Ok(Some((GroupKind::Label, name.clone(), Text::default(), count)))
        }
        (Some(_), _, None) | (None, Some((GroupKind::Controller, _)), None) => wrong(Form::Count),
        (None, None, _) => wrong(Form::InGang),
        (None, Some(_), None) if value != "all" => wrong(Form::CountOrAll),
        (None, Some((kind, owner)), count) => {
            Ok(Some((kind, owner.name.clone(), owner.uid.clone(), count.unwrap_or(Minimum::All))))
        }
    }
}

fn of_group(metadata: &Metadata, spec: &Spec) -> Option<Declaration> {
    if let Some(WorkloadRef { name, pod_group, pod_group_replica_key }) = &spec.workload_ref {
        let instance = format!("{pod_group}/{pod_group_replica_key}").into();
        return Some((GroupKind::Workload, name.clone(), instance, Minimum::Of(pod_group.clone())));
    }
    let names = [
        (GroupKind::Upstream, spec.scheduling_group.as_ref().map(|group| &group.pod_group_name)),
        (GroupKind::Volcano, metadata.annotation(VOLCANO)),
        (GroupKind::Coscheduling, COSCHEDULING.iter().find_map(|key| metadata.label(key))),
    ];
    names
        .into_iter()
        .find_map(|(kind, name)| Some((kind, name?.clone(), Text::default(), Minimum::All)))
}

fn of_labels(metadata: &Metadata) -> Result<Option<Declaration>, Obstacle> {
    let mut labels = metadata.labels.iter().filter(|(key, _)| key.ends_with("/min-available"));
    let found = labels.find_map(|(key, value)| {
        let prefix = COSCHEDULING_LABELS.into_iter().find(|prefix| key.starts_with(prefix))?;
        Some((metadata.label(&format!("{prefix}name"))?, key, value))
    });
    let Some((name, key, value)) = found else { return Ok(None) };
    let count = value.parse().map_err(|_| invalid(key, value, Form::CountLabel))?;
    Ok(Some((GroupKind::Label, name.clone(), Text::default(), Minimum::Count(count))))
}

/// What Poseidon would not have made a gang of is none here either.
fn of_poseidon(metadata: &Metadata) -> Option<Declaration> {
    let percent = metadata
        .annotation(POSEIDON)?
        .parse()
        .ok()
        .filter(|percent| (1..=100).contains(percent))?;
    let owner = metadata.owner_references.first()?;
    let kind = Some(controller_kind(owner)).filter(|&kind| kind != GroupKind::Controller)?;
    Some((kind, owner.name.clone(), owner.uid.clone(), Minimum::Percent(percent)))
}

fn controller_kind(owner: &Reference) -> GroupKind {
    match (&*owner.api_version, &*owner.kind) {
        ("batch/v1", "Job") => GroupKind::Job,
        ("apps/v1", "ReplicaSet") => GroupKind::ReplicaSet,
        _ => GroupKind::Controller,
    }
}

fn topology(metadata: &Metadata) -> TopologyConstraint {
    let either = |own, kueue| metadata.annotation(own).or(metadata.annotation(kueue));
    let preferred = either(annotations::PREFERRED_TOPOLOGY, KUEUE_PREFERRED);
    let is_kueues =
        [KUEUE_REQUIRED, KUEUE_PREFERRED].iter().any(|key| metadata.annotation(key).is_some());
    TopologyConstraint {
        required: either(annotations::REQUIRED_TOPOLOGY, KUEUE_REQUIRED).cloned(),
        preferred: preferred
            .iter()
            .flat_map(|keys| keys.split(','))
            .map(|key| key.trim().into())
            .collect(),
        set: metadata.label(KUEUE_SET).filter(|_| is_kueues).cloned().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn declared(metadata: Value) -> Result<Option<(GroupKind, Minimum)>, Form> {
        match membership(&serde_json::from_value(metadata).unwrap(), &Spec::default()) {
            Ok(found) => Ok(found.map(|found| (found.gang.group.kind, found.minimum))),
            Err(Obstacle::Annotation { expected, .. }) => Err(expected),
            Err(other) => panic!("{other:?}"),
        }
    }

    fn owned(api_version: &str, kind: &str, key: &str, value: &str) -> Value {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "o", "uid": "u", "controller": true});
        json!({"annotations": {key: value}, "ownerReferences": [owner]})
    }

    #[test]
    fn the_native_form_needs_a_minimum_that_weir_can_know() {
        let of =
            |api_version, value| declared(owned(api_version, "Job", "weir/gang-minimum", value));
        assert_eq!(of("batch/v1", "all"), Ok(Some((GroupKind::Job, Minimum::All))));
        assert_eq!(of("batch/v1", "most"), Err(Form::CountOrAll));
        assert_eq!(of("batch.volcano.sh/v1alpha1", "all"), Err(Form::Count));
        assert_eq!(
            of("batch.volcano.sh/v1alpha1", "3"),
            Ok(Some((GroupKind::Controller, Minimum::Count(3))))
        );
        assert_eq!(declared(json!({"labels": {"weir/gang": "g"}})), Err(Form::Count));
        assert_eq!(declared(json!({"annotations": {"weir/gang-minimum": "2"}})), Err(Form::InGang));
        assert_eq!(
            declared(json!({"annotations": {"weir/required-topology": "rack"}})),
            Err(Form::InGang)
        );
        assert_eq!(declared(json!({"annotations": {KUEUE_REQUIRED: "rack"}})), Ok(None));
    }

    #[test]
    fn a_percentage_that_poseidon_ignores_makes_no_gang() {
        let of = |kind, value| declared(owned("apps/v1", kind, POSEIDON, value));
        assert_eq!(of("ReplicaSet", "75"), Ok(Some((GroupKind::ReplicaSet, Minimum::Percent(75)))));
        for (kind, value) in [
            ("ReplicaSet", "101"),
            ("ReplicaSet", "7.5"),
            ("ReplicaSet", "-5"),
            ("StatefulSet", "75"),
        ] {
            assert_eq!(of(kind, value), Ok(None), "{kind} {value}");
        }
    }
}
