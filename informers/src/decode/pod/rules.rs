//! A pod's rules about nodes and about other pods.

use std::sync::Arc;

use model::{
    HostPort, NodeRules, Operator, PodSelector, Requirement, Selector, Shape, Spread, TaintEffect,
    Term, Text, Tolerates,
};
use serde::Deserialize;
use serde::de::IntoDeserializer;

use super::{Spec, Status, requests};
use crate::decode::selector::{LabelSelector, NodeSelector, NodeSelectorTerm};
use crate::decode::{Metadata, is_unapplied};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Wishes<Option<NodeSelector>, PreferredNodes>,
    pod_affinity: Wishes<Vec<PodTerm>, PreferredPods>,
    pod_anti_affinity: Wishes<Vec<PodTerm>, PreferredPods>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Wishes<R: Default, P: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: R,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<P>,
}

#[derive(Debug, Default, Deserialize)]
struct PreferredNodes {
    weight: u8,
    #[serde(default)]
    preference: NodeSelectorTerm,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PreferredPods {
    weight: u8,
    pod_affinity_term: PodTerm,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodTerm {
    topology_key: Text,
    label_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    namespaces: Vec<Text>,
    #[serde(default)]
    match_label_keys: Vec<Text>,
    #[serde(default)]
    mismatch_label_keys: Vec<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    topology_key: Text,
    max_skew: std::num::NonZeroU32,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<LabelSelector>,
    min_domains: Option<u32>,
    node_affinity_policy: Option<NodePolicy>,
    node_taints_policy: Option<NodePolicy>,
    #[serde(default)]
    match_label_keys: Vec<Text>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Debug, PartialEq, Deserialize)]
enum NodePolicy {
    Honor,
    Ignore,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: Text,
    operator: Text,
    value: Text,
    effect: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    container_port: u16,
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: Text,
    protocol: Text,
}

/// The only node that the rules allow, if they name one by its name or its hostname label.
pub fn only_node(rules: &NodeRules) -> Option<Text> {
    let term =
        rules.affinity.as_deref().and_then(|terms| terms.first().filter(|_| terms.len() == 1));
    let on_labels = rules.selector.0.iter().chain(term.into_iter().flat_map(|term| &term.labels.0));
    let on_hostname = on_labels.filter(|one| one.key == model::Node::HOSTNAME);
    let mut naming = term.into_iter().flat_map(|term| &term.fields).chain(on_hostname);
    naming
        .find(|one| one.operator == Operator::In && one.values.len() == 1)?
        .values
        .first()
        .cloned()
}

pub fn shape(spec: Spec, status: &Status, owner: &Metadata) -> Shape {
    let (is_best_effort, features) =
        (requests::is_best_effort(&spec, status), super::features::needed(&spec));
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
    let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = spec.affinity;
    let terms = |terms: Vec<PodTerm>| terms.into_iter().map(|term| term.resolve(owner)).collect();
    let weighted = |sign: i32| {
        move |wish: PreferredPods| {
            (sign * i32::from(wish.weight), wish.pod_affinity_term.resolve(owner))
        }
    };
    let near = pod_affinity.preferred.into_iter().map(weighted(1));
    let away = pod_anti_affinity.preferred.into_iter().map(weighted(-1));
    let shape = Shape {
        host_ports: ports.filter_map(|port| port.on_host(spec.host_network)).collect(),
        affinity: terms(pod_affinity.required),
        anti_affinity: terms(pod_anti_affinity.required),
        preferred: near.chain(away).collect(),
        ..Shape::default()
    };
    let preferred = node_affinity.preferred.into_iter();
    let spreads = spec.topology_spread_constraints.into_iter();
    let node_rules = NodeRules {
        selector: LabelSelector { match_labels: spec.node_selector, ..Default::default() }.into(),
        affinity: node_affinity.required.map(NodeSelector::terms),
        preferred: preferred.map(|wish| (wish.weight.into(), wish.preference.into())).collect(),
        tolerations: spec.tolerations.into_iter().filter_map(Toleration::resolve).collect(),
        os: spec.os.map(|os| os.name),
        features,
        is_best_effort,
        is_critical: spec.priority >= NodeRules::CRITICAL_PRIORITY,
    };
    Shape { node_rules, spreads: spreads.map(|spread| spread.resolve(owner)).collect(), ..shape }
}

impl PodTerm {
    fn resolve(mut self, owner: &Metadata) -> Term {
        let mut labels = self.label_selector.map(Selector::from);
        // The API server merges these keys at creation; the owner's labels may have changed since.
        if is_unapplied(&owner.uid) {
            narrow(&mut labels, owner, &self.match_label_keys, Operator::In);
            narrow(&mut labels, owner, &self.mismatch_label_keys, Operator::NotIn);
        }
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(owner.namespace());
        }
        let namespace_labels = self.namespace_selector.map(Selector::from);
        let pods = PodSelector { labels, namespaces: self.namespaces, namespace_labels };
        Term { pods: Arc::new(pods), topology_key: self.topology_key }
    }
}

