//! Reservations of nodes.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use model::{NodeReservation, Queue, Requirement, Selector, Text};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::values::Moment;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Reservation {
    name: Spanned<String>,
    node_selector: BTreeMap<String, String>,
    from: Moment,
    to: Moment,
    queue: Option<String>,
}

impl Reservation {
    pub fn check(self, queues: &[Queue]) -> Result<NodeReservation> {
        let Self { name, node_selector, from: Moment(from), to: Moment(to), queue } = self;
        let blame = |cause: &str| {
            anyhow!("reservation {:?} at line {} {cause}", name.value, name.referenced.line())
        };
        ensure!(from < to, blame("must end after it begins"));
        if let Some(unknown) =
            queue.as_ref().filter(|&name| queues.iter().all(|one| one.name != name))
        {
            return Err(blame(&format!("names the queue {unknown:?}, which the config lacks")));
        }
        let nodes = node_selector.into_iter().map(|(key, value)| Requirement::equals(key, value));
        Ok(NodeReservation {
            name: name.value.into(),
            nodes: Selector(nodes.collect()),
            from,
            to,
            queue: queue.map(Text::from),
        })
    }
}
