//! JobSet, of kubernetes-sigs/jobset.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::built_in::pods_of_job;
use super::pods::Pods;
use super::{Manifest, items, number, text};

const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const BY_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";

pub fn expand(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (spec, key) = (&object["spec"], manifest.key.clone());
    let all = items(&spec["replicatedJobs"]);
    manifest.remark_if_suspended(&spec["suspend"]);
    if spec["startupPolicy"]["startupPolicyOrder"] == "InOrder"
        || all.iter().any(|jobs| !items(&jobs["dependsOn"]).is_empty())
    {
        manifest.remark_stages("makes some Jobs only after others");
    }
    for field in
        ["volumeClaimPolicies", "scheduling"].into_iter().filter(|field| !spec[field].is_null())
    {
        manifest.remark(format!("is planned without its spec.{field}"));
    }
    let group_of = |jobs: &Value| text(&jobs["groupName"]).unwrap_or("default").to_owned();
    let mut sizes = BTreeMap::<_, usize>::new();
    for jobs in all {
        *sizes.entry(group_of(jobs)).or_default() += number(jobs, "replicas")?.unwrap_or(1);
    }
    let mut made = BTreeMap::<_, usize>::new();
    for jobs in all {
        let (name, replicas) =
            (text(&jobs["name"]).unwrap_or_default(), number(jobs, "replicas")?.unwrap_or(1));
        let mut job = jobs["template"].clone();
        if let Some(spec) = job.get_mut("spec").and_then(Value::as_object_mut) {
            spec.entry("completionMode").or_insert("Indexed".into());
        }
        for index in 0..replicas {
            let (job_name, group) = (format!("{}-{name}-{index}", key.name), group_of(jobs));
            let mut pods = pods_of_job(manifest, &job_name, &job)?;
            let labels = [
                ("jobset-name", key.name.to_string()),
                ("jobset-uid", format!("JobSet/{}/{}", key.namespace, key.name)),
                ("replicatedjob-name", name.into()),
                ("replicatedjob-replicas", replicas.to_string()),
                ("global-replicas", sizes.values().sum::<usize>().to_string()),
                ("job-index", index.to_string()),
                ("job-global-index", made.values().sum::<usize>().to_string()),
                ("group-name", group.clone()),
                ("group-replicas", sizes[&group].to_string()),
                ("job-group-index", made.get(&group).unwrap_or(&0).to_string()),
                ("restart-attempt", "0".into()),
                ("job-key", format!("{}/{job_name}", key.namespace)),
            ];
            labels.iter().for_each(|(label, value)| {
                pods.label(&format!("jobset.sigs.k8s.io/{label}"), value)
            });
            let annotation = |name| {
                [&job, object].into_iter().find_map(|one| one["metadata"]["annotations"].get(name))
            };
            match annotation(EXCLUSIVE) {
                Some(_) if annotation(BY_SELECTOR).is_some() => {
                    keep_to_own_nodes(&mut pods, &key.namespace, &job_name)
                }
                // The operator gives these rules to the first pod, and has the others follow it.
                Some(topology) => {
                    let term = json!({"topologyKey": topology, "namespaceSelector": {}});
                    pods.keep_exclusive(JOB_KEY, &term, &["priority"]);
                }
                None => {}
            }
            *made.entry(group).or_default() += 1;
            manifest.add(pods)?;
        }
    }
    Ok(())
}

/// Confines a Job's pods to the nodes that were labelled and tainted for it beforehand.
fn keep_to_own_nodes(pods: &mut Pods, namespace: &str, job: &str) {
    pods.select_nodes("alpha.jobset.sigs.k8s.io/namespaced-job", format!("{namespace}_{job}"));
    let key = "alpha.jobset.sigs.k8s.io/no-schedule";
    pods.append("tolerations", [json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})]);
}
