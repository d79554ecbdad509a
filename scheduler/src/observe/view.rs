//! What the page and the API show: a copy of the state, which the loop publishes and never waits for.
//! Programs read these rows as JSON: fields may be added, and never changed.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use cache::Cache;
use model::{
    Amount, Cause, Forecast, GangKey, Pod, QueueStatus, Quota, Reason, Resources, Text, Uid,
};
use serde::{Serialize, Serializer};

use super::forecasts::{ForecastRow, Forecasts};

const MOST_SAMPLES: usize = 720;

#[derive(Default)]
pub struct View {
    /// Why it is not that of a live leader.
    pub caveat: Option<String>,
    /// That of a simulation.
    pub virtual_time: Option<i64>,
    pub capacity: Resources,
    pub samples: VecDeque<Arc<Sample>>,
    pub nodes: Vec<NodeRow>,
    pub waiting: Vec<(Reason, Vec<Arc<Pod>>)>,
    pub pod_reasons: BTreeMap<Uid, Reason>,
    pub gangs: Vec<GangRow>,
    pub holds: Vec<HoldRow>,
    pub queues: Vec<QueueRow>,
    pub forecasts: Arc<Forecasts>,
}

#[derive(Serialize)]
pub struct Sample {
    pub time: i64,
    pub used: Resources,
    pub waiting: usize,
}

#[derive(Serialize)]
pub struct NodeRow {
    pub name: Text,
    /// `open`, `held`, `avoided` or `closed`.
    pub state: &'static str,
    pub allocatable: Resources,
    pub used: Resources,
}

#[derive(Serialize)]
pub struct CauseRow {
    pub cause: Text,
    pub reason: &'static str,
    pub pods: usize,
    /// What most of those pods say.
    pub message: String,
}

#[derive(Serialize)]
pub struct PodRow {
    pub namespace: Text,
    pub pod: Text,
    pub created: i64,
    pub reason: &'static str,
    pub message: String,
    #[serde(serialize_with = "forecast")]
    pub forecast: Option<Forecast>,
}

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
}

/// A gang's row with what the forecasts say by now.
#[derive(Serialize)]
pub struct ForecastGangRow<'a> {
    #[serde(flatten)]
    pub gang: &'a GangRow,
    #[serde(serialize_with = "forecast")]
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
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    pub path: Text,
    pub weight: f64,
    pub share: f64,
    pub fair_share: f64,
    pub used: Resources,
    pub waiting: Resources,
    pub quotas: Vec<QuotaRow>,
}

#[derive(Serialize)]
pub struct QuotaRow {
    resource: Text,
    model: Option<String>,
    used: u64,
    guarantee: u64,
    cap: Option<u64>,
}

impl View {
    /// The samples go on from those of `last`, so many seconds apart.
    pub fn new(
        cache: &Cache,
        queue_statuses: &[QueueStatus],
        time: i64,
        last: &Self,
        sample_gap: i64,
    ) -> Self {
        let held: std::collections::BTreeSet<&Text> =
            cache.holds().iter().flat_map(|hold| &hold.nodes).collect();
        let nodes = cache.nodes().map(|(node, node_state)| {
            let state = match () {
                () if node.unschedulable
                    || node.readiness.is_down()
                    || node_state.is_unreadable() =>
                {
                    "closed"
                }
                () if !node_state.backoff.exclusions.is_empty() || !node.pressures.is_empty() => {
                    "avoided"
                }
                () if held.contains(&node.name) => "held",
                () => "open",
            };
            NodeRow {
                name: node.name.clone(),
                state,
                allocatable: node.allocatable.clone(),
                used: node_state.usage.resources(),
            }
        });
        let nodes = nodes.collect();

        let mut samples = last.samples.clone();
        // The newest sample is always the present, and stays once it is far enough from the one before.
        if samples.len() >= 2
            && samples[samples.len() - 1].time - samples[samples.len() - 2].time < sample_gap
        {
            samples.pop_back();
        }
        samples.drain(..(samples.len() + 1).saturating_sub(MOST_SAMPLES));
        samples.push_back(Arc::new(Sample {
            time,
            used: cache.used().resources(),
            waiting: cache.backlog().pod_count(),
        }));

        let waiting = cache
            .backlog()
            .sets()
            .filter_map(|(_, set)| Some((set.reason.clone()?, set.pods().cloned().collect())));
        let holds = cache.holds().iter().map(|hold| {
            let (kind, namespace, name) = hold.job.title();
            let (namespace, name, nodes) = (namespace.clone(), name.clone(), hold.nodes.clone());
            HoldRow {
                kind,
                namespace,
                name,
                for_pods_to_come: hold.is_for_pods_to_come,
                nodes,
                expected_start: hold.expected_start,
            }
        });
        Self {
            caveat: None,
            virtual_time: None,
            capacity: cache.capacity().resources(),
            samples,
            nodes,
            waiting: waiting.collect(),
            pod_reasons: cache.backlog().pod_reasons().clone(),
            gangs: gangs(cache),
            holds: holds.collect(),
            queues: queue_statuses.iter().map(QueueRow::new).collect(),
            forecasts: Arc::default(),
        }
    }

