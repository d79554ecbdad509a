//! Gangs, and the room that is held for jobs.

use std::sync::Arc;

use cache::Cache;
use model::{Forecast, GangKey, JobRef, Pod, Reason, Text, WorkloadKey};
use serde::{Serialize, Serializer};

use super::View;
use crate::observe::search::Search;

#[derive(Serialize)]
pub struct GangRow {
    pub namespace: Text,
    pub name: Text,
    /// `incomplete`, `waiting` or `started`.
    pub state: &'static str,
    pub minimum: Option<u32>,
    pub placed: usize,
    pub waiting: usize,
    #[serde(rename = "message", serialize_with = "message")]
    pub reason: Option<Reason>,
    #[serde(skip)]
    pub key: GangKey,
    /// The oldest member, whose age and the gang's priority give the gang its place in the job order.
    #[serde(skip)]
    pub oldest: Arc<Pod>,
    #[serde(skip)]
    pub priority: i32,
    /// The nodes of the placed members, in no particular order.
    #[serde(skip)]
    pub nodes: Vec<Text>,
}

/// A gang's row with its current start forecast.
#[derive(Serialize)]
pub struct ForecastGangRow<'a> {
    #[serde(flatten)]
    pub gang: &'a GangRow,
    #[serde(serialize_with = "super::forecast")]
    pub forecast: Option<Forecast>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldRow {
    pub kind: &'static str,
    pub namespace: Text,
    pub name: Text,
    pub for_pods_to_come: bool,
    pub nodes: Vec<Text>,
    pub expected_start: Option<i64>,
    #[serde(skip)]
    pub job: WorkloadKey,
}

impl View {
    pub fn gang_rows<'a>(
        &'a self,
        search: &'a Search,
    ) -> impl Iterator<Item = ForecastGangRow<'a>> {
        let found = self
            .gangs
            .iter()
            .filter(|gang| search.finds(&["gang", "job"], &gang.namespace, &gang.name));
        found.map(|gang| ForecastGangRow {
            gang,
            forecast: self.forecasts.of_gang(&gang.key).filter(|_| gang.state != "started"),
        })
    }

    /// The holds that a search finds by their job.
    pub fn hold_rows<'a>(&'a self, search: &'a Search) -> impl Iterator<Item = &'a HoldRow> {
        self.holds.iter().filter(|hold| {
            let kinds = ["hold", "job", hold.kind, &hold.job.kind];
            [&hold.name, &hold.job.name]
                .iter()
                .any(|name| search.finds(&kinds, &hold.namespace, name))
        })
    }
}

pub(super) fn holds(cache: &Cache) -> Vec<HoldRow> {
    let rows = cache.holds().iter().map(|hold| {
        let (kind, namespace, name) = hold.job.title();
        let pod = match &hold.job {
            JobRef::Pod(pod) => Some(pod),
            JobRef::Gang(key) => cache.gangs().get(key).members().next().map(|(pod, _)| pod),
        };
        let (namespace, name) = (namespace.clone(), name.clone());
        let without_pods = || WorkloadKey {
            namespace: namespace.clone(),
            name: name.clone(),
            kind: WorkloadKey::GANG.into(),
        };
        HoldRow {
            job: pod.map_or_else(without_pods, |pod| WorkloadKey::of(pod)),
            kind,
            namespace,
            name,
            for_pods_to_come: hold.is_for_pods_to_come,
            nodes: hold.nodes.clone(),
            expected_start: hold.expected_start,
        }
    });
    rows.collect()
}

/// The rows of weir's gangs: the incomplete ones first, then the waiting ones, then those that have started.
pub(super) fn rows(cache: &Cache) -> Vec<GangRow> {
    let live = cache.gangs().keys().map(|key| cache.gangs().get(key)).filter(|gang| gang.is_own());
    let rows = live.filter_map(|gang| {
        let oldest = gang.members().map(|(pod, _)| pod).min_by_key(|pod| pod.seniority())?.clone();
        let (placed, waiting) = (
            gang.placed_count() as usize,
            gang.members().filter(|(_, node)| node.is_none()).count(),
        );
        let state = if placed == 0 {
            "waiting"
        } else if gang.is_whole() {
            "started"
        } else {
            "incomplete"
        };
        let sets = cache.backlog().of_gang(gang.key).map(|(_, set)| set);
        let last = sets.filter(|set| set.reason.is_some()).max_by_key(|set| &set.key);
        let (group, reason) = (&gang.key.group, last.and_then(|set| set.reason.clone()));
        Some(GangRow {
            namespace: group.namespace.clone(),
            name: group.name.clone(),
            state,
            minimum: gang.minimum(),
            placed,
            waiting,
            reason,
            key: gang.key.clone(),
            oldest,
            nodes: gang.placed().map(|(_, node)| node.clone()).collect(),
            priority: cache.priority_of_gang(gang),
        })
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (row.state == "started", row.state == "waiting"));
    rows
}

fn message<S: Serializer>(reason: &Option<Reason>, serializer: S) -> Result<S::Ok, S::Error> {
    reason.as_ref().map(Reason::to_string).serialize(serializer)
}
