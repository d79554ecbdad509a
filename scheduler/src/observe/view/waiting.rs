//! The waiting pods, and their causes.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Cause, Forecast, Pod, Reason, Text, WorkloadKey};
use serde::Serialize;

use super::View;
use crate::observe::search::Search;

/// Pods that no rule can tell apart, the oldest first.
pub struct Waiting {
    /// Why the pods wait. `None` until that has been worked out.
    pub reason: Option<Reason>,
    /// The path of the pods' queue. `None` if they name a queue that they cannot use.
    pub queue: Option<Text>,
    pub pods: Vec<Arc<Pod>>,
}

#[derive(Serialize)]
pub struct CauseRow {
    pub cause: Text,
    pub reason: &'static str,
    pub pods: usize,
    /// The message of the largest set of pods with this cause.
    pub message: String,
}

#[derive(Serialize)]
pub struct PodRow {
    pub namespace: Text,
    pub pod: Text,
    pub created: i64,
    pub reason: &'static str,
    pub message: String,
    #[serde(serialize_with = "super::forecast")]
    pub forecast: Option<Forecast>,
}

impl View {
    /// The causes for which the pods that a search finds wait. The cause with most pods comes first.
    pub fn causes(&self, search: &Search) -> Vec<CauseRow> {
        let mut causes = BTreeMap::<_, (usize, usize, &Reason)>::new();
        for (reason, pods) in self.explained() {
            let pods = pods.iter().filter(|pod| finds(search, pod)).count();
            if pods == 0 {
                continue;
            }
            let (all, most, typical) =
                causes.entry((cause_of(reason), reason.code())).or_insert((0, 0, reason));
            *all += pods;
            if pods > *most {
                (*most, *typical) = (pods, reason);
            }
        }
        let rows = causes.into_iter().map(|((cause, reason), (pods, _, typical))| CauseRow {
            cause,
            reason,
            pods,
            message: typical.to_string(),
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.pods));
        rows
    }

    /// The waiting pods that a search finds, with a cause if one is given.
    pub fn pods<'a>(
        &'a self,
        cause: &'a str,
        search: &'a Search,
    ) -> impl Iterator<Item = (&'a Arc<Pod>, &'a Reason)> {
        let sets = self
            .explained()
            .filter(move |(reason, _)| cause.is_empty() || cause_of(reason) == cause);
        let pods = sets.flat_map(|(reason, pods)| pods.iter().map(move |pod| (pod, reason)));
        pods.filter(move |(pod, _)| finds(search, pod))
    }

    pub fn pod_row(&self, (pod, reason): (&Arc<Pod>, &Reason)) -> PodRow {
        let reason = self.pod_reasons.get(&pod.uid).unwrap_or(reason);
        PodRow {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            created: pod.created,
            forecast: self.forecasts.of_pod(pod),
            reason: reason.code(),
            message: reason.to_string(),
        }
    }

    /// Why a pod of a waiting set waits: its own reason, or else the set's.
    pub fn reason<'a>(&'a self, set: &'a Waiting, pod: &Pod) -> Option<&'a Reason> {
        self.pod_reasons.get(&pod.uid).or(set.reason.as_ref())
    }

    fn explained(&self) -> impl Iterator<Item = (&Reason, &[Arc<Pod>])> {
        self.waiting.iter().filter_map(|set| Some((set.reason.as_ref()?, &set.pods[..])))
    }
}

/// Whether a search matches a pod, by its own name or by that of its job.
fn finds(search: &Search, pod: &Pod) -> bool {
    search.is_empty() || search.finds(&["pod"], &pod.namespace, &pod.name) || {
        let job = WorkloadKey::of(pod);
        search.finds(&["job", &job.kind], &job.namespace, &job.name)
    }
}

/// The name that a reason is grouped under: its causes, with the resource that most nodes lack.
fn cause_of(reason: &Reason) -> Text {
    let nodes = |name: &&str| {
        reason.nodes_by_cause().and_then(|nodes| nodes.get(&Cause::Insufficient((*name).into())))
    };
    let scarcest = reason.lacking().into_iter().max_by_key(nodes);
    format!(
        "{}{}",
        reason.causes().join(", "),
        scarcest.map(|name| format!(" ({name})")).unwrap_or_default()
    )
    .into()
}
