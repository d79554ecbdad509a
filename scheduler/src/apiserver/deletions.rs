//! Deletes pods as kube-scheduler does.

use std::time::Duration;

use model::{Notice, Pod};
use serde_json::json;

use super::api::{Api, pod_path};
use crate::core::{Deletion, Failure};

const MOST_ATTEMPTS: u32 = 4;

/// Marks a pod as disrupted and deletes it with its own grace period.
pub async fn delete(api: &Api, Deletion { pod, notice }: &Deletion) -> Result<(), Failure> {
    let mut result = Ok(());
    for attempt in 1..=MOST_ATTEMPTS {
        result = delete_once(api, pod, notice).await;
        match &result {
            Err(Failure::Deferred { pause, .. }) => tokio::time::sleep(*pause).await,
            Err(Failure::Unclear { .. }) => {
                tokio::time::sleep(Duration::from_millis(200) * attempt).await
            }
            _ => break,
        }
    }
    result
}

async fn delete_once(api: &Api, pod: &Pod, notice: &Notice) -> Result<(), Failure> {
    let scheduler = pod.scheduler.as_deref().unwrap_or("weir");
    let (reason, message) = match notice {
        // Word for word as kube-scheduler has it, since tools match on it.
        Notice::Preempted { guaranteeing_queue: None, .. } => (
            "PreemptionByScheduler",
            format!("{scheduler}: preempting to accommodate a higher priority pod"),
        ),
        // Without DisruptionTarget, a Job counts the pod as failed, and does not run it again and again.
        Notice::RuntimeLimitReached { .. } => return remove(api, pod).await,
        Notice::Preempted { .. } | Notice::Moved { .. } | Notice::HoldDue { .. } => {
            ("PreemptionByScheduler", format!("{scheduler}: {notice}"))
        }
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

    // A pod that is gone or replaced refuses the patch as well, and the deletion tells which.
    match api.patch(&format!("{}/status", pod_path(pod)), &patch).await {
        Ok(()) | Err(Failure::Refused { code: 404 | 409 | 422, .. }) => {}
        Err(failure) => return Err(failure),
    }
    remove(api, pod).await
}

async fn remove(api: &Api, pod: &Pod) -> Result<(), Failure> {
    match api.delete(&pod_path(pod), &json!({"preconditions": {"uid": pod.uid.0}})).await {
        Err(Failure::Refused { code: 404 | 409, .. }) => Ok(()),
        result => result,
    }
}
