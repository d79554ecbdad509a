//! Gangs: all or nothing, topology, mending, and room for pods to come.

use model::*;

use crate::build::*;
use crate::world::*;

const RACK: &str = "rack";

/// Nodes of 4 CPUs, so many in each rack. Two racks make a zone.
fn racks(sizes: &[usize]) -> Vec<N> {
    let rack = |(rack, &size): (usize, &usize)| {
        let name = ["a", "b", "c", "d"][rack];
        (0..size).map(move |at| {
            node(&format!("{name}{at}"), 4).label(RACK, name).label(ZONE, &format!("z{}", rack / 2))
        })
    };
    sizes.iter().enumerate().flat_map(rack).collect()
}

fn racks_of(plan: &Plan, name: &str) -> String {
    nodes_of(plan, name).iter().map(|node| &node[..1]).collect()
}

fn cpus(amount: u64) -> Resources {
    [("cpu", amount)].into_iter().collect()
}

#[test]
fn fits_only_in_sum() {
    let world = World::new(
        nodes(3, 6, 1),
        [pod("first", 4).gang(4).times(4), pod("second", 5).gang(3).times(3)],
    );
    let world = world.queues([queue("ns", [cap("cpu", 18)])]).at(1000);
    let plan = world.plan();
    assert_eq!((count(&plan, "first"), count(&plan, "second"), plan.holds.len()), (0, 3, 0));
}

#[test]
fn mixed_sizes() {
    for (cpus, order) in
        [[10, 6], [6, 10]].into_iter().flat_map(|cpus| [(cpus, [5, 9]), (cpus, [9, 5])])
    {
        let member = |(age, cpu): (i64, u64)| {
            vec![
                pod(&format!("p{cpu}"), cpu)
                    .of_gang("g", 2)
                    .within(ZONE)
                    .with(|pod| pod.created = age),
            ]
        };
        let machines = [node("n0", cpus[0]).label(ZONE, "z"), node("n1", cpus[1]).label(ZONE, "z")];
        let plan = World::new(machines, (0..).zip(order).map(member)).plan();
        assert_eq!(nodes_of(&plan, "p9"), [if cpus[0] == 10 { "n0" } else { "n1" }]);
    }
}

#[test]
fn a_fit_that_no_greedy_order_finds_is_found() {
    let members = [(5, 1), (4, 1), (3, 3), (2, 1)]
        .map(|(cpu, times)| pod("p", cpu).gang(6).within(ZONE).times(times));
    assert_eq!(count(&World::new(nodes(2, 10, 1), members).plan(), "p"), 6);
}

#[test]
fn room_that_a_gang_cannot_use_goes_to_others_and_every_member_says_what_it_lacks() {
    let machines = nodes(5, 8, 1).into_iter().map(|node| node.has(GPU, 1));
    let world = World::new(
        machines,
        [pod("train", 1).asks(GPU, 1).gang(8).within(ZONE).times(8), pod("zzz", 6).times(5)],
    );
    let plan = world.plan();
    assert_eq!((count(&plan, "train"), count(&plan, "zzz")), (0, 5));
    assert_eq!(
        world.says(&plan, "train"),
        "Unschedulable: Gang train: 5 of 8 fit; the rest need 3 more example.com/gpu in one zone. \
         0/5 nodes are available: 5 with room only for the gang's other pods. \
         The gang cannot fit these nodes, however many other jobs end."
    );
}

#[test]
fn a_gang_without_its_group_or_enough_pods_buys_no_nodes() {
    let gated = pod("few", 1).gang(3).shape(|shape| shape.obstacle = Some(Obstacle::Gated(vec![])));
    let world = World::new(
        nodes(1, 8, 1),
        [pod("few", 1).gang(3).times(2), vec![gated, pod("lost", 1).of_group("none")]],
    );
    let plan = world.plan();
    assert_eq!(
        world.says(&plan, "few"),
        "WaitingForGang: Gang few needs 3 pods, and has 2 that could be placed."
    );
    assert!(
        world.says(&plan, "lost").starts_with("WaitingForGang: Gang none waits for its PodGroup")
    );
}

