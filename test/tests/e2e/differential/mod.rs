//! weir against kube-scheduler: for each probe pod and each node, may the pod go there?
//!
//! Both run on one random cluster in which admission denies every bind and every write to a volume.
//! So nothing ever changes, and a scheduler's verdict is in the pod's condition: either that denial,
//! or its own reason. A probe is held to one node by a resource that only that node has, since a
//! node selector would change which domains a spread counts.
//!
//! `WEIR_VERDICTS=10000` asks for the long form, and `WEIR_SEED` for other clusters.

mod claims;
mod world;

use serde_json::json;
use weir_test::api::{Api, pod_path};
use weir_test::control_plane::ControlPlane;
use weir_test::objects::Object;
use weir_test::weir::Weir;
use weir_test::{items, text, until};
use world::{NODES, World};

use crate::scene::{FORBIDDEN, forbid, unscheduled};

const PROBES_PER_WORLD: usize = 25;
/// Each rule must be the cause of some verdict, or the test proves nothing about it.
const CAUSES: [&str; 17] = [
    "insufficient cpu",
    "too many pods",
    "marked unschedulable",
    "untolerated taint",
    "node affinity or selector",
    "host port",
    "affinity to other pods",
    "the pod's anti-affinity",
    "another pod's anti-affinity",
    "skew",
    "without the topology spread label",
    "is not bound yet",
    "out of reach",
    "no volume to bind",
    "storage capacity",
    "attach limit",
    "disk in use",
];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[tokio::test]
async fn weir_and_kube_scheduler_agree_on_every_probe_and_node() {
    let worlds = setting("WEIR_VERDICTS", 600).div_ceil(PROBES_PER_WORLD * NODES);
    let (mut allowed, mut unseen, mut differences) = (0, CAUSES.to_vec(), 0);
    for seed in (setting("WEIR_SEED", 1)..).take(worlds) {
        let control_plane = ControlPlane::start().await.unwrap();
        let api = &control_plane.api;
        let mut world = World::create(api, seed as u64).await.unwrap();
        let resources = ["pods/binding", "persistentvolumes", "persistentvolumeclaims"];
        forbid(api, "any", &resources, "request.operation == 'UPDATE' || object.kind == 'Binding'")
            .await;
        let _oracle = control_plane.start_kube_scheduler("oracle").unwrap();
        let _weir = Weir::start(&control_plane.weir_kubeconfig(), "info", &[]).unwrap();

        for index in 0..PROBES_PER_WORLD {
            let probe = world.probe();
            for node in 0..NODES {
                let probe = probe.clone().asks(&world::resource_of(node), 1);
                let ask_both = async |round| {
                    let ask = |scheduler| {
                        ask(api, &probe, scheduler, format!("{scheduler}-{index}-{node}-{round}"))
                    };
                    tokio::join!(ask("weir"), ask("oracle"))
                };
                let differ = |(ours, theirs): &(String, String)| is_yes(ours) != is_yes(theirs);
                let mut answers = ask_both(0).await;
                if differ(&answers) {
                    // A retry of the last probe may have held room. A true difference stays.
                    answers = ask_both(1).await;
                }
                if differ(&answers) {
                    println!("seed {seed}, node n{node}: {answers:#?}\n{}", probe.0);
                    differences += 1;
                }
                allowed += usize::from(is_yes(&answers.0));
                unseen.retain(|cause| !answers.0.contains(cause));
            }
        }
    }
    let verdicts = worlds * PROBES_PER_WORLD * NODES;
    println!("{verdicts} verdicts, {allowed} of them yes, {differences} differ");
    assert_eq!(differences, 0);
    assert!((verdicts / 6..verdicts * 5 / 6).contains(&allowed), "both verdicts must be common");
    assert!(unseen.is_empty(), "no probe waited for {unseen:?}");
}

/// Where a claim names its node already, weir has nothing to write and just waits.
fn is_yes(answer: &str) -> bool {
    answer.contains(FORBIDDEN) || answer.contains("The pod has a node")
}

/// What one scheduler says about a probe.
async fn ask(api: &Api, probe: &Object, scheduler: &str, name: String) -> String {
    let pod = probe.clone().scheduler(scheduler).with(json!({"metadata": {"name": name}}));
    let path = pod_path(&pod.0);
    // No controller runs, so the test makes the ephemeral claims, while a gate holds the pod.
    let is_gated =
        items(&pod.0["spec"]["volumes"]).iter().any(|volume| volume["ephemeral"].is_object());
    let gates = is_gated.then(|| json!([{"name": "example.com/claims"}]));
    api.create(pod.spec(json!({"schedulingGates": gates}))).await.unwrap();
    let created = api.get(&path).await.unwrap();
    let mut own_claims = Vec::new();
    for volume in
        items(&created["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object())
    {
        let metadata = &created["metadata"];
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": metadata["uid"], "controller": true});
        let name = format!("{name}-{}", text(&volume["name"]));
        let metadata =
            json!({"name": name, "namespace": metadata["namespace"], "ownerReferences": [owner]});
        let spec = &volume["ephemeral"]["volumeClaimTemplate"]["spec"];
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec});
        api.create(claim).await.unwrap();
        own_claims.push(name);
    }

    if is_gated {
        api.patch(&path, json!({"spec": {"schedulingGates": null}})).await.unwrap();
    }

    let answer = async || {
        let pod = api.get(&path).await.ok()?;
        let message = text(
            &unscheduled(&pod).filter(|found| found["reason"] != "SchedulingGated")?["message"],
        );
        // Until a scheduler has seen a new claim, it names that claim as missing.
        let is_early = !is_yes(message) && own_claims.iter().any(|claim| message.contains(claim));
        (!is_early).then(|| message.to_owned())
    };
    let answer = until(&format!("a verdict on {name}"), answer).await.unwrap();
    api.delete_now(&path).await.unwrap();
    answer
}
