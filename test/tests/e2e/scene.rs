//! What every test starts from. Its methods panic, and a panic prints what helps to find the cause.

use serde_json::{Value, json};
use weir_test::api::{Api, NODES, PODS};
use weir_test::control_plane::ControlPlane;
use weir_test::kubelet::{Kubelet, with_lease};
use weir_test::objects::{Object, object};
use weir_test::proxy::Proxy;
use weir_test::weir::Weir;
use weir_test::{account, checker, items, text, until};

pub const FORBIDDEN: &str = "not on my watch";
pub const POLICIES: &str = "admissionregistration.k8s.io/v1";

pub struct Scene {
    pub api: Api,
    weir: Option<Weir>,
    pub kubelet: Kubelet,
    pub control_plane: ControlPlane,
}

pub fn path(pod: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{pod}")
}

/// Pods named `app-0`, `app-1` and so on, and labelled with their app.
pub fn several(count: usize, pod: Object) -> Vec<Object> {
    let app = checker::name(&pod.0).to_owned();
    let named = |at| {
        pod.clone().label("app", &app).with(json!({"metadata": {"name": format!("{app}-{at}")}}))
    };
    (0..count).map(named).collect()
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// The `PodScheduled=False` condition.
pub fn unscheduled(pod: &Value) -> Option<&Value> {
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    conditions
        .find(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False")
}

/// Has admission deny the binds and updates of some resources for which a CEL expression holds.
/// Returns once it denies a bind of the pod `example`.
pub async fn forbid(api: &Api, example: &str, resources: &[&str], expression: &str) {
    let rule = json!({"apiGroups": ["", "resource.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    let validation = json!({"expression": format!("!({expression})"), "message": FORBIDDEN});
    let policy =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    api.create(object(POLICIES, "ValidatingAdmissionPolicy", "forbid").spec(policy)).await.unwrap();
    let binding = json!({"policyName": "forbid", "validationActions": ["Deny"]});
    api.create(object(POLICIES, "ValidatingAdmissionPolicyBinding", "forbid").spec(binding))
        .await
        .unwrap();

    let trial = json!({"metadata": {"name": example}, "target": {"name": "anywhere"}});
    let dry_run = path(example) + "/binding?dryRun=All";
    let is_in_force = async || {
        let (_, reply) = api.send(http::Method::POST, &dry_run, &trial).await.ok()?;
        reply.contains(FORBIDDEN).then_some(())
    };
    until("the policy", is_in_force).await.unwrap();
}

impl Scene {
    /// A cluster with these objects, and weir running.
    pub async fn start(objects: impl IntoIterator<Item = Object>) -> Self {
        let mut scene = Self::without_weir(objects).await;
        scene.start_weir(None, &[]).ready().await.unwrap();
        scene
    }

    /// The same, with weir behind a proxy.
    pub async fn proxied(objects: impl IntoIterator<Item = Object>) -> (Self, Proxy) {
        let mut scene = Self::without_weir(objects).await;
        let proxy = Proxy::start(&scene.control_plane).await.unwrap();
        scene.start_weir(Some(&proxy), &[]).ready().await.unwrap();
        (scene, proxy)
    }

    pub async fn without_weir(objects: impl IntoIterator<Item = Object>) -> Self {
        Self::on(ControlPlane::start().await.unwrap(), objects).await
    }

    /// With these objects, and without weir.
    pub async fn on(
        control_plane: ControlPlane,
        objects: impl IntoIterator<Item = Object>,
    ) -> Self {
        let api = control_plane.api.clone();
        let scene =
            Self { kubelet: Kubelet::start(&api).await.unwrap(), api, weir: None, control_plane };
        scene.create(objects).await;
        scene
    }

    /// Kills the weir that runs, if one does.
    pub fn start_weir(&mut self, proxy: Option<&Proxy>, flags: &[&str]) -> &mut Weir {
        if self.weir.take().is_some() {
            // As if its lease had run out.
            let mut kubectl = weir_test::process::tool("kubectl").unwrap();
            kubectl
                .args(["delete", "--raw", account::LEASE])
                .env("KUBECONFIG", self.control_plane.kubeconfig());
            kubectl.output().unwrap();
        }
        let kubeconfig =
            proxy.map_or(self.control_plane.weir_kubeconfig(), |proxy| proxy.kubeconfig.clone());
        self.weir.insert(Weir::start(&kubeconfig, "debug", flags).unwrap())
    }

    /// Writes the config file, and returns the flag that names it.
    pub fn configure(&self, yaml: &str) -> String {
        let path = self.control_plane.file("config.yaml");
        std::fs::write(&path, format!("version: 1\n{yaml}")).unwrap();
        format!("--config={}", path.display())
    }

    /// A cluster with these objects, and weir running behind a proxy with this config.
    pub async fn configured(
        yaml: &str,
        objects: impl IntoIterator<Item = Object>,
    ) -> (Self, Proxy) {
        let mut scene = Self::without_weir(objects).await;
        let (proxy, flag) =
            (Proxy::start(&scene.control_plane).await.unwrap(), scene.configure(yaml));
        scene.start_weir(Some(&proxy), &[&flag]).ready().await.unwrap();
        (scene, proxy)
    }

    /// Returns once a pod that is created now has been through the planner.
    pub async fn barrier(&self) {
        let name = format!("barrier-{}", fastrand::u32(..));
        self.create([weir_test::objects::pod(&name, 0).selects("no-node", "has-this")]).await;
        self.waits(&name, "").await;
        self.api.delete_now(&path(&name)).await.unwrap();
    }

    /// The pods of an app that pass a test.
    pub async fn count(&self, app: &str, passes: impl Fn(&Value) -> bool) -> usize {
        let pods = self.api.list(&format!("{PODS}?labelSelector=app={app}")).await.unwrap();
        pods.into_iter().filter(passes).count()
    }

    /// Waits for a pod of an app that passes a test, and returns its name.
    pub async fn first_of(&self, app: &str, passes: impl Fn(&Value) -> bool) -> String {
        let query = format!("{PODS}?labelSelector=app={app}");
        let found = async || self.api.list(&query).await.ok()?.into_iter().find(&passes);
        checker::name(&until(&format!("a pod of {app}"), found).await.unwrap()).into()
    }

    /// Ends a pod as its kubelet would.
    pub async fn end(&self, pod: &str, phase: &str) {
        self.api
            .patch(&format!("{}/status", path(pod)), json!({"status": {"phase": phase}}))
            .await
            .unwrap();
    }

    /// Deletes every pod of the namespace `default` at once.
    pub async fn clear(&self) {
        self.api.delete_now("/api/v1/namespaces/default/pods").await.unwrap();
    }

    pub fn weir(&mut self) -> &mut Weir {
        self.weir.as_mut().unwrap()
    }

    /// In order.
    pub async fn create(&self, objects: impl IntoIterator<Item = Object>) {
        for object in objects.into_iter().flat_map(with_lease) {
            let (is_lease, result) = (object.0["kind"] == "Lease", self.api.create(object).await);
            // A Lease outlasts its node here, since no garbage collector runs.
            let is_left_over =
                |error: &anyhow::Error| is_lease && error.to_string().contains("AlreadyExists");
            assert!(result.as_ref().err().is_none_or(is_left_over), "{result:?}");
        }
    }

    /// Returns once the pod is gone.
    pub async fn delete(&self, pod: &str) {
        self.api.delete(&path(pod)).await.unwrap();
        until(&format!("{pod} to go"), async || self.api.get(&path(pod)).await.err())
            .await
            .unwrap();
    }

    pub async fn pod(&self, name: &str) -> Value {
        self.api.get(&path(name)).await.unwrap()
    }

    /// Waits for a pod to run, and returns its node.
    pub async fn runs(&self, name: &str) -> String {
        let node = async || {
            let pod = self.pod(name).await;
            assert_ne!(pod["status"]["phase"], "Failed", "{name}: {}", pod["status"]["message"]);
            (pod["status"]["phase"] == "Running").then(|| text(&pod["spec"]["nodeName"]).to_owned())
        };
        until(&format!("{name} to run"), node).await.unwrap()
    }

    /// Waits for a pod to say that it waits, in words that contain `cause`. Returns its condition.
    pub async fn waits(&self, name: &str, cause: &str) -> Value {
        let condition = async || {
            let pod = self.pod(name).await;
            assert_eq!(pod["spec"]["nodeName"], Value::Null, "{name} should wait for {cause}");
            unscheduled(&pod).filter(|found| text(&found["message"]).contains(cause)).cloned()
        };
        until(&format!("{name} to wait for {cause}"), condition).await.unwrap()
    }

    /// Waits until so many pods of an app are in a phase, and returns their nodes, sorted.
    pub async fn app_reaches(&self, app: &str, phase: &str, count: usize) -> Vec<String> {
        let query = format!("{PODS}?labelSelector=app={app}&fieldSelector=status.phase={phase}");
        let reached = async || self.api.list(&query).await.ok().filter(|pods| pods.len() == count);
        let pods = until(&format!("{count} {phase} pods of {app}"), reached).await.unwrap();
        let mut nodes: Vec<String> =
            pods.iter().map(|pod| text(&pod["spec"]["nodeName"]).into()).collect();
        nodes.sort();
        nodes
    }

    pub async fn events(&self, name: &str) -> Vec<Value> {
        let query = format!("/apis/events.k8s.io/v1/events?fieldSelector=regarding.name={name}");
        self.api.list(&query).await.unwrap()
    }

    /// Waits for an object's first event with this reason.
    pub async fn event(&self, name: &str, reason: &str) -> Value {
        let found =
            async || self.events(name).await.into_iter().find(|event| event["reason"] == reason);
        until(&format!("a {reason} event of {name}"), found).await.unwrap()
    }

    /// Waits for a pod to run or fail, and returns which with its node, as in `Running on n1`.
    pub async fn fate(&self, name: &str) -> String {
        let fate = async || {
            let pod = self.pod(name).await;
            let fate = pod["status"]["reason"].as_str().unwrap_or(text(&pod["status"]["phase"]));
            (fate != "Pending").then(|| format!("{fate} on {}", text(&pod["spec"]["nodeName"])))
        };
        until(&format!("the fate of {name}"), fate).await.unwrap()
    }

    pub async fn set_condition(&self, node: &str, name: &str, status: &str) {
        let patch = json!({"status": {"conditions": [{"type": name, "status": status}]}});
        self.api.patch(&format!("{NODES}/{node}/status"), patch).await.unwrap();
    }

    /// Waits for a node's latest episode to have these fields.
    pub async fn episode(&self, node: &str, fields: Value) -> Value {
        let latest = async || {
            let history = self.weir.as_ref()?.api(&format!("history/{node}")).await.ok()?;
            let episode = items(&history["episodes"]).last()?;
            fields
                .as_object()?
                .iter()
                .all(|(name, value)| episode[name] == *value)
                .then(|| episode.clone())
        };
        until(&format!("an episode of {node} with {fields}"), latest).await.unwrap()
    }

    /// Every test ends here: the kubelet rejected nothing, and the checker finds no fault.
    pub async fn verify(mut self) {
        let (nodes, pods) =
            (self.api.list(NODES).await.unwrap(), self.api.list(PODS).await.unwrap());
        assert_eq!(checker::violations(&nodes, &pods), [""; 0]);
        assert_eq!(weir_test::devices::violations(&self.api).await.unwrap(), [""; 0]);
        assert_eq!(self.kubelet.take_complaints(), [""; 0]);
        let log = self.weir().process.log();
        assert!(!log.contains("these permissions") && !log.contains("is forbidden: User"), "{log}");
        assert!(self.weir().process.exit_status().is_none_or(|status| status.success()));
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        println!("the kubelet's complaints: {:?}", self.kubelet.take_complaints());
        if let Some(weir) = &self.weir {
            println!("weir's log:\n{}", weir.process.log_tail());
        }
        let columns = "POD:.metadata.name,NODE:.spec.nodeName,PHASE:.status.phase,SAYS:.status.conditions[*].message";
        for args in [
            ["get", "pods", "-A", "-o", &format!("custom-columns={columns}")],
            ["get", "events", "-A", "-o", "wide"],
        ] {
            let Ok(mut kubectl) = weir_test::process::tool("kubectl") else { return };
            kubectl.args(args).env("KUBECONFIG", self.control_plane.kubeconfig());
            if let Ok(output) =
                kubectl.env("KUBECACHEDIR", self.control_plane.file("cache")).output()
            {
                String::from_utf8_lossy(&output.stdout)
                    .lines()
                    .take(40)
                    .for_each(|line| println!("{line}"));
            }
        }
    }
}
