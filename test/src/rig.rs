//! Two replicas of weir under load, and the faults that can befall them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::api::{NODES, PODS};
use crate::claim_watch::ClaimWatch;
use crate::control_plane::ControlPlane;
use crate::kubelet::{Kubelet, with_lease};
use crate::objects::{Object, node, pod};
use crate::process::Process;
use crate::proxy::{Fault, Proxy};
use crate::weir::Weir;
use crate::{checker, devices, text, until};

pub const GANG_SIZE: usize = 4;
pub const CPUS_PER_NODE: usize = 8;
const GPU: &str = "gpu.example.com";
const SHARED_GPU: &str = "shared.example.com";
/// What the log says of a crash. The exit status cannot tell one from a lost lease.
const CRASHES: [&str; 4] = ["a bug in weir", "panicked at", " crashed", "overflowed its stack"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Kill,
    Terminate,
    /// The leader is stopped until the other has taken over and placed all that fits.
    Freeze,
    RestartApiServer,
    RestartEtcd,
    /// Watches lose events and end with 410 Gone.
    Compaction,
    Throttling,
    ServerErrors,
    LostReplies,
    /// Watches stay open and say nothing.
    HungWatches,
}

impl Trouble {
    pub const ALL: [Self; 10] = [
        Self::Kill,
        Self::Terminate,
        Self::Freeze,
        Self::RestartApiServer,
        Self::RestartEtcd,
        Self::Compaction,
        Self::Throttling,
        Self::ServerErrors,
        Self::LostReplies,
        Self::HungWatches,
    ];
}

pub struct Rig {
    pub replicas: Vec<Weir>,
    pub proxy: Proxy,
    pub kubelet: Kubelet,
    claims: ClaimWatch,
    controllers: Process,
    pub control_plane: ControlPlane,
    flags: Vec<String>,
    jobs: usize,
}

impl Rig {
    pub async fn start(nodes: usize, lease: Duration) -> Result<Self> {
        let control_plane = ControlPlane::with_features(&devices::FEATURES).await?;
        // Devices of either kind are enough for a pod on each CPU.
        let machine = |name: String| {
            let shared = devices::slice(SHARED_GPU, &name, CPUS_PER_NODE / 4).shareable("4Gi");
            with_lease(node(&name, CPUS_PER_NODE))
                .chain([devices::slice(GPU, &name, CPUS_PER_NODE), shared])
        };
        let templates =
            [("whole", devices::exactly(GPU, 1)), ("share", devices::share(SHARED_GPU, "1Gi"))];
        let templates = templates.map(|(name, devices)| devices::template(name, devices));
        let machines = (0..nodes).flat_map(|at| machine(format!("n{at}")));
        control_plane
            .api
            .create_all(machines.chain([GPU, SHARED_GPU].map(devices::class)).chain(templates))
            .await?;
        let controllers = control_plane.start_controller_manager()?;
        let (kubelet, proxy) =
            (Kubelet::start(&control_plane.api).await?, Proxy::start(&control_plane).await?);
        let flags = vec![format!("--lease-duration={}s", lease.as_secs())];
        let mut rig = Self {
            replicas: Vec::new(),
            proxy,
            kubelet,
            claims: ClaimWatch::start(&control_plane.api).await?,
            controllers,
            control_plane,
            flags,
            jobs: 0,
        };
        rig.replenish().await?;
        Ok(rig)
    }

    /// The pods of so many new jobs, each of one CPU: by turns a gang, and as many single pods.
    /// Of three jobs, one has a GPU for each pod, and one a share.
    pub fn jobs(&mut self, count: usize) -> Vec<Object> {
        self.jobs += count;
        let member = |job: usize, at| match (pod(&format!("job-{job}-{at}"), 1), job % 3) {
            (pod, 0) => pod,
            (pod, kind) => pod.uses_template(["whole", "share"][kind - 1]),
        };
        let job = |job: usize| {
            (0..GANG_SIZE).map(move |at| match member(job, at) {
                pod if job.is_multiple_of(2) => pod.gang(&format!("gang-{job}"), GANG_SIZE),
                pod => pod,
            })
        };
        (self.jobs - count..self.jobs).flat_map(job).collect()
    }

