//! The binder's requests.

use std::sync::Arc;
use std::time::Duration;

use model::{Group, GroupKind, Pod, StartLink, Text};
use serde_json::json;

use super::volumes::Write;
use crate::api::{Api, Failure, pod_path};
use crate::metrics::Metrics;

/// After an unclear outcome, so that a server in trouble is not flooded.
const BREATHER: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
pub enum Request {
    Bind(Arc<Pod>, Text, Option<StartLink>),
    /// Finds out whether the pod is still there to be bound.
    Read(Arc<Pod>),
    /// Asks for the pod's volumes.
    Prepare(Arc<Pod>, Vec<Write>),
    /// Finds out whether the minimum of the pod's gang has grown.
    ReadGroup {
        pod: Arc<Pod>,
        kind: GroupKind,
        path: Text,
        turn: u64,
    },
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
    /// With the turn of its request.
    Group(Box<Group>, u64),
    NoGroup(Failure),
}

impl Request {
    pub fn pod(&self) -> &Arc<Pod> {
        let (Self::Bind(pod, ..)
        | Self::Read(pod)
        | Self::Prepare(pod, _)
        | Self::ReadGroup { pod, .. }) = self;
        pod
    }

    pub async fn send(self, api: Api, metrics: Arc<Metrics>) -> (Self, Reply) {
        let reply = match &self {
            Self::Bind(pod, node, link) => bind(&api, &metrics, pod, node, link.as_ref()).await,
            Self::ReadGroup { kind, path, turn, .. } => read_group(&api, *kind, path, *turn).await,
            Self::Read(pod) => read(&api, pod).await,
            Self::Prepare(_, writes) => prepare(&api, writes).await,
        };
        (self, reply)
    }
}

async fn bind(
    api: &Api,
    metrics: &Metrics,
    pod: &Pod,
    node: &str,
    link: Option<&StartLink>,
) -> Reply {
    // The UID is a precondition, so a new pod under the same name is never bound by mistake.
    let mut binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid.0},
        "target": {"kind": "Node", "name": node},
    });
    if let Some(link) = link {
        binding["metadata"]["annotations"] = json!({StartLink::ANNOTATION: link.to_string()});
    }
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
        api.pause(pause).await;
    }
    result.map_or_else(Reply::NotBound, |()| Reply::Bound)
}

async fn prepare(api: &Api, writes: &[Write]) -> Reply {
    for Write { path, patch } in writes {
        if let Err(failure) = api.patch(path, patch).await {
            if let Failure::Deferred { pause, .. } = failure {
                api.pause(pause).await;
            }
            return Reply::NotPrepared(failure);
        }
    }
    Reply::Prepared
}

async fn read_group(api: &Api, kind: GroupKind, path: &str, turn: u64) -> Reply {
    match api.get(path).await {
        Ok(object) => {
            let group = informers::read_group(kind, &object).unwrap_or_default();
            Reply::Group(Box::new(Group { path: path.into(), ..group }), turn)
        }
        Err(failure) => Reply::NoGroup(failure),
    }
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
