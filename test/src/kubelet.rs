//! One simulated kubelet for all nodes. It admits pods as a real one does, by the checker's
//! arithmetic, and then runs, finishes and deletes them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{Stream, StreamExt};
use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::api::{Api, NODES, PODS, pod_path};
use crate::checker::{self, Amounts};
use crate::objects::{Object, object};
use crate::{items, text};

/// A pod annotation: it succeeds after so many seconds. Without it, a pod runs for ever.
pub const RUNS_FOR: &str = "simulated/runs-for";
/// A pod annotation: once deleted, it stays Terminating until it is deleted with no grace period.
pub const LINGERS: &str = "simulated/lingers";

/// A pod annotation: after it has succeeded, the kubelet still counts it, until so many seconds after
/// the kubelet's first rejection. So a scheduler runs into it however late it binds.
pub const HELD_FOR: &str = "simulated/held-for";

/// The exit code of a container that has outlasted its grace period.
const KILLED: u8 = 137;
const RETRY: Duration = Duration::from_millis(200);

/// A node that rejects the pods that request a resource, though it looks healthy.
#[derive(Clone)]
pub struct Defect {
    pub node: String,
    pub resource: &'static str,
    pub reason: &'static str,
}

/// A node, behind the Lease that its kubelet would keep. Any other object comes alone.
pub fn with_lease(node: Object) -> impl Iterator<Item = Object> {
    let lease = || {
        object("coordination.k8s.io/v1", "Lease", checker::name(&node.0))
            .namespace("kube-node-lease")
    };
    (node.0["kind"] == "Node").then(lease).into_iter().chain([node])
}

pub struct Kubelet {
    task: JoinHandle<()>,
    complaints: Arc<Mutex<Vec<String>>>,
    defect: Arc<Mutex<Option<Defect>>>,
}

impl Kubelet {
    /// It sees only the pods that are bound or changed from now on.
    pub async fn start(api: &Api) -> Result<Self> {
        Self::start_for(api, |_| true).await
    }

    /// For some nodes only, whose pods then do not queue behind those of the others.
    pub async fn start_for(
        api: &Api,
        serves: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let events = api.watch::<Value>(PODS).await?;
        let complaints = Arc::<Mutex<Vec<String>>>::default();
        let defect = Arc::<Mutex<Option<Defect>>>::default();
        let mut state = State {
            serves: Box::new(serves),
            defect: defect.clone(),
            held: Vec::new(),
            first_rejection: None,
            api: api.clone(),
            admitted: HashMap::new(),
            seen: HashSet::new(),
            complaints: complaints.clone(),
        };
        let task = tokio::spawn(async move {
            if let Err(error) = state.run(events).await {
                state.complain(format!("the simulated kubelet stopped: {error:#}"));
            }
        });
        Ok(Self { task, complaints, defect })
    }

    pub fn set_defect(&self, defect: Option<Defect>) {
        *self.defect.lock().unwrap() = defect;
    }

