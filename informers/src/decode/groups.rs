//! The objects that say how large a gang is. Each becomes the same [`Group`].

use std::collections::BTreeMap;

use model::{
    Change, Group, GroupKey, GroupKind, Obstacle, Resources, Text, TopologyConstraint, Uid,
};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::quantity::ResourceList;
use super::retries::FailurePolicy;
use super::{Kind, Metadata, Presence, declaration};

/// Marks a Volcano PodGroup as weir's, since a PodGroup names no scheduler.
const OPT_IN: &str = "weir/managed";

/// The spec of a kind of group object, with all that differs between those kinds.
pub trait Spec: DeserializeOwned + Default + 'static {
    const GROUP: &str;
    const KIND: &str = "PodGroup";
    const PLURAL: &str = "podgroups";
    const VERSIONS: &[&str];
    const PRESENCE: Presence = Presence::Discovered;
    const AS: GroupKind;

    fn group(self, status: Status) -> Group;
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<S> {
    metadata: Metadata,
    spec: S,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: Text,
    succeeded: u32,
    failed: u32,
    /// A list of ranges, such as `1,3-5`.
    failed_indexes: Text,
    start_time: Option<jiff::Timestamp>,
}

impl<S: Spec> Kind for Object<S> {
    const GROUP: &str = S::GROUP;
    const KIND: &str = S::KIND;
    const PLURAL: &str = S::PLURAL;
    const VERSIONS: &[&str] = S::VERSIONS;
    const PRESENCE: Presence = S::PRESENCE;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        change::<S>(&self.metadata, self.spec.group(self.status))
    }

    fn gone(path: Text) -> Change {
        let (namespace, name) = path.split_once('/').unwrap_or_default();
        Change::Group(
            GroupKey { kind: S::AS, namespace: namespace.into(), name: name.into() },
            None,
        )
    }

    fn unreadable(metadata: &Metadata, _: &Value, cause: &str) -> Change {
        change::<S>(
            metadata,
            Group { obstacle: Some(Obstacle::Unreadable(cause.into())), ..Group::default() },
        )
    }
}

fn change<S: Spec>(metadata: &Metadata, group: Group) -> Change {
    let (declaration, obstacle) =
        if S::AS.is_controller() { declaration::of_controller(metadata) } else { (None, None) };
    let group = Group {
        uid: Uid(metadata.uid.clone()),
        generation: metadata.generation,
        created: metadata.creation_timestamp.map_or(i64::MAX, |time| time.as_second()),
        declaration,
        controller: (metadata.controller().filter(|_| S::AS == GroupKind::Job))
            .map(|owner| (owner.kind.clone(), owner.name.clone())),
        obstacle: group.obstacle.or(obstacle),
        is_opted_in: metadata.either(OPT_IN).is_some_and(|value| value == "true"),
        ..group
    };
    let key =
        GroupKey { kind: S::AS, namespace: metadata.namespace(), name: metadata.name.clone() };
    Change::Group(key, Some(Box::new(group)))
}

fn count(number: i64) -> u32 {
    number.clamp(0, i32::MAX.into()) as u32
}

/// How many indexes a list of ranges has.
fn indexes(list: &str) -> i64 {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(i64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').filter_map(size).sum()
}

/// Reads `minResources`, without the ResourceQuota names that Volcano's Job controller adds and no node offers.
fn resources(list: ResourceList) -> Resources {
    let is_of_quota = |name: &str| {
        ["count/", "limits.", "requests."].iter().any(|prefix| name.starts_with(prefix))
    };
    let real = list.into_iter().filter(|(name, _)| !is_of_quota(name));
    real.map(|(name, quantity)| (quantity.amount(&name), name))
        .map(|(amount, name)| (name, amount))
        .collect()
}

/// The PodGroup of scheduler-plugins.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coscheduling {
    min_member: i64,
    min_resources: ResourceList,
    schedule_timeout_seconds: i64,
}

impl Spec for Coscheduling {
    const GROUP: &str = "scheduling.x-k8s.io";
    const VERSIONS: &[&str] = &["v1alpha1"];
    const AS: GroupKind = GroupKind::Coscheduling;

    fn group(self, _: Status) -> Group {
        Group {
            size: count(self.min_member),
            resources: resources(self.min_resources),
            timeout: Some(self.schedule_timeout_seconds).filter(|&seconds| seconds > 0),
            ..Group::default()
        }
    }
}

/// The PodGroup of scheduler-plugins, in the API group that it had up to v0.24.
#[derive(Default, Deserialize)]
pub struct OldCoscheduling(Coscheduling);