    /// Replaces the replicas that have ended, and fails if one has crashed.
    pub async fn replenish(&mut self) -> Result<()> {
        self.remove_ended()?;
        while self.replicas.len() < 2 {
            let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
            self.replicas.push(Weir::start(&self.proxy.kubeconfig, "info", &flags)?);
            self.replicas[self.replicas.len() - 1].ready().await?;
        }
        Ok(())
    }

    /// Waits for a replica other than `not` to lead, and returns its index.
    pub async fn leader(&self, not: Option<usize>) -> Result<usize> {
        let leader = async || {
            for (index, weir) in
                self.replicas.iter().enumerate().filter(|&(index, _)| Some(index) != not)
            {
                if weir.metric("weir_leader").await.is_ok_and(|leads| leads == 1.0) {
                    return Some(index);
                }
            }
            None
        };
        until("a leader", leader).await
    }

    pub async fn inflict(&mut self, trouble: Trouble) -> Result<()> {
        let leader = self.leader(None).await?;
        let storm = |fault, parts: &[&str]| {
            parts.iter().cycle().take(24).for_each(|part| self.proxy.fail_next(part, fault));
        };
        match trouble {
            Trouble::Kill => drop(self.replicas.remove(leader)),
            Trouble::Terminate => {
                self.replicas[leader].process.signal("TERM")?;
                ensure!(self.ending(leader).await?.success(), "SIGTERM is no failure");
            }
            Trouble::Freeze => {
                self.replicas[leader].process.signal("STOP")?;
                self.leader(Some(leader)).await?;
                self.proxy.release();
                until("the new leader to place all", async || {
                    self.flaws(None).await.ok()?.is_empty().then_some(())
                })
                .await?;
                self.replicas[leader].process.signal("CONT")?;
                let (status, log) =
                    (self.ending(leader).await?, self.replicas[leader].process.log_tail());
                ensure!(
                    !status.success() && log.contains("lost the lease"),
                    "the old leader went on:\n{log}"
                );
            }
            Trouble::RestartApiServer => self.control_plane.restart_api_server().await?,
            Trouble::RestartEtcd => self.control_plane.restart_etcd().await?,
            Trouble::Compaction => self.proxy.expire_watches(),
            Trouble::Throttling => {
                storm(Fault::Status(429), &["/binding", "/binding", "/status", "/api/v1/pods"])
            }
            Trouble::ServerErrors => {
                storm(Fault::Status(500), &["/binding", "/binding", "/status", "/leases"])
            }
            Trouble::LostReplies => storm(
                Fault::LoseReply,
                &["/binding", "/binding", "/resourceclaims/", "/binding", "/leases"],
            ),
            Trouble::HungWatches => self.proxy.hang_watches(),
        }
        // When a restart cuts off its write, the controller manager of 1.34.3 can leave a pod's status without the name of
        // its resource claim. No scheduler may place such a pod, so the controllers start anew and look at every pod again.
        if matches!(trouble, Trouble::RestartApiServer | Trouble::RestartEtcd) {
            self.controllers.restart()?;
        }
        self.proxy.release();
        self.replenish().await
    }

    /// Waits until nothing is amiss, and drops the faults that are still queued. A crash or a device that was
    /// ever given out twice fails it at once, and a pod that the kubelet has rejected fails it in the end.
    pub async fn settle(&mut self) -> Result<()> {
        let mut last = Vec::new();
        let is_settled = async || {
            if let Err(crash) = self.remove_ended() {
                return Some(Err(crash));
            }
            let overlaps = self.claims.overlaps();
            if !overlaps.is_empty() {
                return Some(Err(anyhow!("{overlaps:?}")));
            }
            self.replenish().await.ok()?;
            last = self.flaws(Some(self.leader(None).await.ok()?)).await.ok()?;
            last.is_empty().then_some(Ok(()))
        };
        let settled =
            crate::until_within(Duration::from_secs(180), "the cluster to settle", is_settled)
                .await;
        let logs: Vec<_> = self.replicas.iter().map(|weir| weir.process.log_tail()).collect();
        settled.with_context(|| format!("{last:?}\n{}", logs.join("\n---\n")))??;
        self.proxy.clear_faults();
        let complaints = self.kubelet.take_complaints();
        ensure!(complaints.is_empty(), "the kubelet rejected pods: {complaints:?}");
        Ok(())
    }