impl SpreadConstraint {
    fn resolve(self, owner: &Metadata) -> Spread {
        let mut labels = self.label_selector.map(Selector::from);
        // API servers before 1.34 leave the merging of `matchLabelKeys` to the scheduler.
        narrow(&mut labels, owner, &self.match_label_keys, Operator::In);
        // Unlike in affinity, an empty selector counts no pod.
        labels.take_if(|selector| selector.0.is_empty());
        let pods =
            PodSelector { labels, namespaces: vec![owner.namespace()], namespace_labels: None };
        Spread {
            term: Term { pods: Arc::new(pods), topology_key: self.topology_key },
            max_skew: self.max_skew.get(),
            min_domains: self.min_domains.unwrap_or(1),
            required: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            honors_affinity: self.node_affinity_policy != Some(NodePolicy::Ignore),
            honors_taints: self.node_taints_policy == Some(NodePolicy::Honor),
        }
    }
}

/// Adds a requirement on the owner's own value of each key that it has.
fn narrow(selector: &mut Option<Selector>, owner: &Metadata, keys: &[Text], operator: Operator) {
    let Some(Selector(requirements)) = selector else { return };
    for (key, value) in keys.iter().filter_map(|key| owner.labels.get_key_value(key)) {
        let requirement = Requirement { key: key.clone(), operator, values: vec![value.clone()] };
        if !requirements.contains(&requirement) {
            requirements.push(requirement);
        }
    }
}

impl Toleration {
    /// Converts the toleration. `None` if it tolerates nothing, as with an unknown operator or effect.
    pub fn resolve(self) -> Option<model::Toleration> {
        let values = match self.operator.as_str() {
            "" | "Equal" => Tolerates::Equal(self.value),
            "Exists" => Tolerates::Any,
            "Gt" => Tolerates::Above(self.value.parse().ok()?),
            "Lt" => Tolerates::Below(self.value.parse().ok()?),
            _ => return None,
        };
        let effect = (!self.effect.is_empty()).then(|| {
            let name = self.effect.as_str().into_deserializer();
            TaintEffect::deserialize(name).map_err(|_: serde::de::value::Error| ())
        });
        Some(model::Toleration { key: self.key, values, effect: effect.transpose().ok()? })
    }
}

impl Port {
    fn on_host(&self, host_network: bool) -> Option<HostPort> {
        let port =
            if host_network && self.host_port == 0 { self.container_port } else { self.host_port };
        (port > 0).then(|| HostPort {
            port,
            protocol: if self.protocol.is_empty() { "TCP".into() } else { self.protocol.clone() },
            address: (!matches!(&*self.host_ip, "" | "0.0.0.0")).then(|| self.host_ip.clone()),
        })
    }
}
