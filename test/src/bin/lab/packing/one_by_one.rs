//! Packing of pods that are created one after another, while a scheduler runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use serde_json::{Value, json};
use weir_test::api::PODS;
use weir_test::control_plane::ControlPlane;
use weir_test::objects::GPU;
use weir_test::weir::Weir;
use weir_test::{checker, items};

const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// The node of each placed pod, and the seconds that it took.
pub type Outcome = (HashMap<String, Value>, f64);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scheduler {
    Weir,
    /// kube-scheduler's default scoring, and the one that packs.
    LeastAllocated,
    MostAllocated,
}

/// A pod is created once the last is bound or called unschedulable, so no scheduler sees two new ones.
pub async fn place(scheduler: Scheduler, nodes: &[Value], pods: &[Value]) -> Result<Outcome> {
    let control_plane = ControlPlane::start().await?;
    let api = &control_plane.api;
    api.create_all(nodes.iter().cloned()).await?;
    let _process = match scheduler {
        Scheduler::Weir => Weir::start(&control_plane.kubeconfig(), "info", &[])?.process,
        Scheduler::LeastAllocated => control_plane.start_kube_scheduler("weir")?,
        Scheduler::MostAllocated => {
            let weights = [("cpu", 1), ("memory", 1), (GPU, 3)]
                .map(|(name, weight)| json!({"name": name, "weight": weight}));
            let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated", "resources": weights}}});
            control_plane
                .start_kube_scheduler_as(json!({"schedulerName": "weir", "pluginConfig": [fit]}))?
        }
    };
    let (mut events, mut placements, started) =
        (api.watch::<Value>(PODS).await?, HashMap::new(), Instant::now());
    for pod in pods {
        api.create(pod.clone()).await?;
        loop {
            let event = tokio::time::timeout(LONGEST_SILENCE, events.next()).await;
            let seen = event
                .with_context(|| format!("no verdict on {}", checker::name(pod)))?
                .context("the watch ended")??["object"]
                .take();
            let node = Some(&seen["spec"]["nodeName"]).filter(|node| node.is_string());
            placements.extend(node.map(|node| (checker::name(&seen).to_owned(), node.clone())));
            if checker::name(&seen) == checker::name(pod)
                && !items(&seen["status"]["conditions"]).is_empty()
            {
                break;
            }
        }
    }
    Ok((placements, started.elapsed().as_secs_f64()))
}
