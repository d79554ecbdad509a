//! The features that a node must declare to run a pod, as kube-scheduler infers them from the pod's spec.

use model::Text;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Spec;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RestartRule {
    action: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    bind_mount_options: Vec<IgnoredAny>,
}

pub fn needed(spec: &Spec) -> Vec<&'static str> {
    let containers = || spec.containers.iter().chain(&spec.init_containers);
    let mut rules = containers().flat_map(|one| &one.restart_policy_rules);
    let mut mounts = containers().flat_map(|one| &one.volume_mounts);
    let features = [
        (
            "RestartAllContainersOnContainerExits",
            rules.any(|rule| rule.action == "RestartAllContainers"),
        ),
        ("UserNamespacesHostNetworkSupport", spec.host_network && spec.host_users == Some(false)),
        ("VolumeBindMountOptions", mounts.any(|mount| !mount.bind_mount_options.is_empty())),
    ];
    features.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect()
}
