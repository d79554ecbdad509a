//! The plans of the seeded worlds, recorded so that no change to the planner alters one unnoticed.
//!
//! After a change that is meant to alter plans, run with `UPDATE_EXPECT=1` and read the diff.

use std::fmt::Write;

use expect_test::expect_file;
use fastrand::Rng;
use model::{Plan, Pod};

use crate::world::victims;
use crate::world_properties::{random_jobs, random_world};

/// Each pod by its number: `7>n1` is placed, `7?n1` nominated and `7!` evicted. Holds come last.
fn summary(plan: &Plan) -> String {
    let number = |pod: &Pod| pod.uid.0.trim_start_matches('0').to_owned();
    let placed = plan.placements.iter().map(|one| (&*one.pod, format!(">{}", one.node)));
    let nominees = plan.preemptions.iter().flat_map(|one| &one.nominees);
    let mut pods: Vec<_> = placed
        .chain(nominees.map(|(pod, node)| (&**pod, format!("?{node}"))))
        .chain(victims(plan).map(|pod| (pod, "!".into())))
        .collect();
    pods.sort_by_key(|(pod, _)| &pod.uid);
    let pods = pods.iter().map(|(pod, outcome)| format!(" {}{outcome}", number(pod)));
    let holds = plan.holds.iter().map(|hold| format!(" hold({})", hold.nodes.join(",")));
    pods.chain(holds).collect()
}

#[test]
fn the_seeded_worlds_get_the_recorded_plans() {
    let mut record = String::new();
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let (mut world, coupled) = (random_world(rng, true), rng.bool());
        for round in 0..4 {
            world.add(random_jobs(rng, round, coupled));
            writeln!(record, "{seed}.{round}:{}", summary(&world.step())).unwrap();
            world.wait(rng.i64(0..40));
        }
    }
    expect_file!["recorded.txt"].assert_eq(&record);
}
