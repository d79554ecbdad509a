//! The part of the end-to-end suite that any cluster can run, against the weir that is installed there.
//!
//! It assumes nothing about the nodes' sizes: where pods must compete, they do so for a host port or
//! by anti-affinity. All that it creates is named `weir-test-...` and deleted at the end.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use weir_test::api::{Api, NODES, collection};
use weir_test::objects::{HOSTNAME, Object, object, pod, term, workload};
use weir_test::{checker, items, text, until};

const CASES: [&str; 7] =
    ["single", "reason", "job-gang", "incomplete-gang", "gang-too-large", "preemption", "topology"];

#[derive(clap::Args)]
pub struct Args {
    /// The cluster. No other is ever used, not even that of $KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,

    #[arg(long, default_value = "weir")]
    scheduler_name: String,

    /// An image with `sleep`
    #[arg(long, default_value = "busybox:1.37")]
    image: String,

    /// Also run the cases that label a node, and remove the label afterwards
    #[arg(long)]
    allow_node_changes: bool,
}

struct Suite {
    api: Api,
    args: Args,
    /// Also the name of its PriorityClass, and the key of its node label.
    prefix: String,
    namespace: String,
    /// The paths of what it has created outside its namespaces, and of those.
    created: Vec<String>,
    labelled: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let (api, prefix) =
        (Api::connect(&args.kubeconfig).await?, format!("weir-test-{:08x}", fastrand::u32(..)));
    let mut suite =
        Suite { api, args, prefix, namespace: String::new(), created: Vec::new(), labelled: None };
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let failures = tokio::select! {
        failures = suite.run_all() => failures,
        _ = interrupt.recv() => CASES.len(),
        _ = terminate.recv() => CASES.len(),
    };
    suite
        .clean_up()
        .await
        .with_context(|| format!("cannot delete all that is named {}", suite.prefix))?;
    ensure!(failures == 0, "{failures} of the cases did not pass");
    Ok(())
}

impl Suite {
    async fn run_all(&mut self) -> usize {
        let mut failures = 0;
        for case in CASES {
            if case == "topology" && !self.args.allow_node_changes {
                println!("not run {case}: it needs --allow-node-changes");
                continue;
            }
            match self.run_one(case).await {
                Ok(()) => println!("passed  {case}"),
                Err(error) => {
                    println!("FAILED  {case}: {error:#}");
                    failures += 1;
                }
            }
        }
        failures
    }

    async fn run_one(&mut self, case: &str) -> Result<()> {
        self.namespace = format!("{}-{case}", self.prefix);
        self.create_global(object("v1", "Namespace", &self.namespace)).await?;
        match case {
            "single" => {
                self.create(self.pod("one")).await?;
                self.running("one", 1).await?;
                let events = format!(
                    "/api/v1/namespaces/{}/events?fieldSelector=reason=Scheduled",
                    self.namespace
                );
                until("its event", async || self.api.list(&events).await.ok()?.pop())
                    .await
                    .map(drop)
            }
            "reason" => {
                self.create(self.pod("huge").asks("cpu", 100_000)).await?;
                self.waits("huge", "Unschedulable", "insufficient cpu").await
            }
            "job-gang" => {
                self.create(workload(
                    "Job",
                    3,
                    self.pod("job").annotation("weir/gang-minimum", "all"),
                ))
                .await?;
                self.running("job", 3).await.map(drop)
            }
            "incomplete-gang" => {
                self.create(self.pod("first").gang("pair", 2)).await?;
                self.waits("first", "WaitingForGang", "needs 2 pods").await?;
                self.create(self.pod("second").gang("pair", 2)).await?;
                self.running("first", 1).await.and(self.running("second", 1).await).map(drop)
            }
            "gang-too-large" => self.gang_too_large().await,
            "preemption" => self.preemption().await,
            _ => self.topology().await,
        }
    }

    /// Two members that must be on one node and must not.
    async fn gang_too_large(&self) -> Result<()> {
        for name in ["a", "b"] {
            let member = self
                .pod(name)
                .label("app", "rivals")
                .gang("rivals", 2)
                .annotation("weir/required-topology", HOSTNAME);
            self.create(member.requires("podAntiAffinity", term("rivals", HOSTNAME))).await?;
        }
        self.waits("a", "Unschedulable", "1 of 2 fit")
            .await
            .and(self.waits("b", "Unschedulable", "1 of 2 fit").await)
    }