#[test]
fn succeeded_members_count_and_extra_members_follow_singly() {
    let mut world = World::new(nodes(1, 3, 1), [pod("p", 1).gang(4).times(5)]);
    assert_eq!(count(&world.plan(), "p"), 0);
    let done = |name: &str| {
        Change::PodSucceeded(Pod {
            uid: Uid(name.into()),
            name: name.into(),
            ..pod("p", 1).gang(4).0
        })
    };
    world.others.extend([done("x"), done("y")]);
    assert_eq!(count(&world.plan(), "p"), 3);
}

#[test]
fn each_role_gets_its_minimum_and_any_members_that_fit_make_up_the_rest() {
    let role = |name: &str, cpu, times| {
        pod(name, cpu).of_group("g").says(|member| member.role = name.into()).times(times)
    };
    let group = || Group { size: 3, roles: [("server".into(), 1)].into(), ..Group::default() };
    let plan = |cpu| {
        World::new(nodes(1, cpu, 1), [role("big", 9, 2), role("light", 1, 4), role("server", 4, 1)])
            .group("g", group())
            .plan()
    };
    assert_eq!(plan(5).placements.len(), 0);
    assert_eq!(["big", "light", "server"].map(|name| count(&plan(6), name)), [0, 2, 1]);
}

#[test]
fn a_required_topology_takes_the_tightest_domain_that_fits() {
    let gang = |size: u32| pod("p", 4).gang(size).within(RACK).times(size as usize);
    assert_eq!(racks_of(&World::new(racks(&[4, 1, 3, 2]), [gang(2)]).plan(), "p"), "dd");
    assert_eq!(racks_of(&World::new(racks(&[4, 1, 3, 2]), [gang(5)]).plan(), "p"), "");
    // The extra members stay with the others, and count in the choice.
    let elastic = pod("p", 4).gang(2).within(RACK).times(5);
    assert_eq!(racks_of(&World::new(racks(&[4, 1, 3, 2]), [elastic]).plan(), "p"), "aaaa");
}

#[test]
fn a_groups_topology_binds_all_its_members() {
    let topology =
        TopologyConstraint { required: Some(RACK.into()), ..TopologyConstraint::default() };
    let world = World::new(racks(&[1, 1, 2]), [pod("p", 4).of_group("g").times(3)]);
    assert_eq!(
        racks_of(&world.group("g", Group { size: 2, topology, ..Group::default() }).plan(), "p"),
        "cc"
    );
}

#[test]
fn a_preferred_topology_widens_level_by_level() {
    let racks_for = |size: u32| {
        let member =
            pod("p", 4).gang(size).says(|member| member.topology.preferred = vec![RACK.into()]);
        let mut world = World::new(racks(&[4, 1, 3, 3]), [member.times(size as usize)]);
        world.policy.gangs.topology_levels = vec![ZONE.into()];
        racks_of(&world.plan(), "p")
    };
    assert_eq!([3, 5, 6, 7].map(racks_for), ["ccc", "aaaab", "cccddd", "aaaaccc"]);
}

#[test]
fn members_without_the_topology_go_anywhere() {
    let machines = racks(&[2]).into_iter().chain([node("x", 1)]);
    let plan = World::new(
        machines,
        [
            pod("worker", 4).of_gang("g", 3).within(RACK).times(2),
            vec![pod("launcher", 1).of_gang("g", 3)],
        ],
    )
    .plan();
    assert_eq!(plan.placements.len(), 3);
}

#[test]
fn a_gang_with_affinity_to_itself_starts_in_a_domain_that_holds_it() {
    let taken = vec![pod("old", 3).with(|pod| pod.created = -9)];
    let plan =
        World::new(racks(&[2, 3]), [taken, pod("p", 2).gang(6).near("p", RACK).times(6)]).plan();
    assert_eq!(racks_of(&plan, "p"), "bbbbbb");
}

#[test]
fn a_gang_that_lost_a_member_is_mended_first_and_in_its_own_domain() {
    let member = || pod("p", 4).gang(2).within(RACK).with(|pod| pod.created = 9);
    let mut world =
        World::new(racks(&[1, 2]), [vec![member().on("b0"), member()], pod("older", 4).times(2)]);
    let plan = world.plan();
    assert_eq!((nodes_of(&plan, "p"), nodes_of(&plan, "older")), (vec!["b1"], vec!["a0"]));

    world.add([pod("stranger", 4).on("b1")]);
    let says = world.says(&world.plan(), "p");
    assert!(
        says.contains("is incomplete, with 1 placed: 1 of 2 fit")
            && says.contains("1 outside the gang's rack"),
        "{says}"
    );
}

