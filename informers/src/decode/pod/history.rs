//! A finished pod as it was submitted, for a replay.

use model::Change;
use serde_json::Value;

use super::{ContainerStatus, Pod, Status, is_finished, text_at};
use crate::decode::Kind;

impl Pod {
    /// The pod as a waiting one, with the time that it really ran as its runtime. `None` unless it has
    /// finished and says when.
    pub fn as_submitted(mut object: Value) -> Option<model::Pod> {
        is_finished(&text_at(&object, "/status/phase")).then_some(())?;
        crate::decode::drop_nulls(&mut object);
        let Self { metadata, spec, status } = serde_json::from_value(object).ok()?;
        let ended = status.container_statuses.iter().filter_map(ContainerStatus::ended).max()?;
        let started = Some(status.start_time?.as_second()).filter(|&started| started <= ended)?;

        let mut pod = Self { metadata, spec, status: Status::default() };
        (pod.spec.node_name, pod.metadata.deletion_timestamp) = Default::default();
        let Change::Pod(pod) = pod.change() else { return None };
        Some(model::Pod {
            created: pod.created.min(started),
            runtime: Some((ended - started).max(1)),
            ..pod
        })
    }
}
