//! A simulation's outcomes side by side: as rows, and as a page that needs no other file.

use std::collections::BTreeSet;

use maud::{DOCTYPE, PreEscaped, html};

use super::Outcome;
use crate::observe::http::page::STYLE;
use crate::observe::http::page::plot::Plot;
use crate::text::duration;

const MOST_QUEUES: usize = 30;

/// Each a label, and a cell for each outcome.
pub fn rows(outcomes: &[Outcome]) -> Vec<(String, Vec<String>)> {
    let row = |label: &str, cell: &dyn Fn(&Outcome) -> String| {
        (label.to_owned(), outcomes.iter().map(cell).collect())
    };
    let percent = |part: Option<&f64>| format!("{:.1}%", part.copied().unwrap_or(0.0) * 100.0);
    let wait = |seconds: Option<i64>| seconds.map_or("-".into(), duration);
    let resources: BTreeSet<_> =
        outcomes.iter().flat_map(|one| [one.main_resource.as_str(), "cpu"]).collect();
    let mut rows: Vec<_> = resources
        .iter()
        .rev()
        .map(|&name| row(&format!("Use of {name}"), &|one| percent(one.utilisation.get(name))))
        .collect();
    rows.extend([
        row("Wait, median", &|one| wait(one.waits.median)),
        row("Wait, p95", &|one| wait(one.waits.p95)),
        row("Wait, worst", &|one| wait(one.waits.worst)),
        row("Wait of gangs, median", &|one| wait(one.gang_waits.median)),
        row("Wait of gangs, worst", &|one| wait(one.gang_waits.worst)),
        row("Wait of jobs, mean", &|one| wait(one.job_waits.mean.map(|mean| mean as i64))),
        row("Wait of jobs, median", &|one| wait(one.job_waits.ranks.median)),
        row("Bounded slowdown, mean", &|one| {
            one.mean_bounded_slowdown.map_or("-".into(), |mean| format!("{mean:.1}"))
        }),
        row("Forecast error, median", &|one| {
            wait(one.forecasts.as_ref().map(|all| all.median_error))
        }),
        row("Starts within forecast", &|one| {
            one.forecasts.as_ref().map_or("-".into(), |all| percent(Some(&all.within_range)))
        }),
        row("Stranded GPUs", &|one| format!("{:.1}", one.stranded_gpus)),
        row("Evictions", &|one| one.evictions.to_string()),
        row("Never started", &|one| one.never_started.to_string()),
        row("Time to the last event", &|one| duration(one.duration)),
    ]);
    let rare = [
        ("Moves", (|one| one.moves) as fn(&Outcome) -> usize),
        ("Jobs failed by evictions", |one| one.failed_jobs),
        ("Ended by a runtime limit", |one| one.timed_out),
    ];
    for (label, count) in
        rare.into_iter().filter(|(_, count)| outcomes.iter().any(|one| count(one) > 0))
    {
        rows.push(row(label, &|one| count(one).to_string()));
    }
    let queues: BTreeSet<_> = outcomes.iter().flat_map(|one| one.shares.keys()).collect();
    rows.extend(
        queues
            .into_iter()
            .take(MOST_QUEUES)
            .map(|path| row(&format!("Share of {path}"), &|one| percent(one.shares.get(path)))),
    );
    rows
}

pub fn page(summary: &str, outcomes: &[Outcome]) -> String {
    let plot = |title: &str,
                is_percent,
                x_label: &dyn Fn(f64) -> String,
                points: &dyn Fn(&Outcome) -> Vec<(f64, f64)>| {
        Plot {
            title,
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
                    tbody { @for (label, cells) in rows(outcomes) { tr { th scope="row" { (label) } @for cell in cells { td.number { (cell) } } } } }
                } }
                p.faint {
                    "Use and shares are means from the first arrival to the last event. A wait runs from a pod's arrival to its last start. "
                    "A GPU is stranded while it does no work and some pod waits for one."
                }
                div.plots {
                    (plot(&format!("Use of {main}"), true, time, &|one| one.samples.iter().map(|&(at, used, _)| (at as f64, used)).collect()))
                    (plot("Waiting pods", false, time, &|one| one.samples.iter().map(|&(at, _, pods)| (at as f64, pods as f64)).collect()))
                    (plot("Pods that start within", true, time, &spread))
                }
            } }
        }
    };
    page.into_string()
}
