//! What is held and forecast on each node, from now on.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};
use model::{Forecast, NodeReservation, Pod, Text, WorkloadKey};

use super::nodes::holders;
use super::parts::{moment, node_link, table, text};
use super::{Page, waiting};
use crate::observe::view::View;
use crate::observe::view::nodes::NodeRow;
use crate::text::{counted, duration};

/// The shortest span of the timeline, in seconds. Reservations extend it by at most `RESERVATIONS_AHEAD`.
const LEAST_SPAN: i64 = 600;
const RESERVATIONS_AHEAD: i64 = 7 * 86_400;
const WIDTH: f64 = 400.0;

/// What is known of one node's future.
struct Lane<'a> {
    node: &'a NodeRow,
    /// The node's pods, by when they are likely to end. Those without an end come last, under `i64::MAX`.
    ends: BTreeMap<i64, Vec<&'a Pod>>,
    /// The jobs that hold the node, each with its estimated start.
    starts: Vec<(&'a WorkloadKey, Option<i64>)>,
    reservations: Vec<&'a NodeReservation>,
}

impl Lane<'_> {
    /// When the last of the node's pods that have an end is likely to end.
    fn drained(&self) -> Option<i64> {
        self.ends.range(..i64::MAX).next_back().map(|(&end, _)| end)
    }
}

pub fn show(page @ Page { view, window, .. }: &Page<'_>) -> Markup {
    let (now, search) = (view.now(), window.search());
    let mut lanes = lanes(view);
    lanes.retain(|lane| search.finds_path("node", &lane.node.name));
    lanes.sort_by_key(|lane| {
        (lane.starts.is_empty(), lane.reservations.is_empty(), lane.drained().unwrap_or(i64::MAX))
    });
    let times = window.cut(lanes.iter()).0.into_iter().flat_map(|lane| {
        let starts = lane.starts.iter().filter_map(|&(_, start)| start);
        let reserved = lane.reservations.iter().map(|one| one.to.min(now + RESERVATIONS_AHEAD));
        starts.chain(reserved).chain(lane.drained())
    });
    let span =
        (times.max().unwrap_or(now).saturating_sub(now) / 4).saturating_mul(5).max(LEAST_SPAN);
    let row = |lane: &Lane<'_>| {
        let drained = match lane.drained() {
            Some(end) => moment(view, end.max(now + 1)),
            None => text(if lane.ends.is_empty() { "it is empty" } else { "never" }),
        };
        vec![node_link(&lane.node.name), draw(lane, now, span), drained, holders(lane.node)]
    };
    let axis = format!("From now to {} from now", duration(span));
    html! {
        p.faint { "Ends and starts are estimates, unless the pods state their runtimes. Held nodes come first, then those that are likely to drain first." }
        p.legend {
            @for (class, name) in [("fill", "pods that run"), ("hold", "the job that holds it"), ("reserved", "a reservation")] {
                span { svg viewBox="0 0 14 14" aria-hidden="true" { rect.(class) x="1" y="1" width="12" height="12" {} } (name) }
            }
        }
        (table(window, &["Node", &axis, "Its jobs end", "Held for"], lanes.iter(), row, "There are no nodes."))
        h2 { "Holds" }
        (waiting::holds(page))
    }
}

fn lanes(view: &View) -> Vec<Lane<'_>> {
    let placed =
        HashMap::<&Text, _>::from_iter(view.placed.iter().map(|one| (&one.node, &one.pods)));
    let starts = HashMap::<_, _>::from_iter(view.holds.iter().map(|hold| {
        let job = view.jobs().iter().find(|job| job.key == hold.job);
        match job.and_then(|job| view.job_row(job).start()) {
            Some(Forecast::Starts([_, time, _]) | Forecast::After(time)) => (&hold.job, Some(time)),
            Some(Forecast::Never) | None => (&hold.job, None),
        }
    }));
    let lanes = view.sorted_nodes().into_iter().map(|node| {
        let mut ends = BTreeMap::<_, Vec<_>>::new();
        let pods = placed.get(&node.name).into_iter().copied().flatten();
        for (pod, _) in pods.filter(|(pod, _)| !pod.belongs_to_node()) {
            ends.entry(view.forecasts.end_of(pod).unwrap_or(i64::MAX)).or_default().push(&**pod);
        }
        let reservations = view.policy.reservations.iter();
        Lane {
            node,
            ends,
            starts: node
                .held_for
                .iter()
                .map(|job| (job, starts.get(job).copied().flatten()))
                .collect(),
            reservations: reservations
                .filter(|one| one.to > view.now() && one.nodes.matches(&node.labels))
                .collect(),
        }
    });
    lanes.collect()
}

/// Draws one node's timeline. The height of the blue steps is the fraction of the node's pods that still run.
fn draw(lane: &Lane<'_>, now: i64, span: i64) -> Markup {
    let x = |time: i64| (time.saturating_sub(now) as f64 / span as f64).clamp(0.0, 1.0) * WIDTH;
    let block = |class: &str, (from, to): (i64, i64), (top, height): (f64, f64), title: String| {
        let [left, width, top, height] =
            [x(from), (x(to) - x(from)).max(2.0), top, height].map(|at| format!("{at:.1}"));
        html! { rect.(class) x=(left) width=(width) y=(top) height=(height) { title { (title) } } }
    };
    let (all, mut top) = (lane.ends.values().map(Vec::len).sum::<usize>(), 0.0);
    let steps = lane.ends.iter().map(|(&end, pods)| {
        let (height, job) = (16.0 * pods.len() as f64 / all as f64, WorkloadKey::of(pods[0]));
        top += height;
        let title =
            format!("{}, such as of {}/{}", counted(pods.len(), "pod"), job.namespace, job.name);
        block("fill", (now, end), (top - height, height), title)
    });
    html! {
        svg.lane viewBox={ "0 0 " (WIDTH) " 16" } preserveAspectRatio="none" aria-hidden="true" {
            rect.track width=(WIDTH) height="16" {}
            @for step in steps { (step) }
            @for (job, start) in &lane.starts {
                (block("hold", (start.or(lane.drained()).unwrap_or(now), i64::MAX), (0.0, 16.0), format!("{}/{}", job.namespace, job.name)))
            }
            @for one in &lane.reservations { (block("reserved", (one.from, one.to), (0.0, 16.0), one.name.to_string())) }
        }
    }
}
