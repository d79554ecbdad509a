//! Builders that keep a scenario to a few lines, and `check`, which every scenario goes through.

use std::collections::BTreeMap;
use std::sync::Arc;

use cache::Cache;
use model::*;

use crate::judge;

pub const GPU: &str = "example.com/gpu";
pub const HOST: &str = "host";
pub const ZONE: &str = "zone";

#[derive(Clone)]
pub struct N(pub Node);

#[derive(Clone)]
pub struct P(pub Pod);

fn with(resources: &Resources, name: &str, amount: u64) -> Resources {
    let old = resources.iter().map(|(name, amount)| (name.clone(), amount));
    old.chain([(name.into(), amount)]).collect()
}

fn labelled(labels: &Labels, key: &str, value: &str) -> Labels {
    let old = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    old.chain([(key, value)]).collect()
}

pub fn node(name: &str, cpu: u64) -> N {
    N(Node { name: name.into(), ..Node::default() })
        .label(HOST, name)
        .has("cpu", cpu)
        .has("pods", 110)
}

/// Nodes named `n0`, `n1` and so on, in the zones `z0`, `z1` and so on by turns.
pub fn nodes(count: usize, cpu: u64, zones: usize) -> Vec<N> {
    let node = |at: usize| node(&format!("n{at}"), cpu).label(ZONE, &format!("z{}", at % zones));
    (0..count).map(node).collect()
}

/// A pod labelled `app` with its name.
pub fn pod(name: &str, cpu: u64) -> P {
    let pod = Pod {
        name: name.into(),
        namespace: "ns".into(),
        scheduler: Some("weir".into()),
        ..Pod::default()
    };
    P(pod).label("app", name).asks("cpu", cpu).asks("pods", 1)
}

pub fn term(app: &str, key: &str) -> Term {
    let labels = Some(Selector(vec![Requirement::equals("app", app)]));
    let pods = PodSelector { labels, namespaces: vec!["ns".into()], namespace_labels: None };
    Term { pods: Arc::new(pods), topology_key: key.into() }
}

pub fn spread(app: &str, key: &str, max_skew: u32) -> Spread {
    let term = term(app, key);
    Spread {
        term,
        max_skew,
        min_domains: 1,
        required: true,
        honors_affinity: true,
        honors_taints: false,
    }
}

impl N {
    pub fn has(mut self, resource: &str, amount: u64) -> Self {
        self.0.allocatable = with(&self.0.allocatable, resource, amount);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.labels = labelled(&self.0.labels, key, value);
        self
    }

    pub fn taint(mut self, key: &str, effect: TaintEffect) -> Self {
        self.0.taints.push(Taint { key: key.into(), value: "".into(), effect });
        self
    }
}

impl P {
    pub fn shape(mut self, edit: impl FnOnce(&mut Shape)) -> Self {
        edit(Arc::make_mut(&mut self.0.shape));
        self
    }

    pub fn asks(self, resource: &str, amount: u64) -> Self {
        self.shape(|shape| shape.requests = with(&shape.requests, resource, amount))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.labels = labelled(&self.0.labels, key, value);
        self
    }

    pub fn priority(self, priority: i32) -> Self {
        Self(Pod { priority, ..self.0 })
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self(Pod { namespace: namespace.into(), ..self.0 })
    }

    pub fn on(self, node: &str) -> Self {
        Self(Pod { node: Some(node.into()), ..self.0 })
    }

    pub fn terminating(self) -> Self {
        Self(Pod { terminating: true, ..self.0 })
    }

    pub fn only(self, key: &str, values: &[impl AsRef<str>]) -> Self {
        let values = values.iter().map(|value| value.as_ref().into()).collect();
        let requirement = Requirement { key: key.into(), operator: Operator::In, values };
        self.shape(|shape| shape.node_rules.selector.0.push(requirement))
    }

    pub fn tolerates(self, key: &str) -> Self {
        let toleration = Toleration { key: key.into(), values: Tolerates::Any, effect: None };
        self.shape(|shape| shape.node_rules.tolerations.push(toleration))
    }

    pub fn likes(self, weight: u32, key: &str, value: &str) -> Self {
        let term =
            NodeTerm { labels: Selector(vec![Requirement::equals(key, value)]), fields: vec![] };
        self.shape(|shape| shape.node_rules.preferred.push((weight, term)))
    }

    pub fn listens(self, port: u16) -> Self {
        self.shape(|shape| {
            shape.host_ports.push(HostPort { port, protocol: "TCP".into(), address: None })
        })
    }

    pub fn near(self, app: &str, key: &str) -> Self {
        self.shape(|shape| shape.affinity.push(term(app, key)))
    }

    pub fn apart(self, app: &str, key: &str) -> Self {
        self.shape(|shape| shape.anti_affinity.push(term(app, key)))
    }

    pub fn leans(self, weight: i32, app: &str, key: &str) -> Self {
        self.shape(|shape| shape.preferred.push((weight, term(app, key))))
    }

    pub fn spreads(self, spread: Spread) -> Self {
        self.shape(|shape| shape.spreads.push(spread))
    }

    pub fn with(mut self, edit: impl FnOnce(&mut Pod)) -> Self {
        edit(&mut self.0);
        self
    }

    /// A member of the gang with its own name.
    pub fn gang(self, minimum: u32) -> Self {
        let name = self.0.name.clone();
        self.of_gang(&name, minimum)
    }

    pub fn of_gang(self, name: &str, minimum: u32) -> Self {
        self.member(GroupKind::Label, name, Minimum::Count(minimum))
    }

    /// A member of a Volcano PodGroup.
    pub fn of_group(self, name: &str) -> Self {
        self.member(GroupKind::Volcano, name, Minimum::All)
    }

