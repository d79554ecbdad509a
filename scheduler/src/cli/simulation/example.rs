//! The bundled scenario: a working day of three teams on 32 GPU nodes and 8 others.

use model::Change;

use super::trace::{Job, Machine, Trace};

const HOUR: i64 = 3600;
/// Eight in the morning of some day.
const START: i64 = 1_767_600_000;
const GIB: u64 = 1 << 30;

pub fn changes() -> Vec<Change> {
    let (mut trace, rng) = (Trace::default(), &mut fastrand::Rng::with_seed(7));
    for (name, count, gpus, model) in
        [("a100", 24, 8, "A100"), ("t4", 8, 4, "T4"), ("cpu", 8, 0, "")]
    {
        trace.add_machine(Machine { name, count, size: [64_000, 512 * GIB, gpus], model });
    }
    let mut add = |kind: &str, jobs, job: &dyn Fn(&mut fastrand::Rng) -> Job<'static>| {
        for number in 0..jobs {
            let arrival = START + rng.i64(0..10 * HOUR);
            trace.add_job(Job { name: &format!("{kind}-{number}"), arrival, ..job(rng) });
        }
    };
    add("experiment", 1100, &|rng| {
        let gpus = [1, 1, 2, 4][rng.usize(..4)];
        Job {
            queue: "research",
            runtime: rng.i64(300..HOUR),
            pods: 1,
            size: [4000 * gpus, 32 * GIB * gpus, gpus],
            ..Job::default()
        }
    });
    add("train", 12, &|rng| {
        let pods = [4, 8, 12][rng.usize(..3)];
        Job {
            queue: "training",
            runtime: rng.i64(HOUR / 2..HOUR),
            pods,
            minimum: pods,
            size: [48_000, 400 * GIB, 8],
            models: "A100",
            ..Job::default()
        }
    });
    add("etl", 160, &|rng| Job {
        queue: "analytics",
        runtime: rng.i64(600..HOUR / 2),
        pods: rng.u32(2..8),
        size: [16_000, 64 * GIB, 0],
        ..Job::default()
    });
    add("hotfix", 10, &|_| Job {
        queue: "training",
        runtime: 900,
        pods: 1,
        size: [16_000, 128 * GIB, 4],
        priority: 100,
        ..Job::default()
    });
    trace.changes
}
