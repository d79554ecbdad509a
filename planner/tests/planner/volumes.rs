//! Volumes among the pods of one round, and against those that are assumed.

use std::collections::BTreeSet;

use cache::Cache;
use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::World;

pub fn stored(key: &str, change: StorageChange) -> Change {
    Change::Storage(key.into(), change)
}

pub fn class(provisioner: Option<&str>) -> Change {
    let class = StorageClass {
        provisioner: provisioner.map(Into::into),
        waits_for_consumer: true,
        nodes: None,
    };
    stored("", StorageChange::Class(Some(class)))
}

pub fn claim(key: &str, mode: AccessMode) -> Change {
    let wants = Traits { access_modes: vec![mode], ..Traits::default() };
    stored(key, StorageChange::Claim(Some(Claim { wants, ..Claim::default() })))
}

pub fn local_volume(name: &str, node: &str) -> Change {
    let offers = Traits { access_modes: vec![AccessMode::ReadWriteOnce], ..Traits::default() };
    let nodes = Some(vec![Selector(vec![Requirement::equals(HOST, node)])]);
    stored(
        name,
        StorageChange::Volume(Some(Volume {
            offers,
            nodes,
            is_available: true,
            ..Volume::default()
        })),
    )
}

fn user(keys: &[&str]) -> P {
    pod("user", 1).mounts(keys)
}

/// Plans, and checks that the plan passes the recheck and leaves nothing for a second one.
fn plan(nodes: Vec<N>, pods: Vec<P>, storage: impl IntoIterator<Item = Change>) -> Plan {
    let mut cache: Cache = Scene::new(nodes, pods).changes().into_iter().chain(storage).collect();
    let plan = planner::plan(&cache, &Policy::default(), 0);
    plan.placements.iter().for_each(|placement| cache.assume(placement));
    assert!(
        plan.placements
            .iter()
            .all(|Placement { pod, node, .. }| planner::still_fits(&cache, pod, node))
    );
    assert_eq!(planner::plan(&cache, &Policy::default(), 0).placements, []);
    plan
}

#[test]
fn no_volume_is_given_twice() {
    let keys: Vec<String> = (0..120).map(|at| format!("ns/c{at}")).collect();
    let claims = keys.iter().map(|key| claim(key, AccessMode::ReadWriteOnce));
    let volumes =
        (0..100).map(|at| local_volume(&format!("n{}/{at}", at / 2), &format!("n{}", at / 2)));
    let pods = keys.chunks(2).map(|pair| user(&[&pair[0], &pair[1]])).collect();
    let plan = plan(nodes(60, 8, 1), pods, claims.chain(volumes).chain([class(None)]));
    let mut given = BTreeSet::new();
    for Placement { node, volumes, .. } in &plan.placements {
        for volume in volumes.iter().map(|choice| choice.volume.clone().unwrap()) {
            assert!(volume.starts_with(&format!("{node}/")) && given.insert(volume));
        }
    }
    assert_eq!((plan.placements.len(), given.len(), by_flow(&plan)), (50, 100, 50));
}

#[test]
fn pods_that_differ_only_in_claims_of_their_own_are_one_set_and_each_gets_its_own() {
    let keys: Vec<String> = (0..6).map(|at| format!("ns/c{at}")).collect();
    for provisioner in [Some("csi"), None] {
        let mut world = World::new(nodes(2, 2, 1), [keys.iter().map(|key| user(&[key])).collect()]);
        world.others.push(class(provisioner));
        world.others.extend(keys.iter().map(|key| claim(key, AccessMode::ReadWriteOnce)));
        let volumes = (0..6).map(|at| local_volume(&format!("v{at}"), &format!("n{}", at % 2)));
        world.others.extend(volumes.filter(|_| provisioner.is_none()));
        let mut live = Live::new(&world);
        assert_eq!(live.cache.backlog().sets().len(), 1);

        let mut placements = live.settle().placements;
        live.apply(Change::PodGone(placements[0].pod.uid.clone()));
        placements.extend(live.settle().placements);
        assert_eq!(placements.len(), 5);
        for Placement { pod, volumes, .. } in &placements {
            let [VolumeChoice { claim, volume }] = &volumes[..] else { panic!("{volumes:?}") };
            assert_eq!(*pod.mounts, [Mount::Claim { key: claim.clone(), owner: None }]);
            assert_eq!(volume.is_none(), provisioner.is_some());
        }
    }
}

#[test]
fn pods_that_share_an_unbound_claim_follow_its_first_user() {
    let storage = [class(Some("csi")), claim("ns/c", AccessMode::ReadWriteMany)];
    let plan = plan(nodes(3, 2, 1), user(&["ns/c"]).times(5), storage);
    assert_eq!(
        plan.placements.iter().map(|placement| &placement.node).collect::<Vec<_>>(),
        ["n0"; 2]
    );
}

#[test]
fn one_pod_gets_an_exclusive_claim() {
    let storage = [class(Some("csi")), claim("ns/c", AccessMode::ReadWriteOncePod)];
    assert_eq!(plan(nodes(3, 8, 1), user(&["ns/c"]).times(2), storage).placements.len(), 1);
}

#[test]
fn attach_limits_count_the_volumes_yet_to_be_made() {
    let keys = ["ns/a", "ns/b", "ns/c", "ns/d", "ns/e"];
    let limits = ["n0", "n1"]
        .map(|node| stored(node, StorageChange::Limits(Some([("csi".into(), 2)].into()))));
    let claims = keys.map(|key| claim(key, AccessMode::ReadWriteOnce));
    let storage = limits.into_iter().chain(claims).chain([class(Some("csi"))]);
    let plan = plan(nodes(2, 8, 1), keys.map(|key| user(&[key])).to_vec(), storage);
    let reasons: Vec<_> = plan.reasons.values().map(Reason::to_string).collect();
    assert_eq!(reasons, ["0/2 nodes are available: 2 at the attach limit of csi."]);
}
