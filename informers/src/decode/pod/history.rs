//! A finished pod as it was submitted, for a replay.

use jiff::Timestamp;
use model::Change;
use serde_json::Value;

use super::{Pod, Status, is_finished, text_at};
use crate::decode::Kind;

impl Pod {
    /// The pod as a waiting one, with the time that it really ran as its runtime. `None` unless it has
    /// finished and says when.
    pub fn as_submitted(mut object: Value) -> Option<model::Pod> {
        is_finished(&text_at(&object, "/status/phase")).then_some(())?;
        let time = |value: &Value, pointer| {
            Some(text_at(value, pointer).parse::<Timestamp>().ok()?.as_second())
        };
        let containers = object["status"]["containerStatuses"].as_array()?;
        let ended =
            containers.iter().filter_map(|one| time(one, "/state/terminated/finishedAt")).max()?;
        let started = time(&object, "/status/startTime").filter(|&started| started <= ended)?;

        crate::decode::drop_nulls(&mut object);
        let mut pod = Self { status: Status::default(), ..serde_json::from_value(object).ok()? };
        (pod.spec.node_name, pod.metadata.deletion_timestamp) = Default::default();
        let Change::Pod(pod) = pod.change() else { return None };
        Some(model::Pod {
            created: pod.created.min(started),
            runtime: Some((ended - started).max(1)),
            ..pod
        })
    }
}
