//! The columns of each list.

use model::{Amount, Resources, Text, WorkloadKey};
use serde_json::{Value, json};

use super::{Format, Kind, Query};
use crate::observe::forecasts::in_brief;
use crate::observe::view::jobs::{Job, JobRow};
use crate::observe::view::nodes::NodeRow;
use crate::observe::view::queues::{QueueRow, QuotaRow};
use crate::observe::view::{View, size};
use crate::text::{abridged, duration};

const NONE: &str = "-";
const MOST_NODES_NAMED: usize = 2;

pub struct Row {
    /// The key that tells the rows of a list apart.
    pub id: String,
    /// The names by which a user may ask for this row.
    pub names: Vec<String>,
    /// A summary of the row without its times. A watch shows the row again when this changes.
    pub gist: String,
    pub cells: Vec<String>,
    /// How many of the first cells hold the row's namespace and name.
    naming_cells: usize,
    pub json: Value,
}

/// A heading, whether only `-o wide` shows it, and how to fill it.
type Column<'a, T> = (String, bool, Box<dyn Fn(&T) -> String + 'a>);

fn column<'a, T>(heading: &str, cell: impl Fn(&T) -> String + 'a) -> Column<'a, T> {
    (heading.to_uppercase(), false, Box::new(cell))
}

fn wide<'a, T>(heading: &str, cell: impl Fn(&T) -> String + 'a) -> Column<'a, T> {
    (heading.to_uppercase(), true, Box::new(cell))
}

impl Row {
    /// What a watch shows of a row that is no longer in the list.
    pub fn gone(mut self) -> Self {
        self.cells.truncate(self.naming_cells);
        self.cells.push("gone".into());
        self.json["state"] = "gone".into();
        self
    }
}

impl Query<'_> {
    /// The header and the rows.
    pub fn rows(&self, view: &View) -> (Vec<String>, Vec<Row>) {
        let selects = |labels: &model::Labels| {
            self.args.selector.as_ref().is_none_or(|selector| selector.matches(labels))
        };
        match self.args.kind {
            Kind::Jobs => {
                let is_chosen = |job: &&Job| {
                    self.namespace.as_ref().is_none_or(|name| job.key.namespace == *name)
                        && (self.args.selector.is_none()
                            || job.members.iter().any(|one| selects(&one.pod.labels)))
                };
                let jobs = view.jobs().iter().filter(is_chosen).map(|job| view.job_row(job));
                self.list(
                    self.job_columns(view),
                    jobs,
                    |job| json!(job),
                    |job| {
                        let gist =
                            (job.state, job.placed, job.pods, job.place, &job.reason, &job.nodes);
                        let names = vec![job.key.name.to_string(), title(&job.key)];
                        (format!("{}/{}", job.key.namespace, names[1]), names, format!("{gist:?}"))
                    },
                )
            }
            Kind::Nodes => {
                let nodes = view.sorted_nodes().into_iter().filter(|node| selects(&node.labels));
                self.list(
                    node_columns(view),
                    nodes,
                    |node| json!(node.full()),
                    |node| {
                        (
                            node.name.to_string(),
                            vec![node.name.to_string()],
                            json!(node).to_string(),
                        )
                    },
                )
            }
            Kind::Queues => {
                let queues = view.queue_tree().into_iter();
                self.list(
                    queue_columns(view),
                    queues,
                    |queue| json!(queue),
                    |queue| {
                        let names = vec![queue.path.to_string(), queue.place().1.into()];
                        (queue.path.to_string(), names, json!(queue).to_string())
                    },
                )
            }
        }
    }

    /// Builds the header and the rows that were asked for. `identify` gives an item's id, names and gist.
    fn list<T>(
        &self,
        mut columns: Vec<Column<'_, T>>,
        items: impl Iterator<Item = T>,
        json: impl Fn(&T) -> Value,
        identify: impl Fn(&T) -> (String, Vec<String>, String),
    ) -> (Vec<String>, Vec<Row>) {
        let (output, wanted) = (self.args.output, &self.args.names);
        columns.retain(|(_, is_wide, _)| {
            output == Format::Wide || (output == Format::Table && !is_wide)
        });
        let naming_cells =
            columns.iter().take_while(|(heading, ..)| heading.starts_with("NAME")).count();
        let rows = items.filter_map(|item| {
            let (id, names, gist) = identify(&item);
            (wanted.is_empty() || names.iter().any(|name| wanted.contains(name))).then(|| {
                let cells = columns.iter().map(|(.., cell)| cell(&item));
                let cells =
                    cells.map(|cell| if cell.is_empty() { NONE.into() } else { cell }).collect();
                let json = if output == Format::Json { json(&item) } else { Value::Null };
                Row { id, names, gist, cells, naming_cells, json }
            })
        });
        let rows = rows.collect();
        (columns.into_iter().map(|(heading, ..)| heading).collect(), rows)
    }

    fn job_columns<'a>(&self, view: &'a View) -> Vec<Column<'a, JobRow>> {
        let (now, resources) = (view.now(), view.resources());
        let most_nodes =
            if self.args.output == Format::Wide { usize::MAX } else { MOST_NODES_NAMED };
        let namespace = column("namespace", |job: &JobRow| job.key.namespace.to_string());
        let columns = [
            column("name", |job: &JobRow| title(&job.key)),
            column("state", |job: &JobRow| job.state.into()),
            column("queue", |job: &JobRow| text(job.queue.as_ref())),
            column("priority", |job: &JobRow| text(job.priority)),
            column("pods", |job: &JobRow| format!("{}/{}", job.placed, job.pods)),
            column("size", move |job: &JobRow| size(&resources, &job.requests)),
            column("place", |job: &JobRow| text(job.place)),
            column("waited", |job: &JobRow| text(job.waited.map(duration))),
            column("start", move |job: &JobRow| {
                text(job.awaits_start().then(|| in_brief(job.start(), now)))
            }),
            column("reason", |job: &JobRow| text(job.reason.as_ref())),
            column("nodes", move |job: &JobRow| abridged(&job.nodes, most_nodes)),
            wide("held nodes", |job: &JobRow| job.held_nodes.join(", ")),
            wide("requests", |job: &JobRow| job.requests.to_string()),
            wide("message", |job: &JobRow| text(job.message.as_ref())),
        ];
        self.namespace.is_none().then_some(namespace).into_iter().chain(columns).collect()
    }
}