impl Spec for OldCoscheduling {
    const GROUP: &str = "scheduling.sigs.k8s.io";
    const VERSIONS: &[&str] = Coscheduling::VERSIONS;
    const AS: GroupKind = Coscheduling::AS;

    fn group(self, status: Status) -> Group {
        self.0.group(status)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volcano {
    min_member: i64,
    min_task_member: BTreeMap<Text, i64>,
    min_resources: ResourceList,
    queue: Text,
    priority_class_name: Text,
    network_topology: NetworkTopology,
    sub_group_policy: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkTopology {
    mode: Text,
    highest_tier_allowed: Option<i64>,
    highest_tier_name: Text,
}

impl Spec for Volcano {
    const GROUP: &str = "scheduling.volcano.sh";
    const VERSIONS: &[&str] = &["v1beta1"];
    const AS: GroupKind = GroupKind::Volcano;

    fn group(self, status: Status) -> Group {
        let size = count(self.min_member);
        let mut roles: BTreeMap<_, _> =
            self.min_task_member.into_iter().map(|(role, pods)| (role, count(pods))).collect();
        // As in Volcano, the roles' minimums are ignored if they add up to more than the gang's.
        if roles.values().map(|&pods| u64::from(pods)).sum::<u64>() > size.into() {
            roles.clear();
        }
        let NetworkTopology { mode, highest_tier_allowed, highest_tier_name } =
            self.network_topology;
        let has_tiers =
            mode != "soft" && (highest_tier_allowed.is_some() || !highest_tier_name.is_empty());
        Group {
            size,
            roles,
            resources: resources(self.min_resources),
            queue: (!self.queue.is_empty()).then_some(self.queue),
            priority_class: self.priority_class_name,
            phase: status.phase,
            obstacle: unsupported([
                (has_tiers, "a hard spec.networkTopology"),
                (!self.sub_group_policy.is_empty(), "spec.subGroupPolicy"),
            ]),
            ..Group::default()
        }
    }
}

fn unsupported(rules: [(bool, &str); 2]) -> Option<Obstacle> {
    rules
        .into_iter()
        .find(|(is_used, _)| *is_used)
        .map(|(_, rule)| Obstacle::Unsupported(rule.into()))
}

/// The PodGroup of Kubernetes 1.36 and later.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Upstream {
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    priority_class_name: Text,
    priority: Option<i32>,
    preemption_policy: Text,
    /// A string in 1.36, an object after.
    disruption_mode: Value,
    resource_claims: Vec<IgnoredAny>,
    parent_composite_pod_group_name: Text,
}

/// A scheduling policy. Without `gang` it is `basic`, which has no minimum.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<TopologyKey>,
}

#[derive(Deserialize)]
struct TopologyKey {
    key: Text,
}

impl Spec for Upstream {
    const GROUP: &str = "scheduling.k8s.io";
    const VERSIONS: &[&str] = &["v1", "v1beta1", "v1alpha3", "v1alpha2"];
    const AS: GroupKind = GroupKind::Upstream;

    fn group(self, _: Status) -> Group {
        Group {
            size: count(self.scheduling_policy.gang.min_count),
            topology: TopologyConstraint {
                required: self
                    .scheduling_constraints
                    .topology
                    .into_iter()
                    .next()
                    .map(|one| one.key),
                ..TopologyConstraint::default()
            },
            priority_class: self.priority_class_name,
            priority: self.priority,
            never_preempts: self.preemption_policy == "Never",
            is_evicted_whole: self.disruption_mode == "PodGroup"
                || self.disruption_mode["all"].is_object(),
            obstacle: unsupported([
                (!self.resource_claims.is_empty(), "spec.resourceClaims"),
                (!self.parent_composite_pod_group_name.is_empty(), "a CompositePodGroup"),
            ]),
            ..Group::default()
        }
    }
}

/// The Workload of Kubernetes 1.35. In later releases a Workload holds only templates.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Workload {
    pod_groups: Vec<NamedPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedPolicy {
    name: Text,
    policy: Policy,
}

impl Spec for Workload {
    const GROUP: &str = "scheduling.k8s.io";
    const KIND: &str = "Workload";
    const PLURAL: &str = "workloads";
    const VERSIONS: &[&str] = &["v1alpha1"];
    const AS: GroupKind = GroupKind::Workload;

