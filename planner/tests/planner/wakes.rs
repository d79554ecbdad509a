//! Which changes start a round, and which do not.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::volumes::{claim, class};
use crate::world::*;

fn gpu_node(name: &str, gpus: u64) -> N {
    node(name, 64).has(GPU, gpus)
}

fn gpu_pod(name: &str, gpus: u64) -> P {
    pod(name, 1).asks(GPU, gpus)
}

#[test]
fn a_change_that_helps_no_waiting_pod_starts_no_round() {
    for is_held in [false, true] {
        let foreign =
            |node| pod("foreign", 1).namespace("other").on(node).with(|pod| pod.scheduler = None);
        let machines = [
            gpu_node("full", 8),
            node("plain", 64),
            gpu_node("tainted", 8).taint("t", TaintEffect::NoSchedule),
        ];
        let pods = [
            vec![gpu_pod("running", 4).on("full"), foreign("plain"), foreign("tainted")],
            vec![gpu_pod("single", 8), gpu_pod("claimant", 8).mounts(&["ns/own"])],
            gpu_pod("gang", 4).gang(2).times(2),
        ];
        let mut world = World::new(machines, pods).at(if is_held { 40 } else { 0 });
        let pods = Some(Selector::default());
        let budget = DisruptionBudget {
            namespace: "other".into(),
            pods,
            allowed: 0,
            healthy: 0,
            ..Default::default()
        };
        world.others.extend([
            class(Some("csi")),
            claim("ns/own", AccessMode::ReadWriteOnce),
            Change::Budget("other/b".into(), Some(budget)),
        ]);
        world.scene.pods.iter_mut().for_each(|pod| pod.is_ready = false);
        let mut live = Live::new(&world);
        assert_eq!(live.settle().placements, []);
        assert_eq!(!live.cache.holds().is_empty(), is_held);

        let mut changes = vec![
            claim("other/new", AccessMode::ReadWriteOnce),
            Change::Node(node("plain", 64).label("unread", "x").0),
        ];
        for pod in world.scene.pods.iter().filter(|pod| pod.name == "foreign") {
            changes.extend([
                Change::Pod(Pod { is_ready: true, ..pod.clone() }),
                Change::PodGone(pod.uid.clone()),
            ]);
        }
        for change in changes {
            live.apply(change.clone());
            assert!(!live.is_due(), "with a hold: {is_held}, after {change:?}");
        }
        live.delete("running");
        assert_ne!(live.settle().placements, []);
    }
}

#[test]
fn the_room_that_a_hold_moves_away_from_is_used_at_once() {
    let running =
        vec![gpu_pod("soon", 4).on("n1").runs_for(100), gpu_pod("late", 8).on("n2").runs_for(500)];
    let waiting = vec![gpu_pod("big", 8), gpu_pod("small", 1).with(|pod| pod.created = 20)];
    let mut live =
        Live::new(&World::new([gpu_node("n1", 8), gpu_node("n2", 8)], [running, waiting]).at(30));
    assert_eq!(live.settle().placements, []);
    assert_eq!(live.cache.holds()[0].nodes, ["n1"]);

    // A ReplicaSet's pod never ends, so n1 will never be whole again.
    let owner = Owner { kind: "ReplicaSet".into(), ..Owner::default() };
    live.now += 1;
    live.add([gpu_pod("urgent", 1).priority(9).with(|pod| pod.owner = Some(owner.into()))]);
    let plan = live.settle();
    assert_eq!(["urgent", "small"].map(|name| nodes_of(&plan, name)), [["n1"], ["n1"]]);
    assert_eq!(live.cache.holds()[0].nodes, ["n2"]);
}

#[test]
fn a_node_that_lost_a_gpu_gives_up_two_pods_for_an_urgent_one() {
    let mut live = Live::new(&World::new([gpu_node("n", 8)], [gpu_pod("low", 1).on("n").times(8)]));
    live.settle();
    live.apply(Change::Node(gpu_node("n", 7).0));
    live.add([gpu_pod("urgent", 1).priority(9)]);
    let plan = live.settle();
    assert_eq!(evicted(&plan), ["low"; 2]);
    for (victim, placed) in victims(&plan).zip([0, 1]) {
        live.apply(Change::PodGone(victim.uid.clone()));
        let next = live.settle();
        assert_eq!((count(&next, "urgent"), evicted(&next).len()), (placed, 0));
    }
}

#[test]
fn a_gang_is_planned_again_when_its_group_lowers_its_minimum() {
    let group = |size, generation| Group { size, generation, ..Group::default() };
    let member = pod("member", 1).of_group("g");
    let key = member.0.gang_key().unwrap().group.clone();
    let mut live =
        Live::new(&World::new(nodes(1, 2, 1), [member.times(4)]).group("g", group(4, 1)));
    assert_eq!(live.settle().placements, []);
    live.apply(Change::Group(key, Some(group(2, 2).into())));
    assert_eq!(count(&live.settle(), "member"), 2);
}

#[test]
fn a_pod_is_planned_again_when_the_pod_that_it_yields_to_is_deleted() {
    let pods = vec![
        pod("outsider", 1).namespace("b").priority(2).on("n0"),
        pod("modest", 1).namespace("a").asks(GPU, 1),
        pod("greedy", 1).namespace("a").priority(1),
    ];
    let world =
        World::new([node("n0", 1).has(GPU, 1)], [pods]).queues([queue("a", [guarantee(GPU, 1)])]);
    let mut live = Live::new(&world);
    assert_eq!(live.settle().preemptions, []);
    live.delete("greedy");
    assert_eq!(evicted(&live.settle()), ["outsider"]);
    live.delete("outsider");
    assert_eq!(count(&live.settle(), "modest"), 1);
}
