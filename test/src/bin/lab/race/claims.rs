//! The devices and claims of the race with claims. Each pod has a claim of its own name.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};
use weir_test::api::{Api, PODS};
use weir_test::checker::name;
use weir_test::devices::{CLAIMS, FINALIZER, allocated, claim, class, exactly, slice};

pub const GPUS_PER_NODE: usize = 8;
const DRIVER: &str = "gpu.example.com";

pub async fn create(api: &Api, nodes: usize, pods: usize) -> Result<()> {
    let slices = (0..nodes).map(|at| slice(DRIVER, &format!("node-{at}"), GPUS_PER_NODE));
    let claims = (0..pods).map(|at| claim(&format!("pod-{at}"), exactly(DRIVER, 1)));
    api.create_all(slices.chain(claims).chain([class(DRIVER)])).await
}

/// For the ceiling, which takes the nodes in turn.
pub async fn statuses(api: &Api, nodes: usize) -> Result<Vec<Value>> {
    let pods = api.list(PODS).await?;
    let pods = HashMap::<_, _>::from_iter(pods.iter().map(|pod| (name(pod), pod)));
    let status = |at: usize| {
        allocated(
            DRIVER,
            &format!("node-{}", at % nodes),
            [at / nodes],
            pods[&*format!("pod-{at}")],
        )
    };
    Ok((0..pods.len()).map(status).collect())
}

pub async fn write(api: &Api, pod: usize, status: Value) -> Result<()> {
    api.patch(&format!("{CLAIMS}/pod-{pod}"), json!({"metadata": {"finalizers": [FINALIZER]}}))
        .await?;
    api.patch(&format!("{CLAIMS}/pod-{pod}/status"), status).await
}
