//! Carries out the binder's calls.

use std::time::Duration;

use model::{Group, GroupKind, Pod, StartLink};
use serde_json::json;

use crate::apiserver::api::{Api, pod_path};
use crate::core::Failure;
use crate::core::binder::{Call, Reply, Verb, Write};
use crate::observe::metrics::Metrics;

/// After an unclear outcome, so that a server in trouble is not flooded.
const BREATHER: Duration = Duration::from_millis(100);

pub async fn send(api: &Api, metrics: &Metrics, call: &Call) -> Reply {
    match call {
        Call::Bind { pod, node, link, .. } => bind(api, metrics, pod, node, link.as_ref()).await,
        Call::ReadGroup { kind, path, sequence, .. } => {
            read_group(api, *kind, path, *sequence).await
        }
        Call::Read(pod) => read(api, pod).await,
        Call::Prepare(_, writes) => prepare(api, writes).await,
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
    for write in writes {
        let result = match super::writes::send(api, write).await {
            // After a conflict on a resource claim, the watch brings the version that the next write needs.
            Err(Failure::Refused { code: 409, .. }) if write.verb != Verb::Patch => Ok(()),
            result => result,
        };
        if let Err(failure) = result {
            if let Failure::Deferred { pause, .. } = failure {
                api.pause(pause).await;
            }
            return Reply::NotPrepared(failure);
        }
    }
    Reply::Prepared
}

async fn read_group(api: &Api, kind: GroupKind, path: &str, sequence: u64) -> Reply {
    match api.get(path).await {
        Ok(object) => {
            let group = informers::read_group(kind, &object).unwrap_or_default();
            Reply::Group(Box::new(Group { path: path.into(), ..group }), sequence)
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
