//! A simulation's outcomes side by side: as rows, and as a page that needs no other file.

use std::collections::{BTreeMap, BTreeSet};

use maud::{DOCTYPE, PreEscaped, html};

use model::Text;

use self::Better::{Higher, Lower, Neither};
use super::Outcome;
use crate::observe::http::page::STYLE;
use crate::observe::http::page::plot::Plot;
use crate::text::duration;

const ELAPSED: &str = "Time since the first arrival";
const MOST_QUEUES: usize = 30;
const BASELINES: [(&str, &str); 3] = [
    ("one pod at a time", "puts each pod onto the emptiest node, and knows no gangs."),
    ("greedy", "starts every whole job that fits, on the tightest nodes."),
    (
        "EASY",
        "is the classic backfill of HPC schedulers: as greedy, but no job may delay the first that does not fit. It always knows every runtime.",
    ),
];

/// One measure of all outcomes.
pub struct Row {
    pub label: String,
    pub cells: Vec<String>,
    /// What the best cells say, if one value is better than another and the outcomes differ.
    best: Option<String>,
}

#[derive(Clone, Copy)]
enum Better {
    Higher,
    Lower,
    Neither,
}

pub fn rows(outcomes: &[Outcome]) -> Vec<Row> {
    let row =
        |label: &str, better, show: fn(f64) -> String, value: &dyn Fn(&Outcome) -> Option<f64>| {
            let cells =
                Vec::from_iter(outcomes.iter().map(|one| value(one).map_or("-".into(), show)));
            let values = outcomes.iter().filter_map(value);
            let best = match better {
                Higher => values.clone().reduce(f64::max),
                Lower => values.clone().reduce(f64::min),
                Neither => None,
            };
            let best = best.map(show).filter(|best| values.map(show).any(|cell| cell != *best));
            Row { label: label.into(), cells, best }
        };
    let percent = |part: f64| format!("{:.1}%", part * 100.0);
    let (time, tenths) = (|seconds| duration(seconds as i64), |number| format!("{number:.1}"));
    let wait = |label, seconds: fn(&Outcome) -> Option<i64>| {
        row(label, Lower, time, &|one| Some(seconds(one)? as f64))
    };
    let count = |label, better, pods: fn(&Outcome) -> usize| {
        row(label, better, |pods| pods.to_string(), &|one| Some(pods(one) as f64))
    };
    let part =
        |parts: &BTreeMap<Text, f64>, name: &str| Some(parts.get(name).copied().unwrap_or(0.0));

    let resources: BTreeSet<_> =
        outcomes.iter().flat_map(|one| [one.main_resource.as_str(), "cpu"]).collect();
    let uses = resources.iter().rev().map(|name| {
        row(&format!("Use of {name}"), Higher, percent, &|one| part(&one.utilisation, name))
    });
    let mut rows = Vec::from_iter(uses);
    rows.extend([
        wait("Wait, median", |one| one.waits.median),
        wait("Wait, p95", |one| one.waits.p95),
        wait("Wait, worst", |one| one.waits.worst),
        wait("Wait of gangs, median", |one| one.gang_waits.median),
        wait("Wait of gangs, worst", |one| one.gang_waits.worst),
        wait("Wait of jobs, mean", |one| one.job_waits.mean.map(|mean| mean as i64)),
        wait("Wait of jobs, median", |one| one.job_waits.ranks.median),
        row("Bounded slowdown, mean", Lower, tenths, &|one| one.mean_bounded_slowdown),
        wait("Forecast error, median", |one| Some(one.forecasts.as_ref()?.median_error)),
        row("Starts within forecast", Higher, percent, &|one| {
            Some(one.forecasts.as_ref()?.within_range)
        }),
        row("Stranded GPUs", Lower, tenths, &|one| Some(one.stranded_gpus)),
        count("Evictions", Lower, |one| one.evictions),
        count("Never started", Lower, |one| one.never_started),
        wait("Time to the last event", |one| Some(one.duration)),
    ]);
    let rare = [
        count("Moves", Neither, |one| one.moves),
        count("Jobs failed by evictions", Lower, |one| one.failed_jobs),
        count("Ended by a runtime limit", Lower, |one| one.timed_out),
    ];
    rows.extend(rare.into_iter().filter(|row| row.cells.iter().any(|cell| cell != "0")));
    let queues: BTreeSet<_> = outcomes.iter().flat_map(|one| one.shares.keys()).collect();
    rows.extend(queues.into_iter().take(MOST_QUEUES).map(|path| {
        row(&format!("Share of {path}"), Neither, percent, &|one| part(&one.shares, path))
    }));
    rows
}

pub fn page(summary: &str, outcomes: &[Outcome]) -> String {
    let plot = |title: &str,
                axes: [&str; 2],
                is_percent,
                x_label: &dyn Fn(f64) -> String,
                points: &dyn Fn(&Outcome) -> Vec<(f64, f64)>| {
        Plot {
            title,
            axes,
            lines: outcomes.iter().map(|one| (one.policy.clone(), points(one))).collect(),
            x_label,
            is_percent,
        }
        .draw()
    };
    let time = &|seconds| duration(seconds as i64);
    let spread = |one: &Outcome| {
        let (waits, all) = (&one.all_waits, (one.all_waits.len() + one.never_started) as f64);
        let ranks =
            (0..waits.len()).step_by(waits.len() / 300 + 1).chain(waits.len().checked_sub(1));
        ranks.map(|rank| (waits[rank] as f64, (rank + 1) as f64 / all)).collect()
    };
    let main = outcomes.first().map_or("", |one| &one.main_resource);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Simulation · weir" }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                h1 { "Simulation" }
                p { (summary) }
                div.scroll { table {
                    thead { tr { td {} @for one in outcomes { th scope="col" { (one.policy) } } } }
                    tbody { @for Row { label, cells, best } in rows(outcomes) { tr {
                        th scope="row" { (label) }
                        @for cell in cells { td.number { @if best.as_ref() == Some(&cell) { mark { (cell) } } @else { (cell) } } }
                    } } }
                } }
                p.faint {
                    "The best value of a row is marked. Use and shares are means from the first arrival to the last event, "
                    "and leave out the members of gangs that are too few to work. A wait runs from a pod's arrival to its last start. "
                    "A GPU is stranded while it does no work and some pod waits for one."
                }
                h2 { "The baselines" }
                p { "They are simple schedulers in weir's own code. They obey the same placement rules, go by priority and age, and know no queues or preemption." }
                ul { @for (name, words) in BASELINES { li { em { (name) } " " (words) } } }
                div.plots {
                    (plot(&format!("Use of {main}"), [ELAPSED, "Part in use"], true, time, &|one| one.samples.iter().map(|&(at, used, _)| (at as f64, used)).collect()))
                    (plot("Waiting pods", [ELAPSED, "Pods"], false, time, &|one| one.samples.iter().map(|&(at, _, pods)| (at as f64, pods as f64)).collect()))
                    (plot("Pods that start within", ["Wait", "Part of all pods"], true, time, &spread))
                }
            } }
        }
    };
    page.into_string()
}
