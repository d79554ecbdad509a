//! The kinds of Kubeflow's training operator, and the MPIJob of its MPI operator.

use serde_json::{Value, json};

use super::built_in::pods_of_job;
use super::pods::{Naming, Pods, container};
use super::{Manifest, number};

const REPLICA_INDEX: &str = "training.kubeflow.org/replica-index";
const JOB_ROLE: &str = "training.kubeflow.org/job-role";

pub fn training_job(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let kind = manifest.key.kind.to_lowercase();
    let field = format!("{}ReplicaSpecs", kind.trim_end_matches("job").replace("xgboost", "xgb"));
    let types = Vec::from_iter(object["spec"][&field].as_object().into_iter().flatten());
    let types = Vec::from_iter(types.into_iter().map(|(name, spec)| (name.to_lowercase(), spec)));
    let is_master = |name: &str| matches!(name, "master" | "chief");
    let has_master = types.iter().any(|(name, _)| is_master(name));
    let worker_can_lead = !has_master && matches!(&*kind, "pytorchjob" | "tfjob" | "jaxjob");
    for (name, spec) in &types {
        let (count, naming) = (
            number(spec, "replicas")?.unwrap_or(1),
            Naming::Ordinal(format!("{}-{name}", manifest.key.name)),
        );
        let mut pods = Pods::new(spec, "template", &manifest.itself(), count, naming)?;
        label(&mut pods, manifest, &format!("{kind}-controller"));
        pods.label("training.kubeflow.org/replica-type", name);
        pods.annotate("volcano.sh/task-spec", name);
        pods.index_labels.push(REPLICA_INDEX);
        if kind == "pytorchjob" && name == "worker" && has_master {
            pods.append("initContainers", [container("init-pytorch", "50m", "10Mi")]);
        }
        let leaders = if is_master(name) {
            count
        } else {
            usize::from(worker_can_lead && name == "worker").min(count)
        };
        let mut first = Pods { indexes: 0..leaders, ..pods.clone() };
        first.label(JOB_ROLE, "master");
        manifest.add(first)?;
        manifest.add(Pods { indexes: leaders..count, ..pods })?;
    }
    follow_run_policy(manifest, object)
}

pub fn mpi_job(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let (spec, name) = (&object["spec"], manifest.key.name.clone());
    let [launcher, worker] = ["Launcher", "Worker"].map(|role| &spec["mpiReplicaSpecs"][role]);
    let job = json!({"spec": {"template": launcher["template"]}});
    let mut roles = vec![("launcher", pods_of_job(manifest, &format!("{name}-launcher"), &job)?)];
    if !worker.is_null() {
        let (count, naming) =
            (number(worker, "replicas")?.unwrap_or(0), Naming::Ordinal(format!("{name}-worker")));
        let mut pods = Pods::new(worker, "template", &manifest.itself(), count, naming)?;
        pods.index_labels.push(REPLICA_INDEX);
        roles.push(("worker", pods));
    }
    for (role, mut pods) in roles {
        label(&mut pods, manifest, "mpi-operator");
        pods.label(JOB_ROLE, role);
        manifest.add(pods)?;
    }
    if spec["launcherCreationPolicy"] == "WaitForWorkersReady" {
        manifest.remark_stages("makes its launcher once the workers are ready");
    }
    follow_run_policy(manifest, object)
}

fn label(pods: &mut Pods, manifest: &Manifest, operator: &str) {
    pods.label("training.kubeflow.org/job-name", &manifest.key.name);
    pods.label("training.kubeflow.org/operator-name", operator);
}

fn follow_run_policy(manifest: &mut Manifest, object: &Value) -> Result<(), String> {
    let run = &object["spec"]["runPolicy"];
    manifest.remark_if_suspended(&run["suspend"]);
    let policy = &run["schedulingPolicy"];
    if policy.is_null() {
        manifest.remark_gang_unknown("spec.runPolicy.schedulingPolicy");
        return Ok(());
    }
    let minimum = number(object, "spec.runPolicy.schedulingPolicy.minAvailable")?
        .unwrap_or(manifest.pod_count());
    manifest.add_group(&json!({
        "minMember": minimum,
        "minResources": policy["minResources"],
        "queue": policy["queue"],
        "priorityClassName": policy["priorityClass"],
    }));
    Ok(())
}
