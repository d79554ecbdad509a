//! Writes conditions, events and the phases of PodGroups.

use std::sync::LazyLock;

use model::{Condition, Pod, Text};
use serde_json::{Value, json};

use super::api::{Api, pod_path};
use crate::core::reporter::{Event, Report, within_limit};
use crate::core::subject::Subject;
use crate::core::{Failure, PhaseWrite};

static INSTANCE: LazyLock<String> = LazyLock::new(|| {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "weir".into());
    host[..host.floor_char_boundary(100)].to_owned() + &format!("-{}", std::process::id())
});

pub async fn write(api: &Api, report: &Report) -> Result<(), Failure> {
    match report {
        Report::Condition { pod, condition, nominated, .. } => {
            write_condition(api, pod, condition, nominated).await
        }
        Report::Event(event) => write_event(api, event).await,
    }
}

pub async fn write_phase(api: &Api, write: &PhaseWrite) -> Result<(), Failure> {
    // These groups have no status subresource.
    let patch = json!({"metadata": {"uid": write.uid.0}, "status": {"phase": write.phase}});
    api.merge(&write.path, &patch).await
}

async fn write_condition(
    api: &Api,
    pod: &Pod,
    condition: &Condition,
    nominated: &Option<Text>,
) -> Result<(), Failure> {
    let mut entry = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": condition.reason,
        "message": condition.message,
    });
    if pod.condition.is_none() {
        entry["lastTransitionTime"] = format!("{:.0}", jiff::Timestamp::now()).into();
    }
    // The version keeps this from landing after a bind.
    let mut patch = json!({
        "metadata": {"resourceVersion": pod.resource_version},
        "status": {"conditions": [entry]},
    });
    if *nominated != pod.nominated_in_status {
        patch["status"]["nominatedNodeName"] = json!(nominated);
    }
    api.patch(&format!("{}/status", pod_path(pod)), &patch).await
}

async fn write_event(api: &Api, event: &Event) -> Result<(), Failure> {
    let namespace = event.first.0.namespace.as_deref().unwrap_or("default");
    let collection = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
    let object = event_object(event);
    match api.create(&collection, &object).await {
        Err(Failure::Refused { code: 409, .. }) if event.count > 1 => {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            api.patch(&format!("{collection}/{name}"), &json!({"series": object["series"]})).await
        }
        created => created,
    }
}

fn event_object(event: &Event) -> Value {
    let (Subject { api_version, kind, namespace, name, uid, .. }, notice, time) = &*event.first;
    let [severity, reason, action] = notice.heading();
    // An owner's name is whatever the pod says, and this one goes into a path.
    let stem =
        name.chars().take(230).take_while(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    let stem = stem.collect::<String>();
    let stem =
        Some(stem.trim_matches(['-', '.'])).filter(|stem| !stem.is_empty()).unwrap_or("weir");
    let annotations = notice.annotations().into_iter().map(|(key, value)| (key, value.to_string()));
    let series = (event.count > 1)
        .then(|| json!({"count": event.count, "lastObservedTime": format!("{:.6}", event.last)}));
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        // The same on every attempt and repeat, so that none can make a second event.
        "metadata": {"name": format!("{stem}.{:x}", time.as_nanosecond()), "annotations": Value::from_iter(annotations)},
        "eventTime": format!("{time:.6}"),
        "series": series,
        "type": severity,
        "reason": reason,
        "action": action,
        "note": within_limit(notice.to_string()),
        "regarding": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid.0},
        "reportingController": "weir",
        "reportingInstance": *INSTANCE,
    })
}