    pub fn of_standby() -> Self {
        let caveat =
            "This replica is starting or stands by. The holder of weir's lease shows the cluster.";
        Self { caveat: Some(caveat.into()), ..Self::default() }
    }

    /// A view at rest is not renewed, and stays true.
    pub fn now(&self) -> i64 {
        self.virtual_time.unwrap_or_else(|| jiff::Timestamp::now().as_second())
    }

    /// The resources worth showing: devices first.
    pub fn resources(&self) -> Vec<&Text> {
        let names = || self.capacity.iter().map(|(name, _)| name);
        let mut devices = Vec::from_iter(names().filter(|name| Resources::is_extended(name)));
        // A driver may publish classes that nobody uses.
        devices.sort_by_key(|name| {
            self.samples.back().is_none_or(|sample| sample.used.get(name) == 0)
        });
        devices.truncate(2);
        devices
            .into_iter()
            .chain(names().filter(|name| matches!(name.as_str(), "cpu" | "memory")))
            .collect()
    }

    /// Those with most pods first.
    pub fn causes(&self) -> Vec<CauseRow> {
        let mut causes = BTreeMap::<_, (usize, usize, &Reason)>::new();
        for (reason, pods) in &self.waiting {
            let (all, most, typical) =
                causes.entry((cause_of(reason), reason.code())).or_insert((0, 0, reason));
            *all += pods.len();
            if pods.len() > *most {
                (*most, *typical) = (pods.len(), reason);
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

    /// The waiting pods with a cause, if one is given, and some text in their name or namespace.
    pub fn pods<'a>(
        &'a self,
        cause: &'a str,
        text: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<Pod>, &'a Reason)> {
        let sets = self
            .waiting
            .iter()
            .filter(move |(reason, _)| cause.is_empty() || cause_of(reason) == cause);
        let pods = sets.flat_map(|(reason, pods)| pods.iter().map(move |pod| (pod, reason)));
        pods.filter(move |(pod, _)| is_found(text, &pod.namespace, &pod.name))
    }

    /// The gangs with some text in their name or namespace.
    pub fn gang_rows<'a>(&'a self, text: &'a str) -> impl Iterator<Item = ForecastGangRow<'a>> {
        let found =
            self.gangs.iter().filter(move |gang| is_found(text, &gang.namespace, &gang.name));
        found.map(|gang| ForecastGangRow {
            gang,
            forecast: self.forecasts.of_gang(&gang.key).filter(|_| gang.state != "started"),
        })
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
}

/// `namespace/name` looks in both.
pub fn is_found(text: &str, namespace: &str, name: &str) -> bool {
    match text.split_once('/') {
        Some((first, second)) => namespace.contains(first) && name.contains(second),
        None => namespace.contains(text) || name.contains(text),
    }
}

/// With the resource that most nodes lack.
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

/// Those in trouble first.
fn gangs(cache: &Cache) -> Vec<GangRow> {
    let live = cache
        .gangs()
        .keys()
        .map(|key| cache.gangs().get(key))
        .filter(|gang| gang.members().next().is_some() && gang.is_own());
    let rows = live.map(|gang| {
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
        GangRow {
            namespace: group.namespace.clone(),
            name: group.name.clone(),
            state,
            minimum: gang.minimum(),
            placed,
            waiting,
            reason,
            key: gang.key.clone(),
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (row.state == "started", row.state == "waiting"));
    rows
}

impl QueueRow {
    fn new(queue: &QueueStatus) -> Self {
        let QueueStatus { path, weight, share, fair_share, used, waiting, quotas } = queue.clone();
        Self {
            path,
            weight,
            share,
            fair_share,
            used,
            waiting,
            quotas: quotas.iter().map(|(quota, used)| QuotaRow::new(quota, *used)).collect(),
        }
    }
}

impl QuotaRow {
    pub fn new(quota: &Quota, used: u64) -> Self {
        let model = quota.nodes.as_ref().map(|(key, value)| format!("{key}={value}"));
        Self {
            resource: quota.resource.clone(),
            model,
            used,
            guarantee: quota.guarantee,
            cap: quota.cap,
        }
    }
}

impl fmt::Display for QuotaRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = |amount| Amount(&self.resource, amount);
        write!(f, "{}", self.resource)?;
        self.model.iter().try_for_each(|model| write!(f, " on {model}"))?;
        write!(f, ": {} used, {} guaranteed", amount(self.used), amount(self.guarantee))?;
        self.cap.iter().try_for_each(|&cap| write!(f, ", capped at {}", amount(cap)))
    }
}

fn message<S: Serializer>(reason: &Option<Reason>, serializer: S) -> Result<S::Ok, S::Error> {
    reason.as_ref().map(Reason::to_string).serialize(serializer)
}

fn forecast<S: Serializer>(forecast: &Option<Forecast>, serializer: S) -> Result<S::Ok, S::Error> {
    forecast.map(|forecast| ForecastRow::new(forecast, |time| time)).serialize(serializer)
}
