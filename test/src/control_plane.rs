//! etcd and kube-apiserver as plain processes, with the controllers and kube-scheduler on request.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Api;
use crate::delay::Delay;
use crate::process::{Process, free_port, tool};
use crate::{account, until};

pub struct ControlPlane {
    pub api: Api,
    /// Under weir's service account.
    pub account: Api,
    // Dropped in this order, so that nothing writes to the folder once it is removed.
    api_server: Process,
    etcd: Process,
    folder: TempDir,
    feature_gates: String,
}

impl ControlPlane {
    pub async fn start() -> Result<Self> {
        Self::with_features(&[]).await
    }

    /// With some feature gates on, also for kube-scheduler and the controllers.
    pub async fn with_features(gates: &[&str]) -> Result<Self> {
        let feature_gates = Vec::from_iter(gates.iter().map(|gate| format!("{gate}=true")));
        let feature_gates = format!("--feature-gates={}", feature_gates.join(","));
        let folder = tempfile::Builder::new().prefix("weir-").tempdir()?;
        let file = |name: &str| folder.path().join(name);
        let url = |port| format!("http://127.0.0.1:{port}");
        let (etcd_url, peer_url, port) = (url(free_port()?), url(free_port()?), free_port()?);
        let mut command = tool("etcd")?;
        command.current_dir(&folder).args([
            "--unsafe-no-fsync",
            "--data-dir=etcd",
            // A long soak outgrows the default of 2 GiB.
            "--quota-backend-bytes=8589934592",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls={peer_url}"),
            &format!("--initial-advertise-peer-urls={peer_url}"),
            &format!("--initial-cluster=default={peer_url}"),
        ]);
        let etcd = Process::start(command, file("etcd.log"))?;

        let key = rcgen::KeyPair::generate()?;
        fs::write(file("accounts.key"), key.serialize_pem())?;
        fs::write(file("accounts.pub"), key.public_key_pem())?;
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        fs::write(file("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let mut command = tool("kube-apiserver")?;
        command.current_dir(&folder).args([
                &format!("--etcd-servers={etcd_url}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--cert-dir=certs",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=127.1.0.0/24",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://127.0.0.1",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                // These wait for controllers that do not run here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            ]);
        command.arg(&feature_gates);
        command.args(
            gates
                .contains(&"DRADeviceTaints")
                .then_some("--runtime-config=resource.k8s.io/v1alpha3=true"),
        );
        command.args(
            gates
                .contains(&"MutatingAdmissionPolicy")
                .then_some("--runtime-config=admissionregistration.k8s.io/v1beta1=true"),
        );
        let mut api_server = Process::start(command, file("kube-apiserver.log"))?;

        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": file("certs/apiserver.crt"),
        });
        write_kubeconfig(&file("kubeconfig"), cluster.clone(), json!({"token": token}))?;
        let ready = until("the API server", async || {
            if api_server.exit_status().is_some() {
                return Some(None);
            }
            let api = Api::connect(&file("kubeconfig")).await.ok()?;
            api.call(http::Method::GET, "/readyz", &Value::Null).await.ok()?;
            api.get("/api/v1/namespaces/default").await.ok()?;
            api.get("/api/v1/namespaces/kube-node-lease").await.ok()?;
            Some(Some(api))
        });
        let api = ready.await.ok().flatten().with_context(|| {
            format!(
                "the control plane did not start:\n{}\n{}",
                etcd.log_tail(),
                api_server.log_tail()
            )
        })?;
        let token = account::create(&api).await?;
        write_kubeconfig(&file("weir-kubeconfig"), cluster, json!({"token": token}))?;
        let account = Api::connect(&file("weir-kubeconfig")).await?;
        until("weir's permissions", async || account::is_in_force(&account).await.then_some(()))
            .await?;
        Ok(Self { api, account, api_server, etcd, folder, feature_gates })
    }

    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.restart()?;
        self.recovery().await
    }

    pub async fn restart_etcd(&mut self) -> Result<()> {
        self.etcd.restart()?;
        self.recovery().await
    }

    async fn recovery(&self) -> Result<()> {
        let is_back = async || {
            self.api.call(http::Method::GET, "/readyz", &Value::Null).await.ok()?;
            account::is_in_force(&self.account).await.then_some(())
        };
        until("the control plane to recover", is_back).await
    }

    /// Adds a delay to each request of whoever reads [`Self::kubeconfig`] from now on, while the result lasts.
    pub async fn delay(&self, round_trip: Duration) -> Result<Delay> {
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(self.kubeconfig())?)?;
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let port = crate::text(server).rsplit(':').next().unwrap_or_default().parse()?;
        let delay = Delay::start(port, round_trip).await?;
        *server = format!("https://127.0.0.1:{}", delay.port).into();
        fs::write(self.kubeconfig(), kubeconfig.to_string())?;
        Ok(delay)
    }

    /// With no more permissions than deploy/weir.yaml gives.
    pub fn weir_kubeconfig(&self) -> PathBuf {
        self.file("weir-kubeconfig")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    /// The workload and volume controllers. Not the node controller: no kubelet sends heartbeats.
    pub fn start_controller_manager(&self) -> Result<Process> {
        let mut command = tool("kube-controller-manager")?;
        command.args([
            "--kubeconfig=kubeconfig",
            "--controllers=deployment,replicaset,replicationcontroller,job,cronjob,daemonset,statefulset,garbagecollector,namespace,\
             persistentvolume-binder,disruption,ephemeral-volume,resourceclaim-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            "--flex-volume-plugin-dir=flex",
        ]);
        self.start_here(command, "kube-controller-manager.log")
    }

    /// kube-scheduler under some name, without the rate limit that would make a comparison unfair.
    pub fn start_kube_scheduler(&self, name: &str) -> Result<Process> {
        self.start_kube_scheduler_as(json!({"schedulerName": name}))
    }

    pub fn start_kube_scheduler_as(&self, profile: Value) -> Result<Process> {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig(), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
            "profiles": [profile],
        });
        fs::write(self.file("kube-scheduler.json"), config.to_string())?;
        let mut command = tool("kube-scheduler")?;
        command.args(["--config=kube-scheduler.json", "--secure-port=0"]);
        self.start_here(command, "kube-scheduler.log")
    }

    fn start_here(&self, mut command: Command, log: &str) -> Result<Process> {
        command.current_dir(&self.folder).arg(&self.feature_gates);
        Process::start(command, self.file(log))
    }
}

pub fn write_kubeconfig(path: &Path, cluster: Value, user: Value) -> Result<()> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    });
    Ok(fs::write(path, kubeconfig.to_string())?)
}