#[test]
fn gangs_avoid_nodes_that_an_autoscaler_removes() {
    let machines = || {
        let candidate = node("candidate", 4)
            .taint("DeletionCandidateOfClusterAutoscaler", TaintEffect::PreferNoSchedule);
        [
            candidate,
            node("going", 4).taint("ToBeDeletedByClusterAutoscaler", TaintEffect::NoSchedule),
            node("safe", 8),
        ]
    };
    let plan = |size: u32| {
        World::new(machines(), [pod("p", 4).tolerates("").gang(size).times(size as usize)]).plan()
    };
    assert_eq!(nodes_of(&plan(2), "p"), ["safe", "safe"]);
    assert_eq!(nodes_of(&plan(3), "p"), ["candidate", "safe", "safe"]);
    assert_eq!(count(&plan(4), "p"), 0);
}

#[test]
fn min_resources_keep_drivers_from_filling_the_cluster() {
    let spark = || Group { size: 1, resources: cpus(5), ..Group::default() };
    let drivers = ["a", "b"].map(|name| vec![pod(name, 1).of_group(name)]);
    let mut world = World::new(nodes(2, 4, 1), drivers).group("a", spark()).group("b", spark());
    let plan = world.plan();
    assert_eq!((count(&plan, "a"), count(&plan, "b")), (1, 0));
    assert_eq!(
        world.says(&plan, "b"),
        "Unschedulable: Gang b: its pods fit, but its minResources need 2m more cpu. No autoscaler will add a node for this, because each of its pods fits by itself."
    );

    world.enact(&plan);
    world.add(pod("other", 1).times(9));
    assert_eq!(count(&world.step(), "other"), 3);
    world.add(pod("executor", 2).of_group("a").times(2));
    assert_eq!(count(&world.step(), "executor"), 2);
}

#[test]
fn room_for_pods_that_do_not_come_lapses() {
    let group = Group { size: 1, resources: cpus(4), ..Group::default() };
    let mut world = World::new(
        nodes(1, 4, 1),
        [vec![pod("driver", 1).of_group("g").on("n0"), pod("other", 3)]],
    )
    .group("g", group);
    let plan = world.plan();
    assert_eq!(
        world.says(&plan, "other"),
        "Unschedulable: 0/1 nodes are available: 1 held for a job ahead in line."
    );
    world.wait(world.policy.holds.lapse_after);
    assert_eq!(count(&world.plan(), "other"), 1);
}

#[test]
fn a_group_without_pods_is_admitted_when_its_resources_fit_or_it_has_waited() {
    let group = |created| Group {
        size: 2,
        resources: cpus(3),
        is_opted_in: true,
        created,
        ..Group::default()
    };
    let world = World::new(nodes(1, 4, 1), []).group("a", group(0)).group("b", group(1));
    let admitted =
        |plan: &Plan| plan.admitted.iter().map(|key| key.name.as_str()).collect::<String>();
    assert_eq!((admitted(&world.plan()), world.next_wake()), ("a".into(), Some(31)));
    assert_eq!(admitted(&world.at(31).plan()), "ab");
}

#[test]
fn a_lost_members_room_waits_for_its_replacement() {
    let survivor = pod("p", 4).gang(2).on("n0");
    let id = survivor.0.gang.as_ref().unwrap().gang.id();
    let mut world = World::new(nodes(2, 4, 1), [vec![survivor, pod("new", 4)]]);
    world
        .memory
        .incomplete_gangs
        .insert(id, IncompleteGang { since: 0, never_ran: false, is_reported: false });
    assert_eq!(count(&world.plan(), "new"), 0);
    assert_eq!(count(&world.at(120).plan(), "new"), 1);
}

#[test]
fn extra_members_fill_one_domain_after_another_without_a_look_at_every_node() {
    let member = pod("p", 1).gang(1).says(|member| member.topology.preferred = vec![ZONE.into()]);
    let plan = World::new(nodes(400, 4, 40), [member.times(400)]).plan();
    let zone = |one: &Placement| one.node[1..].parse::<usize>().unwrap() % 40;
    let zones: std::collections::BTreeSet<_> = plan.placements.iter().map(zone).collect();
    assert_eq!((plan.placements.len(), zones.len()), (400, 10));
    assert!(plan.work.steps < 400 * 400 / 4, "{:?}", plan.work);
}
