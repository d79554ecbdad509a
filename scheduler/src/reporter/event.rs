//! Events, with the reasons and actions that tools know from kube-scheduler.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use model::{Pod, Text};
use serde_json::json;

use crate::api::{Api, Failure};

const MOST_ATTEMPTS: u8 = 3;

static INSTANCE: LazyLock<String> = LazyLock::new(|| {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "weir".into());
    host[..host.floor_char_boundary(100)].to_owned() + &format!("-{}", std::process::id())
});

pub struct Event {
    pod: Arc<Pod>,
    time: Timestamp,
    news: News,
    attempts: u8,
}

enum News {
    Scheduled { node: Text },
    Failed { message: Text },
}

impl Event {
    pub fn scheduled(pod: Arc<Pod>, node: &Text) -> Self {
        Self::new(pod, News::Scheduled { node: node.clone() })
    }

    pub fn failed(pod: Arc<Pod>, message: Text) -> Self {
        Self::new(pod, News::Failed { message })
    }

    fn new(pod: Arc<Pod>, news: News) -> Self {
        Self { pod, time: Timestamp::now(), news, attempts: 1 }
    }

    /// The event for another attempt, unless it has had enough.
    pub fn again(self) -> Option<Self> {
        (self.attempts < MOST_ATTEMPTS).then(|| Self { attempts: self.attempts + 1, ..self })
    }

    pub async fn write(&self, api: &Api) -> Result<(), Failure> {
        let Pod { namespace, name, uid, .. } = &*self.pod;
        let (kind, reason, action, note) = match &self.news {
            News::Scheduled { node } => {
                let note = format!("Successfully assigned {namespace}/{name} to {node}");
                ("Normal", "Scheduled", "Binding", note)
            }
            News::Failed { message } => {
                ("Warning", "FailedScheduling", "Scheduling", message.to_string())
            }
        };
        // The name is the same on every attempt, so a repeat cannot make a second event.
        let stem = name[..name.floor_char_boundary(230)].trim_end_matches(['-', '.']);
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:x}", self.time.as_nanosecond())},
            "eventTime": format!("{:.6}", self.time),
            "type": kind,
            "reason": reason,
            "action": action,
            "note": note,
            "regarding": {
                "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid.0,
            },
            "reportingController": "weir",
            "reportingInstance": *INSTANCE,
        });
        api.create(&format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), &event).await
    }
}