fn node_columns(view: &View) -> Vec<Column<'_, &NodeRow>> {
    let free = |name: &Text, node: &NodeRow| match node.allocatable.get(name) {
        0 => String::new(),
        all => format!("{}/{}", Amount(name, node.free().get(name)), Amount(name, all)),
    };
    let mut columns = vec![
        column("name", |node: &&NodeRow| node.name.to_string()),
        column("state", |node: &&NodeRow| node.state.into()),
    ];
    let shown = view.resources();
    let others = view.capacity.iter().map(|(name, _)| name).filter(|name| !shown.contains(name));
    for &name in &shown {
        columns.push(column(&format!("free {name}"), move |node: &&NodeRow| free(name, node)));
    }
    columns.extend(
        others.map(|name| wide(&format!("free {name}"), move |node: &&NodeRow| free(name, node))),
    );
    columns.extend([
        column("held", move |node: &&NodeRow| {
            size(&shown, &node.held.minus(&[(Resources::PODS, u64::MAX)].into_iter().collect()))
        }),
        column("held for", |node: &&NodeRow| {
            let jobs = node.held_for.iter().map(|job| format!("{}/{}", job.namespace, job.name));
            Vec::from_iter(jobs).join(", ")
        }),
        column("restrictions", |node: &&NodeRow| node.restrictions.join("; ")),
    ]);
    columns
}

fn queue_columns(view: &View) -> Vec<Column<'_, &QueueRow>> {
    let percent = |part: f64| format!("{:.0}%", part * 100.0);
    let against = |queue: &QueueRow, limit: fn(&QuotaRow) -> Option<u64>| {
        let quotas = queue.quotas.iter().filter_map(|quota| {
            let QuotaRow { resource, model, used, .. } = quota;
            let model = model.as_ref().map(|model| format!(" on {model}")).unwrap_or_default();
            Some(format!(
                "{}/{} {resource}{model}",
                Amount(resource, *used),
                Amount(resource, limit(quota)?)
            ))
        });
        Vec::from_iter(quotas).join(", ")
    };
    vec![
        column("name", |queue: &&QueueRow| queue.path.to_string()),
        column("state", |queue: &&QueueRow| if queue.paused { "paused" } else { "open" }.into()),
        column("weight", |queue: &&QueueRow| queue.weight.to_string()),
        column("share", move |queue: &&QueueRow| percent(queue.share)),
        column("fair share", move |queue: &&QueueRow| percent(queue.fair_share)),
        column("used", |queue: &&QueueRow| size(&view.resources(), &queue.used)),
        column("waiting", |queue: &&QueueRow| size(&view.resources(), &queue.waiting)),
        column("guarantee", move |queue: &&QueueRow| {
            against(queue, |quota| Some(quota.guarantee).filter(|&amount| amount > 0))
        }),
        column("cap", move |queue: &&QueueRow| against(queue, |quota| quota.cap)),
        wide("strategy", |queue: &&QueueRow| queue.strategy.name().into()),
        wide("reclaimable", |queue: &&QueueRow| queue.reclaimable.to_string()),
        wide("all used", |queue: &&QueueRow| queue.used.to_string()),
    ]
}

/// A job's name as `kind/name`, the form that `weir explain` takes.
fn title(job: &WorkloadKey) -> String {
    format!("{}/{}", job.kind.to_lowercase(), job.name)
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
