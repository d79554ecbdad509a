//! The ways in which a pod declares its gang, and its role in that gang.

use std::sync::Arc;

use model::{Form, GangKey, GroupKey, GroupKind, Membership, Minimum, Obstacle, Text};
use serde::Deserialize;

use super::Spec;
use crate::decode::declaration::{
    self, GANG_MINIMUM, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, invalid,
};
use crate::decode::{Metadata, Reference};

const NATIVE: &str = "weir/gang";
const VOLCANO: [&str; 2] = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
const VOLCANO_ROLE: &str = "volcano.sh/task-spec";
const COSCHEDULING: [&str; 2] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// Pairs of keys by which other schedulers give a gang's name and minimum on the pod, with no group object.
const PAIRS: [[&str; 2]; 5] = [
    ["pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io/min-available"],
    ["pod-group.scheduling.x-k8s.io/name", "pod-group.scheduling.x-k8s.io/min-available"],
    ["kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"],
    ["gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available"],
    ["armadaproject.io/gangId", "armadaproject.io/gangCardinality"],
];
const POSEIDON: &str = "firmament-gang-scheduling";
/// Annotations that mark a gang whose minimum is in a place that weir does not read, each with its description.
const UNSUPPORTED: [(&str, &str); 2] = [
    ("pod-group-name", "a PodGroup of KAI"),
    ("yunikorn.apache.org/task-group-name", "a task group of YuniKorn"),
];
/// In seconds: how long after its scheduled time a CronJob's run may still make pods.
const LONGEST_RUN: i64 = 366 * 86_400;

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

/// A gang as a pod declares it: kind, name, instance and minimum.
type Declared = (GroupKind, Text, Text, Minimum);

pub fn membership(metadata: &Metadata, spec: &Spec) -> Result<Option<Membership>, Obstacle> {
    unsupported_topology(metadata).map_or(Ok(()), Err)?;
    let member = |(kind, name, instance, minimum): Declared| Membership {
        gang: GangKey { group: GroupKey { kind, namespace: metadata.namespace(), name }, instance },
        minimum,
        role: metadata
            .either(VOLCANO_ROLE)
            .filter(|_| kind == GroupKind::Volcano)
            .cloned()
            .unwrap_or_default(),
        topology: declaration::topology(metadata),
        ..Membership::default()
    };
    if metadata.label(NATIVE).is_some() || metadata.either(GANG_MINIMUM).is_some() {
        return Ok(of_minimum(metadata)?.map(member));
    }
    let other = of_others(metadata).and_then(|declared| match declared {
        Some(declared) => Ok(Some(member(declared))),
        None => Ok(of_topology(metadata)?
            .map(|declared| Membership { is_implied: true, ..member(declared) })),
    });
    match of_upstream(spec) {
        Some(declared) => Ok(Some(Membership {
            otherwise: other.ok().flatten().map(Arc::new),
            ..member(declared)
        })),
        None => other,
    }
}

pub fn leads(metadata: &Metadata) -> bool {
    LEADERS.iter().any(|(key, values)| {
        metadata.label(key).is_some_and(|value| values.contains(&value.as_str()))
    })
}

/// Reads a minimum stated on the pod. Its gang is the one that `weir/gang` names, or else the pod's controller's.
fn of_minimum(metadata: &Metadata) -> Result<Option<Declared>, Obstacle> {
    let (label, none) = (metadata.label(NATIVE), Text::default());
    let stated = declaration::minimum(metadata).or(label.map(|_| (GANG_MINIMUM, &none)));
    let Some(stated @ (key, value)) = stated else { return Ok(None) };
    let count = || value.parse().map(Minimum::Count).map_err(|_| invalid(key, value, Form::Count));
    Ok(Some(match (label, metadata.controller()) {
        (Some(name), _) => named(metadata, name, count()?),
        (None, None) => return Err(invalid(key, value, Form::InGang)),
        (None, Some(owner)) if kind_of(owner) == GroupKind::Controller => owned(owner, count()?),
        (None, Some(owner)) => owned(owner, declaration::count_or_all(stated)?),
    }))
}

fn of_upstream(spec: &Spec) -> Option<Declared> {
    if let Some(WorkloadRef { name, pod_group, pod_group_replica_key }) = &spec.workload_ref {
        let instance = format!("{pod_group}/{pod_group_replica_key}").into();
        return Some((GroupKind::Workload, name.clone(), instance, Minimum::Of(pod_group.clone())));
    }
    Some((
        GroupKind::Upstream,
        spec.scheduling_group.as_ref()?.pod_group_name.clone(),
        Text::default(),
        Minimum::All,
    ))
}

