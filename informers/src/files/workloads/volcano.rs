//! The Job of Volcano, `batch.volcano.sh`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pods::{Naming, Pods};
use super::{Manifest, items, number, text};

pub fn expand(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (spec, key) = (&object["spec"], manifest.key.clone());
    let (queue, mut minimums) = (text(&spec["queue"]).unwrap_or("default"), BTreeMap::new());
    for (index, task) in items(&spec["tasks"]).iter().enumerate() {
        let name = text(&task["name"]).map_or(format!("default{index}"), Into::into);
        let (count, naming) = (
            number(task, "replicas")?.unwrap_or(0),
            Naming::Ordinal(format!("{}-{name}", key.name)),
        );
        let mut pods = Pods::new(task, "template", &manifest.itself(), count, naming)?;
        pods.default_to("schedulerName", text(&spec["schedulerName"]).or(Some("volcano")));
        pods.default_to("priorityClassName", text(&spec["priorityClassName"]));
        let labels = [
            ("job-name", &*key.name),
            ("job-namespace", &key.namespace),
            ("task-spec", &name),
            ("queue-name", queue),
        ];
        labels.iter().for_each(|(label, value)| pods.label(&format!("volcano.sh/{label}"), value));
        pods.index_labels.push("volcano.sh/task-index");
        for volume in items(&spec["volumes"]) {
            match text(&volume["volumeClaimName"]) {
                Some(claim) => pods.append(
                    "volumes",
                    [json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})],
                ),
                None => manifest
                    .remark("is planned without the claims that its spec.volumes would make"),
            }
        }
        if !task["dependsOn"].is_null() {
            manifest.remark_stages("makes some tasks only after others");
        }
        minimums.insert(name, number(task, "minAvailable")?.unwrap_or(count));
        manifest.add(pods)?;
    }
    let minimum = number(object, "spec.minAvailable")?.filter(|&pods| pods > 0);
    let partitions = items(&spec["tasks"]).iter().map(|task| &task["partitionPolicy"]);
    manifest.add_group(&json!({
        "minMember": minimum.unwrap_or(minimums.values().sum()),
        "minTaskMember": minimums,
        "queue": queue,
        "priorityClassName": spec["priorityClassName"],
        "networkTopology": spec["networkTopology"],
        "subGroupPolicy": Vec::from_iter(partitions.filter(|policy| !policy.is_null())),
    }));
    Ok(())
}
