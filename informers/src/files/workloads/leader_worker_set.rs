//! LeaderWorkerSet, of kubernetes-sigs/lws.

use serde_json::{Value, json};

use super::built_in::{hash, pods_of_stateful_set};
use super::pods::Pods;
use super::{Manifest, number};

const PREFIX: &str = "leaderworkerset.sigs.k8s.io/";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const WORKER: &str = "spec.leaderWorkerTemplate.workerTemplate";
const LEADER: &str = "spec.leaderWorkerTemplate.leaderTemplate";

pub fn expand(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (key, templates) = (manifest.key.clone(), &object["spec"]["leaderWorkerTemplate"]);
    let annotation = |name: &str| object["metadata"]["annotations"].get(format!("{PREFIX}{name}"));
    let size = number(object, "spec.leaderWorkerTemplate.size")?.unwrap_or(1);
    if size > 1 && object["spec"]["startupPolicy"] == "LeaderReady" {
        manifest.remark_stages("makes workers once their leader is ready");
    }
    if !templates["subGroupPolicy"].is_null() {
        manifest.remark("is planned without its subgroups and their topology");
    }
    let leader = if templates["leaderTemplate"].is_null() { WORKER } else { LEADER };
    for group in 0..number(object, "spec.replicas")?.unwrap_or(1) {
        let name = format!("{}-{group}", key.name);
        let mut leader = Pods {
            indexes: group..group + 1,
            ..pods_of_stateful_set(manifest, &key.name, object, leader)?
        };
        let mut workers = Pods {
            indexes: 1..size.max(1),
            ..pods_of_stateful_set(manifest, &name, object, WORKER)?
        };
        leader.label(WORKER_INDEX, 0);
        workers.index_labels.push(WORKER_INDEX);
        for mut pods in [leader, workers] {
            let labels = [
                ("name", key.name.to_string()),
                ("group-index", group.to_string()),
                ("group-key", format!("{}/{name}", key.namespace)),
                ("template-revision-hash", hash(templates)),
            ];
            labels.iter().for_each(|(label, value)| pods.label(&format!("{PREFIX}{label}"), value));
            pods.claim(&templates["volumeClaimTemplates"]);
            // The operator gives these rules to the leader, and has the workers follow it.
            if let Some(topology) = annotation("exclusive-topology") {
                pods.keep_exclusive(
                    &format!("{PREFIX}group-key"),
                    &json!({"topologyKey": topology}),
                    &[],
                );
            }
            manifest.add(pods)?;
        }
    }
    if size > 1 {
        manifest.remark_gang_unknown("gang in its templates");
    }
    Ok(())
}
