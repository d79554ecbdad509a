//! When waiting jobs are told that they will start.

use model::*;

use crate::build::*;
use crate::world::*;

fn forecasts<const N: usize>(world: &World, names: [&str; N]) -> [Forecast; N] {
    let all = planner::forecast(&world.cache(), &world.policy, world.now);
    names.map(|name| {
        let pod = world.scene.pods.iter().find(|pod| pod.name == name).unwrap();
        all[&pod.gang_key().map_or(pod.uid.0.clone(), GangKey::id)]
    })
}

fn starts(forecast: Forecast) -> [i64; 3] {
    let Forecast::Starts(times) = forecast else { panic!("{forecast:?}") };
    times
}

#[test]
fn every_job_in_the_line_gets_the_time_that_stated_runtimes_give() {
    let running =
        vec![pod("soon", 4).on("n0").runs_for(100), pod("late", 4).on("n1").runs_for(500)];
    let gang = pod("gang", 4).gang(2).runs_for(50).later(1).times(2);
    let world = World::new(
        nodes(2, 4, 1),
        [
            running,
            vec![pod("first", 4).runs_for(200)],
            gang,
            vec![pod("last", 4).runs_for(900).later(2)],
        ],
    );
    let likely = forecasts(&world.at(10), ["first", "gang", "last"]).map(|one| starts(one)[1]);
    assert_eq!(likely, [100, 500, 550]);
}

#[test]
fn unknown_runtimes_give_a_range_that_siblings_narrow() {
    let old = || pod("old", 4).of_job();
    let world = || World::new(nodes(1, 4, 1), [vec![old().on("n0"), pod("next", 4)]]).at(100);
    let [blind, informed] =
        [world(), world().knowing(old(), 300)].map(|world| starts(forecasts(&world, ["next"])[0]));
    assert_eq!([blind[1], informed[1]], [200, 300]);
    assert!(informed[2] - informed[0] < (blind[2] - blind[0]) / 2, "{blind:?} {informed:?}");
}

#[test]
fn a_job_that_no_waiting_can_help_is_told_so() {
    let waiting =
        vec![pod("huge", 5), pod("capped", 3).queue("small"), pod("astray", 1).only(ZONE, &["z9"])];
    let world = World::new(nodes(2, 4, 1), [waiting, pod("wide", 4).gang(3).times(3)])
        .queues([queue("small", [cap("cpu", 2)])]);
    assert_eq!(forecasts(&world, ["huge", "capped", "astray", "wide"]), [Forecast::Never; 4]);
}
