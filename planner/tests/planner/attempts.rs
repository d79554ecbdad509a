//! A gang's domain through its life, and gangs that can never fill.

use model::*;

use crate::build::*;
use crate::world::*;

#[test]
fn a_leader_starts_in_the_domain_that_holds_the_pods_to_come() {
    let racks = [("n0", "small"), ("n1", "large"), ("n2", "large"), ("n3", "large")];
    let group =
        Group { size: 1, resources: [("cpu", 24)].into_iter().collect(), ..Group::default() };
    let leader = pod("leader", 8).of_group("lws").within(ZONE);
    let world =
        World::new(racks.map(|(name, rack)| node(name, 8).label(ZONE, rack)), [vec![leader]])
            .group("lws", group);
    let plan = world.plan();
    assert_eq!(
        (nodes_of(&plan, "leader"), &plan.holds[0].nodes),
        (vec!["n1"], &vec!["n2".into(), "n3".into()])
    );
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two_racks() {
    let started = |levels: [&str; 2], within| {
        let places =
            [("n0", "b1", "r1"), ("n1", "b1", "r2"), ("n2", "b2", "r1"), ("n3", "b2", "r2")];
        let nodes = places
            .map(|(name, block, rack)| node(name, 4).label("block", block).label("rack", rack));
        let mut world = World::new(nodes, [pod("gang", 4).gang(2).within(within).times(2)]);
        world.policy.gangs.topology_levels = levels.map(Text::from).to_vec();
        count(&world.plan(), "gang")
    };
    assert_eq!(
        [
            started(["block", "rack"], "rack"),
            started(["block", "rack"], "block"),
            started(["block", ZONE], "rack")
        ],
        [0, 2, 2]
    );
}

#[test]
fn a_gang_whose_operator_makes_pods_in_stages_is_told_what_to_change() {
    let cases = [
        ("spark-role", "driver", 1, "Spark makes executors"),
        ("training.kubeflow.org/operator-name", "mpi-operator", 3, "WaitForWorkersReady"),
        ("leaderworkerset.sigs.k8s.io/worker-index", "0", 1, "LeaderReady"),
        ("jobset.sigs.k8s.io/jobset-name", "train", 2, "dependsOn"),
    ];
    for (key, value, pods, advice) in cases {
        let world =
            World::new(nodes(1, 8, 1), [pod("gang", 1).gang(4).label(key, value).times(pods)]);
        assert!(world.says(&world.plan(), "gang").contains(advice), "{key}");
    }
}

#[test]
fn the_pods_of_a_job_that_was_made_again_do_not_join_those_of_the_old_one() {
    let old = pod("gang", 1).gang(2).of_job().on("n0");
    let new = pod("gang", 1)
        .gang(2)
        .of_job()
        .with(|pod| std::sync::Arc::make_mut(pod.owner.as_mut().unwrap()).uid = Uid("new".into()));
    let world = World::new(nodes(1, 8, 1), [old.times(2), vec![new]]);
    assert!(world.says(&world.plan(), "gang").contains("an earlier run"));
}
