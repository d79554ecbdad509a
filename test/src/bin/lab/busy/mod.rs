//! The busy race: how soon a full cluster with a deep backlog is refilled as its pods end.
//!
//! Each heat has a control plane of its own, where nodes and pods exist before the scheduler starts.
//! No kubelet runs: a pod ends when the race sets its phase to Succeeded. weir runs with a
//! `holds.after` of one second, so that no heat waits 30 s for its holds. Linux only.

mod claims;
mod heat;
mod provisioner;
mod timeline;
mod workload;

use std::collections::BTreeMap;

use anyhow::Result;
use clap::ValueEnum;
use workload::{Kind, Workload};

use crate::race::{idle_latency, label, median};

#[derive(clap::Args)]
pub struct Args {
    /// The kinds of waiting work
    #[arg(value_enum, default_values = ["singles", "gangs", "racks", "quotas", "hosts", "volumes", "claims"])]
    kinds: Vec<Kind>,

    /// Who runs; kube-scheduler takes part with single pods only
    #[arg(long, value_enum, value_delimiter = ',', default_value = "weir,kube-scheduler")]
    contestants: Vec<Contestant>,

    /// The size, in percent of the full one
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    percent: u16,

    /// How often all heats are run
    #[arg(long, default_value_t = 1)]
    runs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Contestant {
    Weir,
    KubeScheduler,
}

/// What heats are compared by, in milliseconds.
#[derive(Clone, Copy)]
struct Score {
    latency: f64,
    cpu_per_end: f64,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut idle, mut scores) = (Vec::new(), BTreeMap::<_, Vec<Score>>::new());
    for _ in 0..args.runs {
        if args.contestants.contains(&Contestant::Weir) {
            let (latency, figures) = idle_latency(args.percent.into()).await?;
            println!("\nidle\n  {:14} {figures}", "weir");
            idle.push(latency);
        }
        for &kind in &args.kinds {
            let workload = Workload::new(kind, args.percent.into());
            println!("\n{}: {workload}", label(kind));
            for &contestant in &args.contestants {
                if contestant == Contestant::Weir || kind == Kind::Singles {
                    let score = heat::run(workload, contestant).await?;
                    scores.entry((kind, contestant)).or_default().extend(score);
                }
            }
        }
    }
    if let Some(idle) = median(&mut idle) {
        println!("\nweir's medians, against {idle:.1} ms on the idle cluster");
        args.kinds.iter().for_each(|&kind| compare(kind, idle, &scores));
    }
    Ok(())
}

fn compare(kind: Kind, idle: f64, scores: &BTreeMap<(Kind, Contestant), Vec<Score>>) {
    let medians = |contestant| {
        let scores = scores.get(&(kind, contestant))?;
        let of = |figure: fn(&Score) -> f64| median(&mut Vec::from_iter(scores.iter().map(figure)));
        of(|score| score.latency).zip(of(|score| score.cpu_per_end))
    };
    let Some((latency, cpu)) = medians(Contestant::Weir) else {
        return println!("  {:8} nothing was refilled", label(kind));
    };
    print!("  {:8} {latency:7.1} ms, {:.2} times the idle time", label(kind), latency / idle);
    if let Some((its_latency, its_cpu)) = medians(Contestant::KubeScheduler) {
        let (time, cpu) = (latency / its_latency, cpu / its_cpu);
        print!(", {time:.2} times kube-scheduler's time and {cpu:.3} times its CPU");
    }
    println!();
}
