//! The cluster as one case sees it: a namespace of its own, and a shell on each node.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_test::api::{Api, NODES};
use weir_test::objects::{self, HOSTNAME, Object, object};
use weir_test::{items, text, until};

pub const IMAGE: &str = "localhost/busybox:test";
/// What the nodes' device plugin offers.
pub const GPU: &str = "example.com/gpu";
pub const FOREVER: &str = "sleep inf";

#[derive(Clone)]
pub struct Cluster {
    pub api: Api,
    pub state: PathBuf,
    pub namespace: String,
}

/// A small pod of weir's that runs a shell script, labelled `app` with its name.
pub fn pod(name: &str, script: &str) -> Object {
    let container = json!({"image": IMAGE, "command": ["sh", "-c", script]});
    let pod = objects::pod(name, "10m").container(container).label("app", name);
    pod.spec(json!({"restartPolicy": "Never", "dnsPolicy": "Default", "terminationGracePeriodSeconds": 1}))
}

/// The same, idle, for one node.
pub fn pod_for(node: &str, name: &str) -> Object {
    pod(name, FOREVER).selects(HOSTNAME, node)
}

/// Runs a program to its end, and returns what it printed.
pub async fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{program} {arguments:?}: {stdout}{stderr}");
    Ok(stdout.into())
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

impl Cluster {
    /// Returns once the nodes' drivers have registered.
    pub async fn connect(state: PathBuf) -> Result<Self> {
        let api = Api::connect(&state.join("admin.kubeconfig")).await?;
        let cluster = Self { api, state, namespace: "default".into() };
        for node in ["n1", "n2", "n3"] {
            cluster.offers_gpus(node).await?;
        }
        Ok(cluster)
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Creates the namespace, which takes pods once it has its service account.
    pub async fn open(&self) -> Result<()> {
        self.api.create(object("v1", "Namespace", &self.namespace)).await?;
        let account = self.path("serviceaccounts/default");
        until("the service account", async || self.api.get(&account).await.ok()).await.map(drop)
    }

    /// Returns once the kubelets have let go of all pods of the namespace.
    pub async fn clear(&self) -> Result<()> {
        let jobs = format!(
            "/apis/batch/v1/namespaces/{}/jobs?propagationPolicy=Background",
            self.namespace
        );
        self.api.delete(&jobs).await?;
        let are_gone = async || {
            self.api.delete(&self.path("pods")).await.ok()?;
            self.pods("").await.ok()?.is_empty().then_some(())
        };
        until("the pods to go", are_gone).await
    }

    pub async fn describe(&self) -> String {
        self.kubectl(&["get", "pods,events", "--output=wide"])
            .await
            .unwrap_or_else(|error| error.to_string())
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output("kubectl", &[&["--namespace", &self.namespace], arguments].concat()).await
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    /// In order.
    pub async fn create(&self, objects: impl IntoIterator<Item = Object>) -> Result<()> {
        for object in objects {
            self.api.create(object.namespace(&self.namespace)).await?;
        }
        Ok(())
    }

    /// Those in a phase, or all if it is empty.
    pub async fn pods(&self, phase: &str) -> Result<Vec<Value>> {
        let mut pods = self.api.list(&self.path("pods")).await?;
        pods.retain(|pod| phase.is_empty() || pod["status"]["phase"] == phase);
        Ok(pods)
    }

    pub async fn count_reaches(&self, phase: &str, count: usize) -> Result<Vec<Value>> {
        let reached = async || self.pods(phase).await.ok().filter(|pods| pods.len() == count);
        until(&format!("{count} {phase} pods"), reached).await
    }

    /// Waits for a pod to be in a phase. It is an error if the pod ends in another.
    pub async fn reaches(&self, name: &str, phase: &str) -> Result<Value> {
        let is_there =
            |pod: &Value| [phase, "Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]));
        let pod = self.object_becomes(&self.path(&format!("pods/{name}")), phase, is_there).await?;
        ensure!(pod["status"]["phase"] == phase, "{name} is not {phase}: {}", pod["status"]);
        Ok(pod)
    }

    /// Creates a pod and waits for it to run.
    pub async fn runs(&self, pod: Object) -> Result<Value> {
        let name = weir_test::checker::name(&pod.0).to_owned();
        self.create([pod]).await?;
        self.reaches(&name, "Running").await
    }

    /// Waits for an unbound pod to say that it waits, in words that contain `cause`.
    pub async fn waits(&self, name: &str, cause: &str) -> Result<()> {
        let says = |pod: &Value| text(&condition(pod, "PodScheduled")["message"]).contains(cause);
        self.object_becomes(&self.path(&format!("pods/{name}")), cause, says).await.map(drop)
    }

    /// The events with a reason about the objects with a name, in any namespace.
    pub async fn events(&self, name: &str, reason: &str) -> Result<Vec<Value>> {
        self.api
            .list(&format!(
                "/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}"
            ))
            .await
    }

    pub async fn event(&self, name: &str, reason: &str) -> Result<Value> {
        until(&format!("a {reason} event of {name}"), async || {
            self.events(name, reason).await.ok()?.pop()
        })
        .await
    }

    pub async fn node_becomes(
        &self,
        node: &str,
        what: &str,
        is: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        self.object_becomes(&format!("{NODES}/{node}"), what, is).await
    }

    pub async fn offers_gpus(&self, node: &str) -> Result<Value> {
        self.node_becomes(node, "eight GPUs", |node| node["status"]["allocatable"][GPU] == "8")
            .await
    }

    /// Runs a shell script on a node. There, `node` is test/nodes/node.
    pub async fn on(&self, node: &str, script: &str) -> Result<()> {
        let script =
            format!("PATH={}/test/nodes:$PATH; {script}", std::env::current_dir()?.display());
        output("nsenter", &["--all", "--target", &self.process_id(node)?, "sh", "-c", &script])
            .await
            .map(drop)
    }

    pub fn process_id(&self, name: &str) -> Result<String> {
        let id = std::fs::read_to_string(self.state.join(format!("{name}.pid")));
        Ok(id.with_context(|| format!("no process id of {name}"))?.trim().into())
    }

    async fn object_becomes(
        &self,
        path: &str,
        what: &str,
        is: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        until(&format!("{path} to show {what}"), async || self.api.get(path).await.ok().filter(&is))
            .await
    }
}