    /// Overcommitted nodes, leaked devices, jobs that wait though they fit, partial gangs, and where a replica's state
    /// differs from a fresh list.
    async fn flaws(&self, replica: Option<usize>) -> Result<Vec<String>> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let api = &self.control_plane.api;
        let (nodes, pods) = (api.list(NODES).await?, api.list(PODS).await?);
        let mut flaws = checker::violations(&nodes, &pods);
        flaws.extend(devices::violations(api).await?.into_iter().chain(devices::leaks(api).await?));
        let is_bound = |pod: &&Value| pod["spec"]["nodeName"].is_string();
        let (bound, waiting): (Vec<_>, Vec<_>) =
            pods.iter().filter(|pod| !checker::is_finished(pod)).partition(is_bound);
        // The pods of other schedulers take no CPU here.
        let tracked = bound.len() + waiting.len();
        let is_weirs = |pod: &&Value| pod["spec"]["schedulerName"] == "weir";
        let [bound, waiting] =
            [bound, waiting].map(|pods| Vec::from_iter(pods.into_iter().filter(is_weirs)));
        let free = (nodes.len() * CPUS_PER_NODE).saturating_sub(bound.len());
        let gang = |pod: &Value| text(&pod["metadata"]["labels"]["weir/gang"]).to_owned();
        let mut lacking = BTreeMap::<String, usize>::new();
        waiting.iter().for_each(|pod| *lacking.entry(gang(pod)).or_default() += 1);
        for (name, &count) in &lacking {
            if free >= if name.is_empty() { 1 } else { count } {
                flaws.push(format!("{count} pods of {name:?} wait, with {free} CPUs free"));
            } else if !name.is_empty() && count < GANG_SIZE {
                flaws.push(format!("{name} is partial"));
            }
        }
        let expected = [
            (r#"weir_tracked_objects{kind="pods"}"#, tracked),
            (r#"weir_tracked_objects{kind="binds"}"#, 0),
            (r#"weir_queue_used{queue="default",resource="cpu"}"#, bound.len()),
            (r#"scheduler_pending_pods{queue="unschedulable"}"#, waiting.len()),
        ];
        for (weir, (series, count)) in
            replica.iter().flat_map(|&index| expected.map(|one| (&self.replicas[index], one)))
        {
            let value = weir.metric(series).await.unwrap_or(0.0);
            // The binder remembers a pod that it sent back for as long as that waits.
            if value != count as f64 && !(series.contains("binds") && value <= waiting.len() as f64)
            {
                flaws.push(format!("{series} is {value}, not {count}"));
            }
        }
        Ok(flaws)
    }

    /// A replica that has crashed stays, so that each later call fails too.
    fn remove_ended(&mut self) -> Result<()> {
        for index in (0..self.replicas.len()).rev() {
            let process = &mut self.replicas[index].process;
            let Some(status) = process.exit_status() else { continue };
            let log = process.log();
            let crash = log.lines().find(|line| CRASHES.iter().any(|&words| line.contains(words)));
            if let Some(line) = crash {
                bail!("weir crashed ({status}): {line}\n{}", process.log_tail());
            }
            self.replicas.remove(index);
        }
        Ok(())
    }

    async fn ending(&mut self, replica: usize) -> Result<std::process::ExitStatus> {
        until("a replica to end", async || self.replicas[replica].process.exit_status()).await
    }
}