    fn group(self, _: Status) -> Group {
        let minimum = |group: NamedPolicy| (group.name, count(group.policy.gang.min_count));
        Group { roles: self.pod_groups.into_iter().map(minimum).collect(), ..Group::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    parallelism: Option<i64>,
    completions: Option<i64>,
    active_deadline_seconds: Option<i64>,
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    pod_failure_policy: FailurePolicy,
    suspend: bool,
    template: PodTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    scheduler_name: Text,
}

impl Spec for Job {
    const GROUP: &str = "batch";
    const KIND: &str = "Job";
    const PLURAL: &str = "jobs";
    const VERSIONS: &[&str] = &["v1"];
    const PRESENCE: Presence = Presence::Optional;
    const AS: GroupKind = GroupKind::Job;

    fn group(self, status: Status) -> Group {
        let started = status.start_time.map(|time| time.as_second());
        Group {
            size: count(self.parallelism.unwrap_or(1).min(self.completions.unwrap_or(i64::MAX))),
            succeeded: status.succeeded,
            suspended_for: self.suspend.then_some(self.template.spec.scheduler_name),
            failed_indexes: count(indexes(&status.failed_indexes)),
            completions: self.completions.map(count),
            retries: self.pod_failure_policy.retries(
                self.backoff_limit,
                self.backoff_limit_per_index,
                status.failed,
            ),
            deadline: self.active_deadline_seconds.map(|seconds| (seconds, started)),
            ..Group::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    replicas: Option<i64>,
}

impl Spec for ReplicaSet {
    const GROUP: &str = "apps";
    const KIND: &str = "ReplicaSet";
    const PLURAL: &str = "replicasets";
    const VERSIONS: &[&str] = &["v1"];
    const PRESENCE: Presence = Presence::Optional;
    const AS: GroupKind = GroupKind::ReplicaSet;

    fn group(self, _: Status) -> Group {
        Group { size: count(self.replicas.unwrap_or(1)), ..Group::default() }
    }
}

/// Decodes a group from the API server's reply to a GET of that one object.
pub fn read_group(kind: GroupKind, object: &Value) -> Option<Group> {
    let decode = match kind {
        GroupKind::Job => super::decode::<Object<Job>>,
        GroupKind::ReplicaSet => super::decode::<Object<ReplicaSet>>,
        GroupKind::Coscheduling => super::decode::<Object<Coscheduling>>,
        GroupKind::Volcano => super::decode::<Object<Volcano>>,
        GroupKind::Upstream => super::decode::<Object<Upstream>>,
        GroupKind::Workload => super::decode::<Object<Workload>>,
        GroupKind::Label | GroupKind::Controller => return None,
    };
    match decode(&object.to_string()).change {
        Change::Group(_, group) => group.map(|group| *group),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn group(kind: GroupKind, spec: Value) -> Group {
        read_group(kind, &json!({"metadata": {"name": "g"}, "spec": spec})).unwrap()
    }

    #[test]
    fn volcanos_roles_and_resources_are_read_as_volcano_does() {
        let listed = json!({"cpu": 2, "requests.cpu": 2, "limits.cpu": 4, "count/pods": 3});
        let spec = |minimum| json!({"minMember": minimum, "minTaskMember": {"a": 1, "b": 2}, "minResources": listed});
        let fitting = group(GroupKind::Volcano, spec(3));
        assert_eq!(
            (fitting.roles.len(), fitting.resources),
            (2, [("cpu", 2000)].into_iter().collect())
        );
        assert!(group(GroupKind::Volcano, spec(2)).roles.is_empty());
        let tiers = |mode| {
            group(
                GroupKind::Volcano,
                json!({"networkTopology": {"mode": mode, "highestTierAllowed": 1}}),
            )
        };
        assert_eq!(
            [tiers("hard"), tiers("soft")].map(|group| group.obstacle.is_some()),
            [true, false]
        );
    }

    #[test]
    fn both_shapes_of_the_upstream_disruption_mode_are_read() {
        let modes = [json!("PodGroup"), json!({"all": {}}), json!("Pod"), json!({"single": {}})];
        let is_whole =
            |mode| group(GroupKind::Upstream, json!({"disruptionMode": mode})).is_evicted_whole;
        assert_eq!(modes.map(is_whole), [true, true, false, false]);
    }

    #[test]
    fn a_job_runs_no_more_pods_than_it_completes_and_an_odd_group_says_why() {
        assert_eq!(group(GroupKind::Job, json!({"parallelism": 8, "completions": 3})).size, 3);
        assert_eq!(group(GroupKind::Coscheduling, json!({"minMember": -4})).size, 0);
        let odd = group(GroupKind::Coscheduling, json!({"minResources": {"cpu": "lots"}}));
        assert!(
            matches!(odd.obstacle, Some(Obstacle::Unreadable(cause)) if cause.contains("minResources"))
        );
    }
}
