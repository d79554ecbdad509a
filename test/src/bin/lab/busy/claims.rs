//! The devices of the busy race. It plays the claim controller, whose pace would be measured otherwise.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use weir_test::api::{Api, NODES, PODS};
use weir_test::checker::name;
use weir_test::devices::{FINALIZER, allocated, claim, class, exactly, slice};
use weir_test::objects::{GPU, Object};
use weir_test::text;

use crate::gpu_cluster::{GPUS_PER_NODE, GPUS_PER_POD};

const DRIVER: &str = "gpu.example.com";

/// A pod that has its GPUs from a claim of its own name.
pub fn instead_of_resource(mut pod: Object) -> Object {
    for amounts in pod.0["spec"]["containers"][0]["resources"]
        .as_object_mut()
        .into_iter()
        .flat_map(|all| all.values_mut())
    {
        amounts.as_object_mut().and_then(|all| all.remove(GPU));
    }
    let own = name(&pod.0).to_owned();
    pod.uses_claim(&own)
}

/// Creates the devices, and a claim for each pod. Those of the running pods are allocated.
pub async fn create(api: &Api) -> Result<()> {
    let (nodes, pods) = (api.list(NODES).await?, api.list(PODS).await?);
    let claims = pods.iter().map(|pod| {
        let finalizers = Vec::from_iter(pod["spec"]["nodeName"].is_string().then_some(FINALIZER));
        let metadata = json!({"namespace": pod["metadata"]["namespace"], "finalizers": finalizers});
        claim(name(pod), exactly(DRIVER, GPUS_PER_POD)).with(json!({"metadata": metadata}))
    });
    let slices = nodes.iter().map(|node| slice(DRIVER, name(node), GPUS_PER_NODE));
    api.create_all(slices.chain(claims).chain([class(DRIVER)])).await?;
    let running = pods
        .iter()
        .filter_map(|pod| Some((pod, name(pod).strip_prefix("running-")?.parse::<usize>().ok()?)));
    let allocate = async |(pod, index): (&Value, usize)| {
        let first = index * GPUS_PER_POD % GPUS_PER_NODE;
        api.patch(
            &status_path(pod),
            allocated(DRIVER, text(&pod["spec"]["nodeName"]), first..first + GPUS_PER_POD, pod),
        )
        .await
    };
    stream::iter(running).map(Ok).try_for_each_concurrent(16, allocate).await
}

pub async fn deallocate(api: &Api, pod: &Value) -> Result<()> {
    api.patch(&status_path(pod), json!({"status": {"allocation": null, "reservedFor": null}})).await
}

fn status_path(pod: &Value) -> String {
    let namespace = text(&pod["metadata"]["namespace"]);
    format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{}/status", name(pod))
}