    /// The pods that it rejected since the last call, each as `name: reason`.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.complaints.lock().unwrap())
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct State {
    api: Api,
    serves: Box<dyn Fn(&str) -> bool + Send + Sync>,
    /// By UID: the node and what the pod holds there.
    admitted: HashMap<String, (String, Amounts)>,
    /// The same of pods that have finished, and for how long after the first rejection.
    held: Vec<((String, Amounts), Duration)>,
    first_rejection: Option<Instant>,
    seen: HashSet<String>,
    defect: Arc<Mutex<Option<Defect>>>,
    complaints: Arc<Mutex<Vec<String>>>,
}

impl State {
    async fn run(
        &mut self,
        events: impl Stream<Item = Result<Value>> + Send + 'static,
    ) -> Result<()> {
        let mut events = events.boxed();
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                event = events.next() => {
                    let Some(Ok(mut event)) = event else {
                        events = self.relist().await?;
                        continue;
                    };
                    let pod = event["object"].take();
                    if let Some(time) = self.observe(&pod, event["type"] == "DELETED").await? {
                        running.push(async move {
                            tokio::time::sleep(time).await;
                            pod
                        });
                    }
                }
                Some(pod) = running.next() => {
                    self.held.extend(self.admitted.remove(uid(&pod)).zip(seconds(&pod, HELD_FOR)));
                    self.set_status(&pod, ended(&pod, 0)).await?;
                }
            }
        }
    }

    /// After the API server was away: a new watch, behind events for all pods as they are.
    async fn relist(&mut self) -> Result<BoxStream<'static, Result<Value>>> {
        let (watch, pods) = loop {
            if let (Ok(watch), Ok(pods)) =
                (self.api.watch::<Value>(PODS).await, self.api.list(PODS).await)
            {
                break (watch, pods);
            }
            tokio::time::sleep(RETRY).await;
        };
        let live: HashSet<_> =
            pods.iter().filter(|pod| !checker::is_finished(pod)).map(uid).collect();
        self.admitted.retain(|uid, _| live.contains(uid.as_str()));
        Ok(stream::iter(pods).map(|pod| Ok(json!({"object": pod}))).chain(watch).boxed())
    }

    /// Returns how long a pod that it has just started will run, if not for ever.
    async fn observe(&mut self, pod: &Value, deleted: bool) -> Result<Option<Duration>> {
        let annotations = &pod["metadata"]["annotations"];
        let Some(node) = pod["spec"]["nodeName"].as_str().filter(|node| (self.serves)(node)) else {
            return Ok(None);
        };
        if deleted {
            self.seen.remove(uid(pod));
        }
        if deleted || checker::is_finished(pod) {
            self.admitted.remove(uid(pod));
        }
        if deleted {
            return Ok(None);
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            if annotations[LINGERS].is_null() {
                self.admitted.remove(uid(pod));
                self.set_status(pod, ended(pod, KILLED)).await?;
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
                self.insist(Method::DELETE, &pod_path(pod), &options).await;
            }
            return Ok(None);
        }
        if checker::is_finished(pod) {
            return Ok(None);
        }
        if !self.seen.insert(uid(pod).into()) {
            // A resize takes effect once the container's status shows it.
            let held = &pod["status"]["containerStatuses"][0]["allocatedResources"];
            if let Some((_, amounts)) = self.admitted.get_mut(uid(pod)) {
                amounts.extend(checker::amounts(held));
            }
            return Ok(None);
        }
        // Without its Node there is no kubelet to judge the pod, so it just holds its room.
        if let Ok(object) = self.api.get(&format!("{NODES}/{node}")).await
            && let Some((reason, message)) = self.objection(pod, &object)
        {
            self.first_rejection.get_or_insert_with(Instant::now);
            self.complain(format!("{}: {reason}", checker::name(pod)));
            let message = format!("Pod was rejected: {message}");
            self.set_status(pod, json!({"phase": "Failed", "reason": reason, "message": message, "startTime": now()}))
                .await?;
            return Ok(None);
        }
        self.admitted.insert(uid(pod).into(), (node.into(), checker::footprint(pod)));
        let running = Object(status(pod, "Running", &json!({"running": {"startedAt": now()}})));
        self.set_status(pod, running.with(json!({"startTime": now()})).0).await?;
        Ok(seconds(pod, RUNS_FOR))
    }

    /// The reason and message of a rejection, as a real kubelet words them.
    fn objection(&self, pod: &Value, node: &Value) -> Option<(String, String)> {
        let defect =
            self.defect.lock().unwrap().clone().filter(|defect| defect.node == checker::name(node));
        if let Some(defect) =
            defect.filter(|defect| checker::footprint(pod).contains_key(defect.resource))
        {
            let message = "Allocate failed due to no healthy devices present, which is unexpected";
            return Some((defect.reason.into(), message.into()));
        }
        let is_best_effort = pod["status"]["qosClass"] == "BestEffort";
        for condition in
            items(&node["status"]["conditions"]).iter().filter(|one| one["status"] == "True")
        {
            let name = text(&condition["type"]);
            if name.ends_with("Pressure") && (name != "MemoryPressure" || is_best_effort) {
                return Some(("Evicted".into(), format!("The node had condition: [{name}]. ")));
            }
        }

        let mut used = Amounts::new();
        let passed = self.first_rejection.map_or(Duration::ZERO, |time| time.elapsed());
        let held = self.held.iter().filter(|(_, time)| *time > passed).map(|(held, _)| held);
        for (_, held) in
            self.admitted.values().chain(held).filter(|(name, _)| name == checker::name(node))
        {
            checker::add(&mut used, held);
        }
        let allocatable = checker::amounts(&node["status"]["allocatable"]);
        for (resource, requested) in checker::footprint(pod) {
            let of = |amounts: &Amounts| amounts.get(&resource).copied().unwrap_or(0);
            if requested > 0 && of(&used) + requested > of(&allocatable) {
                let unit = if resource == "cpu" { 1 } else { 1000 };
                let [requested, used, capacity] =
                    [requested, of(&used), of(&allocatable)].map(|a| a / unit);
                let figures = format!("requested: {requested}, used: {used}, capacity: {capacity}");
                let message = format!("Node didn't have enough resource: {resource}, {figures}");
                return Some((format!("OutOf{resource}"), message));
            }
        }
        let message =
            "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector";
        (!checker::matches_node_affinity(pod, node))
            .then(|| ("NodeAffinity".into(), message.into()))
    }

    /// The pod may be gone or replaced by now, which is no error.
    async fn set_status(&self, pod: &Value, status: Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": uid(pod)}, "status": status});
        let path = format!("{}/status", pod_path(pod));
        self.insist(Method::PATCH, &path, &patch).await;
        Ok(())
    }

    /// Sends a request until the API server answers it, which it does not while it restarts.
    async fn insist(&self, method: Method, path: &str, body: &Value) {
        while !matches!(self.api.send(method.clone(), path, body).await, Ok((..=499, _))) {
            tokio::time::sleep(RETRY).await;
        }
    }

    fn complain(&self, complaint: String) {
        self.complaints.lock().unwrap().push(complaint);
    }
}

/// The status of an admitted pod whose containers are all in one state.
fn status(pod: &Value, phase: &str, state: &Value) -> Value {
    let containers = items(&pod["spec"]["containers"]).iter().map(|container| {
        let (name, resources) = (&container["name"], &container["resources"]);
        json!({"name": name, "state": state, "resources": resources, "allocatedResources": resources["requests"]})
    });
    let ready =
        json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }});
    json!({"phase": phase, "conditions": [ready], "containerStatuses": Value::from_iter(containers)})
}

fn ended(pod: &Value, exit_code: u8) -> Value {
    let state = json!({"terminated": {"exitCode": exit_code, "finishedAt": now()}});
    status(pod, if exit_code == 0 { "Succeeded" } else { "Failed" }, &state)
}

fn now() -> String {
    format!("{:.0}", k8s_openapi::jiff::Timestamp::now())
}

fn seconds(pod: &Value, annotation: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text(&pod["metadata"]["annotations"][annotation]).parse().ok()?)
        .ok()
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}