    /// The newcomer can gain only by evicting the pod that has its port, so no other pod is at risk.
    async fn preemption(&mut self) -> Result<()> {
        let class = object("scheduling.k8s.io/v1", "PriorityClass", &self.prefix)
            .with(json!({"value": -1_000_000}));
        self.create_global(class).await?;
        let port =
            json!({"ports": [{"containerPort": 80, "hostPort": fastrand::u16(20_000..30_000)}]});
        self.create(
            self.pod("victim")
                .container(port.clone())
                .spec(json!({"priorityClassName": self.prefix})),
        )
        .await?;
        let node = self.running("victim", 1).await?.pop_first().context("no node")?;
        let there =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        self.create(self.pod("newcomer").container(port).requires_nodes(there)).await?;
        self.running("newcomer", 1).await.and(self.running("victim", 0).await).map(drop)
    }

    async fn topology(&mut self) -> Result<()> {
        self.create(self.pod("scout")).await?;
        let node = self.running("scout", 1).await?.pop_first().context("no node")?;
        for name in ["a", "b"] {
            self.create(
                self.pod(name)
                    .label("app", "close")
                    .gang("close", 2)
                    .annotation("weir/required-topology", &self.prefix),
            )
            .await?;
        }
        self.waits("a", "Unschedulable", "0 of 2 fit").await?;
        self.labelled = Some(node.clone());
        self.label(&node, json!("rack")).await?;
        ensure!(self.running("close", 2).await? == [node].into(), "the gang left its rack");
        Ok(())
    }

    fn pod(&self, name: &str) -> Object {
        let container = json!({"image": self.args.image, "command": ["sleep", "600"]});
        let pod = pod(name, "10m").asks("memory", "16Mi").container(container).label("app", name);
        pod.scheduler(&self.args.scheduler_name).spec(json!({"terminationGracePeriodSeconds": 1}))
    }

    /// A new namespace refuses pods until it has its service account.
    async fn create(&self, object: Object) -> Result<()> {
        let (object, mut refusal) = (object.namespace(&self.namespace), None);
        let created = async || {
            self.api.create(object.clone()).await.map_err(|error| refusal = Some(error)).ok()
        };
        until("the API server to take an object", created)
            .await
            .with_context(|| format!("{refusal:?}"))
    }

    async fn create_global(&mut self, object: Object) -> Result<()> {
        self.created.push(format!("{}/{}", collection(&object.0), checker::name(&object.0)));
        self.api.create(object).await
    }

    /// Returns their nodes.
    async fn running(&self, app: &str, count: usize) -> Result<BTreeSet<String>> {
        let query = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=app={app}&fieldSelector=status.phase=Running",
            self.namespace
        );
        let reached = async || self.api.list(&query).await.ok().filter(|pods| pods.len() == count);
        let pods = until(&format!("{count} running pods of {app}"), reached).await?;
        Ok(pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).into()).collect())
    }

    async fn waits(&self, name: &str, reason: &str, words: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/pods/{name}", self.namespace);
        let says = |condition: &Value| {
            condition["reason"] == reason && text(&condition["message"]).contains(words)
        };
        let has_said = async || {
            items(&self.api.get(&path).await.ok()?["status"]["conditions"])
                .iter()
                .any(says)
                .then_some(())
        };
        until(&format!("{name} to say {words:?}"), has_said).await
    }

    async fn label(&self, node: &str, value: Value) -> Result<()> {
        self.api
            .patch(
                &format!("{NODES}/{node}"),
                json!({"metadata": {"labels": {&self.prefix: value}}}),
            )
            .await
    }

    async fn clean_up(&self) -> Result<()> {
        for path in &self.created {
            self.api.send(http::Method::DELETE, path, &Value::Null).await?;
        }
        if let Some(node) = &self.labelled {
            self.label(node, Value::Null).await?;
        }
        for path in &self.created {
            let is_gone = async || {
                (self.api.send(http::Method::GET, path, &Value::Null).await.ok()?.0 == 404)
                    .then_some(())
            };
            until(&format!("{path} to go"), is_gone).await?;
        }
        Ok(())
    }
}
