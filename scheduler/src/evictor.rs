//! Deletes pods as kube-scheduler does.
//!
//! A victim counts as leaving from the moment of the decision, so no later plan evicts for the same
//! room. If its deletion fails, it counts as staying again.

use std::sync::Arc;
use std::time::Duration;

use model::{Cluster, Notice, Pod, Preemption};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tracing::{info, warn};

use crate::api::{Api, Failure, pod_path};
use crate::metrics::Metrics;

const DELETIONS_IN_FLIGHT: usize = 16;
const MOST_ATTEMPTS: u32 = 4;

pub struct Evictor {
    api: Api,
    metrics: Arc<Metrics>,
    slots: Arc<Semaphore>,
    deletions: JoinSet<Deletion>,
}

pub struct Deletion {
    pub pod: Arc<Pod>,
    pub notice: Notice,
    pub result: Result<(), Failure>,
}

impl Evictor {
    pub fn new(api: Api, metrics: Arc<Metrics>) -> Self {
        Self {
            api,
            metrics,
            slots: Arc::new(Semaphore::new(DELETIONS_IN_FLIGHT)),
            deletions: JoinSet::new(),
        }
    }

    /// Marks a pod as disrupted and deletes it with its own grace period. `notice` says why.
    pub fn delete(&mut self, cluster: &mut Cluster, pod: Arc<Pod>, notice: Notice) {
        cluster.set_doomed(&pod.uid, true);
        let (api, slots) = (self.api.clone(), self.slots.clone());
        self.deletions.spawn(async move {
            let _slot = slots.acquire().await;
            let mut result = Ok(());
            for attempt in 1..=MOST_ATTEMPTS {
                result = delete(&api, &pod, &notice).await;
                match &result {
                    Err(Failure::Deferred { pause, .. }) => tokio::time::sleep(*pause).await,
                    Err(Failure::Unclear { .. }) => {
                        tokio::time::sleep(Duration::from_millis(200) * attempt).await
                    }
                    _ => break,
                }
            }
            Deletion { pod, notice, result }
        });
    }

    /// Waits for a deletion to end. `None` if there is none. Cancelling it loses nothing.
    pub async fn finish_one(&mut self) -> Option<Result<Deletion, JoinError>> {
        let deletion = self.deletions.join_next().await?;
        if let Ok(Deletion { pod, result, .. }) = &deletion {
            self.metrics
                .deletions
                .with_label_values(&[if result.is_ok() { "deleted" } else { "failed" }])
                .inc();
            if let Err(failure) = result {
                warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot delete");
            }
        }
        Some(deletion)
    }

    pub fn preempt(&mut self, cluster: &mut Cluster, preemption: &Preemption) {
        let Preemption { job, guarantor, victims, .. } = preemption;
        let (kind, namespace, name) = job.title();
        info!(kind, %namespace, %name, victims = victims.len(), "preempting");
        self.metrics
            .preemptions
            .with_label_values(&[if guarantor.is_some() { "guarantee" } else { "priority" }])
            .inc();
        self.metrics.preemption_victims.observe(victims.len() as f64);
        for (pod, node) in victims {
            let notice = Notice::Preempted {
                by: job.clone(),
                guarantor: guarantor.clone(),
                node: node.clone(),
            };
            self.delete(cluster, pod.clone(), notice);
        }
    }
}

async fn delete(api: &Api, pod: &Pod, notice: &Notice) -> Result<(), Failure> {
    let scheduler = pod.scheduler.as_deref().unwrap_or("weir");
    let (reason, message) = match notice {
        // Word for word as kube-scheduler has it, since tools match on it.
        Notice::Preempted { guarantor: None, .. } => (
            "PreemptionByScheduler",
            format!("{scheduler}: preempting to accommodate a higher priority pod"),
        ),
        Notice::Preempted { .. } => ("PreemptionByScheduler", format!("{scheduler}: {notice}")),
        _ => ("GangReleased", format!("{scheduler}: {notice}")),
    };
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
    });
    // The UID keeps both writes off a new pod under the same name.
    let patch = json!({"metadata": {"uid": pod.uid.0}, "status": {"conditions": [condition]}});
    let path = pod_path(pod);
    // A pod that is gone or replaced refuses the patch as well, and the deletion tells which.
    match api.patch(&format!("{path}/status"), &patch).await {
        Ok(()) | Err(Failure::Refused { code: 404 | 409 | 422, .. }) => {}
        Err(failure) => return Err(failure),
    }
    match api.delete(&path, &json!({"preconditions": {"uid": pod.uid.0}})).await {
        Err(Failure::Refused { code: 404 | 409, .. }) => Ok(()),
        result => result,
    }
}