/// Reads a gang that is declared with another scheduler's labels or annotations.
fn of_others(metadata: &Metadata) -> Result<Option<Declared>, Obstacle> {
    for (kind, keys) in [(GroupKind::Volcano, VOLCANO), (GroupKind::Coscheduling, COSCHEDULING)] {
        if let Some(name) = keys.into_iter().find_map(|key| metadata.either(key)) {
            return Ok(Some((kind, name.clone(), Text::default(), Minimum::All)));
        }
    }
    for [name_key, key] in PAIRS {
        match (metadata.either(name_key), metadata.either(key)) {
            (None, None) => {}
            (None, Some(value)) => return Err(invalid(key, value, Form::InGang)),
            (Some(name), value) => {
                let value = value.cloned().unwrap_or_default();
                let form =
                    if metadata.annotation(key).is_some() { Form::Count } else { Form::CountLabel };
                let count = value.parse().map_err(|_| invalid(key, &value, form))?;
                return Ok(Some(named(metadata, name, Minimum::Count(count))));
            }
        }
    }
    let declared =
        of_minimum(metadata)?.map_or_else(|| of_poseidon(metadata), |one| Ok(Some(one)))?;
    match UNSUPPORTED
        .iter()
        .find(|(key, _)| declared.is_none() && metadata.annotation(key).is_some())
    {
        Some(&(_, what)) => Err(Obstacle::Unsupported(what.into())),
        None => Ok(declared),
    }
}

fn of_poseidon(metadata: &Metadata) -> Result<Option<Declared>, Obstacle> {
    let Some(value) = metadata.annotation(POSEIDON).filter(|&value| value != "0") else {
        return Ok(None);
    };
    let percent = value.parse().ok().filter(|&percent| percent <= 100);
    let owner =
        metadata.owner_references.first().filter(|owner| kind_of(owner) != GroupKind::Controller);
    let (percent, owner) =
        percent.zip(owner).ok_or_else(|| invalid(POSEIDON, value, Form::Percent))?;
    Ok(Some(owned(owner, Minimum::Percent(percent))))
}

/// The pods of a controller that only ask for a topology keep to it together. A required domain must hold
/// them all, so they also start together where weir knows how many they are.
fn of_topology(metadata: &Metadata) -> Result<Option<Declared>, Obstacle> {
    let topology = declaration::topology(metadata);
    let Some(owner) = metadata.controller().filter(|_| !topology.is_none()) else {
        let mut own = [REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY].into_iter();
        let stray = own.find_map(|key| Some(invalid(key, metadata.either(key)?, Form::InGang)));
        return stray.map_or(Ok(None), Err);
    };
    let is_whole = topology.required.is_some() && kind_of(owner) != GroupKind::Controller;
    Ok(Some(owned(owner, if is_whole { Minimum::All } else { Minimum::Count(1) })))
}

/// Finds a topology rule that weir cannot check. Slices are fine once Kueue has chosen the nodes and named the
/// workload.
fn unsupported_topology(metadata: &Metadata) -> Option<Obstacle> {
    let has_slices = metadata.annotation("kueue.x-k8s.io/podset-slice-required-topology").is_some()
        && metadata.annotation("kueue.x-k8s.io/workload").is_none();
    let has_tiers =
        metadata.annotation("volcano.sh/network-topology-mode").is_some_and(|mode| mode == "hard");
    let what = has_slices
        .then_some("Kueue's pod set slices")
        .or(has_tiers.then_some("a hard network topology of Volcano"));
    Some(Obstacle::Unsupported(what?.into()))
}

/// The gang with a name from a label. Each run of a CronJob is a gang of its own, told apart by the scheduled time, in
/// minutes, that ends its Job's name.
fn named(metadata: &Metadata, name: &Text, minimum: Minimum) -> Declared {
    let run = || {
        let job = metadata.controller().filter(|owner| kind_of(owner) == GroupKind::Job)?;
        let (minutes, created) = (job.name.rsplit_once('-')?.1, metadata.creation_timestamp?);
        let age = created.as_second() - 60 * i64::from(minutes.parse::<u32>().ok()?);
        (-60..LONGEST_RUN).contains(&age).then(|| Text::from(minutes))
    };
    (GroupKind::Label, name.clone(), run().unwrap_or_default(), minimum)
}

fn owned(owner: &Reference, minimum: Minimum) -> Declared {
    (kind_of(owner), owner.name.clone(), owner.uid.clone(), minimum)
}

fn kind_of(owner: &Reference) -> GroupKind {
    GroupKind::of_controller(&owner.api_version, &owner.kind)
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
        assert_eq!(
            declared(json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}})),
            Ok(None)
        );
    }

    #[test]
    fn a_percentage_that_poseidon_would_ignore_is_refused() {
        let of = |kind, value| declared(owned("apps/v1", kind, POSEIDON, value));
        assert_eq!(of("ReplicaSet", "75"), Ok(Some((GroupKind::ReplicaSet, Minimum::Percent(75)))));
        for (kind, value) in [
            ("ReplicaSet", "101"),
            ("ReplicaSet", "7.5"),
            ("ReplicaSet", "-5"),
            ("StatefulSet", "75"),
        ] {
            assert_eq!(of(kind, value), Err(Form::Percent), "{kind} {value}");
        }
    }
}
