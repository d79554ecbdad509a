//! The binder's requests.

use std::sync::Arc;
use std::time::Duration;

use model::{Pod, Text};
use serde_json::json;

use super::volumes::Write;
use crate::api::{Api, Failure, pod_path};
use crate::metrics::Metrics;

/// After an unclear outcome, so that a server in trouble is not flooded.
const BREATHER: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
pub enum Request {
    Bind(Arc<Pod>, Text),
    /// Finds out whether the pod is still there to be bound.
    Read(Arc<Pod>),
    /// Asks for the pod's volumes.
    Prepare(Arc<Pod>, Vec<Write>),
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Bound,
    NotBound(Failure),
    /// The pod is bound, deleted or being deleted, and the watch will show it.
    Decided,
    Undecided,
    Unread,
    Prepared,
    NotPrepared(Failure),
}

impl Request {
    pub async fn send(self, api: Api, metrics: Arc<Metrics>) -> (Self, Reply) {
        let reply = match &self {
            Self::Bind(pod, node) => bind(&api, &metrics, pod, node).await,
            Self::Read(pod) => read(&api, pod).await,
            Self::Prepare(_, writes) => prepare(&api, writes).await,
        };
        (self, reply)
    }
}

async fn bind(api: &Api, metrics: &Metrics, pod: &Pod, node: &str) -> Reply {
    // The UID is a precondition, so a new pod under the same name is never bound by mistake.
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid.0},
        "target": {"kind": "Node", "name": node},
    });
    let timer = metrics.bind_seconds.start_timer();
    let result = api.create(&format!("{}/binding", pod_path(pod)), &binding).await;
    timer.observe_duration();
    let (outcome, pause) = match &result {
        Ok(()) => ("bound", None),
        Err(Failure::Refused { code: 404 | 409, .. }) => ("conflict", None),
        Err(Failure::Refused { .. }) => ("refused", None),
        Err(Failure::Deferred { pause, .. }) => ("deferred", Some(*pause)),
        Err(Failure::Unclear { .. }) => ("unclear", Some(BREATHER)),
    };
    metrics.binds.with_label_values(&[outcome]).inc();
    if let Some(pause) = pause {
        // The request keeps its slot meanwhile: a server that defers all binds slows them all,
        // and one pod that is always deferred costs the others just that slot.
        tokio::time::sleep(pause).await;
    }
    result.map_or_else(Reply::NotBound, |()| Reply::Bound)
}

async fn prepare(api: &Api, writes: &[Write]) -> Reply {
    for Write { path, patch } in writes {
        if let Err(failure) = api.patch(path, patch).await {
            if let Failure::Deferred { pause, .. } = failure {
                tokio::time::sleep(pause).await;
            }
            return Reply::NotPrepared(failure);
        }
    }
    Reply::Prepared
}

async fn read(api: &Api, pod: &Pod) -> Reply {
    match api.get(&pod_path(pod)).await {
        Ok(object) => {
            let is_open = object["metadata"]["uid"] == *pod.uid.0
                && object["metadata"]["deletionTimestamp"].is_null()
                && object["spec"]["nodeName"].is_null();
            if is_open { Reply::Undecided } else { Reply::Decided }
        }
        Err(Failure::Refused { code: 404, .. }) => Reply::Decided,
        Err(_) => Reply::Unread,
    }
}