    fn member(self, kind: GroupKind, name: &str, minimum: Minimum) -> Self {
        let gang =
            GangKey::of(GroupKey { kind, namespace: self.0.namespace.clone(), name: name.into() });
        self.with(|pod| {
            pod.gang = Some(Arc::new(Membership { gang, minimum, ..Membership::default() }))
        })
    }

    pub fn says(self, edit: impl FnOnce(&mut Membership)) -> Self {
        self.with(|pod| edit(Arc::make_mut(pod.gang.as_mut().unwrap())))
    }

    pub fn within(self, key: &str) -> Self {
        self.says(|member| member.topology.required = Some(key.into()))
    }

    pub fn runs_for(self, seconds: i64) -> Self {
        self.with(|pod| pod.runtime = Some(seconds))
    }

    /// A pod of the Job with its own name.
    pub fn of_job(self) -> Self {
        let name = self.0.name.clone();
        let owner = Owner {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            uid: Uid(name.clone()),
            name,
        };
        self.with(|pod| pod.owner = Some(owner.into()))
    }

    /// A pod of a Job that says so. Whether the Job survives an eviction is up to its group.
    pub fn restartable(self) -> Self {
        self.of_job().with(|pod| pod.is_restartable = Some(true))
    }

    /// It was created so many seconds after it enters a world.
    pub fn later(self, seconds: i64) -> Self {
        self.with(|pod| pod.created = seconds)
    }

    pub fn queue(self, name: &str) -> Self {
        self.with(|pod| pod.queue = QueueName::Own(name.into()))
    }

    pub fn mounts(self, claims: &[&str]) -> Self {
        let mounts = claims.iter().map(|&key| Mount::Claim { key: key.into(), owner: None });
        self.shape(|shape| shape.has_volumes = true).with(|pod| pod.mounts = mounts.collect())
    }

    /// The pod as it enters a world. What it says of its creation counts from `now`.
    pub fn created(self, number: usize, now: i64) -> Pod {
        let Self(pod) = self;
        let (uid, started) = (Uid(format!("{number:05}").into()), pod.node.as_ref().map(|_| now));
        Pod {
            uid,
            created: pod.created + now,
            started: pod.started.or(started),
            is_ready: true,
            ..pod
        }
    }

    pub fn times(self, count: usize) -> Vec<Self> {
        vec![self; count]
    }
}

pub struct Scene {
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
    pub namespaces: BTreeMap<Text, Labels>,
}

impl Scene {
    /// Earlier pods are older. Pods may share a name: the UID tells them apart.
    pub fn new(nodes: impl IntoIterator<Item = N>, pods: impl IntoIterator<Item = P>) -> Self {
        let number = |(at, P(pod))| Pod { uid: Uid(format!("{at}").into()), created: at, ..pod };
        Self {
            nodes: nodes.into_iter().map(|node| node.0).collect(),
            pods: (0..).zip(pods).map(number).collect(),
            namespaces: BTreeMap::new(),
        }
    }

    pub fn changes(&self) -> Vec<Change> {
        let nodes = self.nodes.iter().cloned().map(Change::Node);
        nodes.chain(self.pods.iter().cloned().map(Change::Pod)).collect()
    }

    pub fn cache(&self) -> Cache {
        self.changes().into_iter().collect()
    }

    #[track_caller]
    pub fn plan(&self, policy: &Policy) -> Outcome {
        let cache = self.cache();
        let plan = planner::plan(&cache, policy, 0);
        assert_eq!(judge::verdict(self, &cache, &plan), Ok(()));
        Outcome { plan, nodes: self.nodes.clone() }
    }
}

pub fn without_evictions() -> Policy {
    Policy {
        preemption: PreemptionPolicy { enabled: false, ..Default::default() },
        ..Policy::default()
    }
}

#[track_caller]
pub fn check(nodes: impl IntoIterator<Item = N>, pods: impl IntoIterator<Item = P>) -> Outcome {
    Scene::new(nodes, pods).plan(&Policy::default())
}

/// Why a pod that waits in the cache is left waiting by a plan that was made from that cache.
pub fn reason_of<'a>(cache: &Cache, plan: &'a Plan, pod: &Pod) -> Option<&'a Reason> {
    plan.reason(cache.pod_set_of(&pod.uid)?, &pod.uid)
}

/// How many placements followed a flow.
pub fn by_flow(plan: &Plan) -> usize {
    plan.placements.iter().filter(|placement| placement.follows_flow).count()
}

pub struct Outcome {
    pub plan: Plan,
    nodes: Vec<Node>,
}

impl Outcome {
    pub fn placed(&self) -> usize {
        self.plan.placements.len()
    }

    /// The nodes of the pods with this name, sorted.
    pub fn nodes_of(&self, name: &str) -> Vec<&str> {
        let placements = self.plan.placements.iter().filter(|placement| placement.pod.name == name);
        let mut nodes: Vec<_> = placements.map(|placement| placement.node.as_str()).collect();
        nodes.sort();
        nodes
    }

    /// How many pods with this name each domain got, for those that got any.
    pub fn counts(&self, name: &str, key: &str) -> Vec<usize> {
        let mut counts = BTreeMap::new();
        for name in self.nodes_of(name) {
            let node = self.nodes.iter().find(|node| node.name == name).unwrap();
            *counts.entry(node.labels.get(key)).or_default() += 1;
        }
        counts.into_values().collect()
    }

    /// The reason of the one pod set that waits.
    pub fn reason(&self) -> String {
        assert_eq!(self.plan.reasons.len(), 1);
        self.plan.reasons.values().map(Reason::to_string).collect()
    }
}
