use model::{
    Change, Claim, ClaimState, HostPort, Mount, Node, Shape, StorageChange, StorageClass, Volume,
    VolumeTrouble,
};

use super::replies::MOST_UNCLEAR_ATTEMPTS;
use super::*;
use crate::core::failure::Failure;

/// Pods of one CPU, each planned onto the one node of two CPUs.
struct Scene {
    cache: Cache,
    binder: Binder,
    now: Instant,
}

fn node() -> Node {
    let allocatable = [("cpu", 2), ("pods", 9)].into_iter().collect();
    Node { name: "n1".into(), allocatable, ..Node::default() }
}

fn pod(name: &str) -> Pod {
    let shape =
        Shape { requests: [("cpu", 1), ("pods", 1)].into_iter().collect(), ..Shape::default() };
    let scheduler = Some("weir".into());
    Pod { uid: uid(name), name: name.into(), scheduler, shape: shape.into(), ..Pod::default() }
}

fn uid(name: &str) -> Uid {
    Uid(name.into())
}

fn unclear() -> Reply {
    Reply::NotBound(Failure::Unclear { words: "timed out".into() })
}

fn refused(code: u16) -> Reply {
    Reply::NotBound(Failure::Refused { code, words: "no".into() })
}

impl Scene {
    fn new(pods: impl IntoIterator<Item = Pod>) -> Self {
        let cache = pods.into_iter().map(Change::Pod).chain([Change::Node(node())]).collect();
        let mut scene = Self { cache, binder: Binder::default(), now: Instant::now() };
        scene.plan();
        scene
    }

    fn plan(&mut self) {
        let plan = planner::plan(&self.cache, &Default::default(), 0);
        self.cache.commit(&plan, &Default::default(), 0);
        for placement in plan.placements {
            self.binder.push(&self.cache, placement);
        }
    }

    fn apply(&mut self, change: Change) {
        self.binder.observe(&change);
        self.cache.apply(change);
        let deltas = self.cache.take_deltas();
        self.binder.review(&mut self.cache, &Default::default(), &deltas, self.now);
    }

    /// The request that is due after some more seconds.
    fn after(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        match self.binder.next_call(&mut self.cache, Time::new(self.now, Default::default())) {
            Some(Call::Bind { pod, .. }) => format!("bind {}", pod.name),
            Some(Call::Read(pod)) => format!("read {}", pod.name),
            Some(Call::Prepare(pod, writes)) => format!("prepare {} {}", pod.name, writes.len()),
            Some(Call::ReadGroup { path, .. }) => format!("read {path}"),
            None => "nothing".into(),
        }
    }

    fn reply(&mut self, reply: Reply) {
        _ = self.binder.on_reply(&mut self.cache, &uid("a"), reply, self.now);
    }

    fn state(&self) -> &PodState {
        self.cache.pod(&uid("a")).unwrap().1
    }

    fn holds_room(&self) -> bool {
        self.state().node().is_some()
    }
}

#[test]
fn a_bound_pod_holds_its_room_however_late_the_watch_is() {
    let mut scene = Scene::new([pod("a")]);
    assert_eq!(scene.after(0), "bind a");
    scene.reply(Reply::Bound);
    assert_eq!(scene.after(3600), "nothing");
    assert!(scene.holds_room());
}

#[test]
fn a_higher_priority_overtakes_the_queue() {
    let mut scene = Scene::new([pod("a")]);
    scene.apply(Change::Pod(Pod { priority: 1, ..pod("urgent") }));
    scene.plan();
    assert_eq!([scene.after(0), scene.after(1)], ["bind urgent", "bind a"]);
}

#[test]
fn unclear_attempts_keep_the_room_until_they_have_settled_and_a_read_agrees() {
    let mut scene = Scene::new([pod("a")]);
    for _ in 0..MOST_UNCLEAR_ATTEMPTS {
        assert_eq!(scene.after(1), "bind a");
        scene.reply(unclear());
    }
    assert_eq!([scene.after(34), scene.after(1)], ["nothing", "read a"]);
    scene.reply(Reply::Unread);
    assert_eq!(scene.after(2), "read a");
    assert!(scene.holds_room());
    scene.reply(Reply::Undecided);
    assert_eq!(scene.state(), &PodState::BackingOff);
    assert_eq!(scene.binder.reason(&uid("a")), Some(Reason::BindFailed("timed out".into())));
}

#[test]
fn neither_a_refusal_nor_a_cordon_frees_room_that_is_in_doubt() {
    for cordon in [false, true] {
        let mut scene = Scene::new([pod("a")]);
        scene.after(0);
        scene.reply(unclear());
        if cordon {
            scene.apply(Change::Node(Node { unschedulable: true, ..node() }));
            assert_eq!(scene.after(1), "nothing");
        } else {
            assert_eq!(scene.after(1), "bind a");
            scene.reply(refused(403));
        }
        assert_eq!([scene.after(33), scene.after(1)], ["nothing", "read a"]);
        scene.reply(Reply::Decided);
        assert!(scene.holds_room());
    }
}

#[test]
fn a_conflict_keeps_the_room_unless_a_read_shows_the_pod_unbound() {
    let mut scene = Scene::new([pod("a")]);
    scene.after(0);
    scene.reply(refused(409));
    assert_eq!(scene.after(2), "read a");
    assert!(scene.holds_room());
    scene.reply(Reply::Undecided);
    assert!(!scene.holds_room());
}

#[test]
fn a_refused_pod_backs_off_ever_longer() {
    let mut scene = Scene::new([pod("a")]);
    for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
        assert_eq!(scene.after(0), "bind a");
        scene.reply(refused(403));
        scene.after(seconds - 1);
        assert_eq!((scene.state(), scene.binder.backing_off()), (&PodState::BackingOff, 1));
        scene.after(1);
        assert_eq!((scene.state(), scene.binder.backing_off()), (&PodState::Waiting, 0));
        scene.plan();
    }
}

#[test]
fn a_deferred_bind_keeps_its_room_and_goes_to_the_back() {
    let mut scene = Scene::new([pod("a"), pod("b")]);
    scene.after(0);
    scene.reply(Reply::NotBound(Failure::Deferred { pause: Duration::ZERO, words: "".into() }));
    assert!(scene.holds_room());
    assert_eq!([scene.after(0), scene.after(1)], ["bind b", "bind a"]);
}

#[test]
fn only_as_many_unsent_binds_are_withdrawn_as_a_stranger_displaces() {
    let mut scene = Scene::new([pod("a"), pod("b")]);
    scene.apply(Change::Pod(Pod { node: Some("n1".into()), scheduler: None, ..pod("stranger") }));
    assert_eq!([scene.after(0), scene.after(1)], ["bind b", "nothing"]);
    assert!(!scene.holds_room());
}

#[test]
fn an_unsent_bind_is_withdrawn_when_its_node_goes_or_its_port_is_taken() {
    let listening = |name| {
        let host_ports = vec![HostPort { port: 80, protocol: "TCP".into(), address: None }];
        Pod { shape: Shape { host_ports, ..(*pod(name).shape).clone() }.into(), ..pod(name) }
    };
    let stranger = Pod { node: Some("n1".into()), ..listening("stranger") };
    for change in [Change::NodeGone("n1".into()), Change::Pod(stranger)] {
        let mut scene = Scene::new([listening("a")]);
        scene.apply(change);
        assert_eq!(scene.after(0), "nothing");
        assert_eq!(scene.state(), &PodState::Waiting);
    }
}

#[test]
fn a_forgotten_pod_leaves_nothing_behind() {
    let mut scene = Scene::new([pod("a"), pod("b")]);
    scene.after(0);
    scene.reply(unclear());
    scene.binder.forget(&uid("a"));
    scene.binder.forget(&uid("b"));
    scene.reply(Reply::Bound);
    let Binder { binds, queue, timers, .. } = &scene.binder;
    assert_eq!((binds.len(), queue.count(), timers.len()), (0, 0, 0));
}

fn claim(version: &str, selected_node: Option<&str>, state: ClaimState) -> Change {
    let (resource_version, selected_node) = (version.into(), selected_node.map(Into::into));
    let claim = Claim { resource_version, selected_node, state, ..Claim::default() };
    Change::Storage("ns/data".into(), StorageChange::Claim(Some(claim)))
}

/// Pod `a` has asked for its volume to be provisioned.
fn provisioning() -> Scene {
    let mounts = [Mount::Claim { key: "ns/data".into(), owner: None }].into();
    let mut scene = Scene::new([Pod {
        mounts,
        shape: Shape { has_volumes: true, ..(*pod("a").shape).clone() }.into(),
        ..pod("a")
    }]);
    let class =
        StorageClass { provisioner: Some("csi".into()), waits_for_consumer: true, nodes: None };
    scene.apply(Change::Storage("".into(), StorageChange::Class(Some(class))));
    scene.apply(claim("1", None, ClaimState::Unbound));
    scene.plan();
    assert_eq!(scene.after(0), "prepare a 1");
    scene.reply(Reply::Prepared);
    scene
}

#[test]
fn a_pod_is_bound_once_its_claim_is_and_the_volume_has_been_seen() {
    let mut scene = provisioning();
    scene.apply(claim("2", Some("n1"), ClaimState::Unbound));
    scene.apply(claim("3", Some("n1"), ClaimState::Bound("pv".into())));
    assert_eq!((scene.after(599), scene.holds_room()), ("nothing".into(), true));
    scene.apply(Change::Storage("pv".into(), StorageChange::Volume(Some(Volume::default()))));
    assert_eq!(scene.after(0), "bind a");
}

#[test]
fn a_volume_that_is_made_out_of_reach_is_not_bound_to() {
    let mut scene = provisioning();
    let elsewhere = Volume { nodes: Some(vec![]), ..Volume::default() };
    scene.apply(Change::Storage("pv".into(), StorageChange::Volume(Some(elsewhere))));
    scene.apply(claim("3", Some("n1"), ClaimState::Bound("pv".into())));
    assert_eq!((scene.after(0), scene.holds_room()), ("nothing".into(), false));
}

#[test]
fn the_wait_for_a_volume_ends_at_its_deadline_or_when_the_provisioner_declines() {
    for cause in [VolumeTrouble::TooSlow, VolumeTrouble::TurnedDown] {
        let mut scene = provisioning();
        if cause == VolumeTrouble::TooSlow {
            scene.after(600);
        } else {
            scene.apply(claim("3", None, ClaimState::Unbound));
        }
        assert_eq!(scene.binder.reason(&uid("a")), Some(Reason::ProvisioningFailed(cause)));
        assert!(!scene.holds_room() && scene.cache.storage().assumed_claim("ns/data").is_none());
        scene.after(1);
        assert_eq!(scene.binder.reason(&uid("a")), None, "the next plan has the word");
    }
}

#[test]
fn a_node_gets_one_bind_at_a_time() {
    let mut scene = Scene::new([pod("a"), pod("b")]);
    assert_eq!([scene.after(0), scene.after(0)], ["bind a", "nothing"]);
    scene.reply(Reply::Bound);
    assert_eq!(scene.after(0), "bind b");
}

#[test]
fn a_gang_that_has_begun_to_bind_outlasts_a_new_label_unless_its_rules_look_at_domains() {
    for (has_rule, expected) in [(false, "bind b"), (true, "nothing")] {
        let member = |name| {
            let minimum = model::Minimum::Count(2);
            let gang = Some(Arc::new(model::Membership { minimum, ..Default::default() }));
            let mut pod = Pod { gang, ..pod(name) };
            let term = model::Term { pods: Arc::default(), topology_key: "zone".into() };
            Arc::make_mut(&mut pod.shape).anti_affinity.extend(has_rule.then_some(term));
            pod
        };
        let mut scene = Scene::new([member("a"), member("b")]);
        assert_eq!(scene.after(0), "bind a");
        scene.apply(Change::Node(Node { labels: [("zone", "z")].into_iter().collect(), ..node() }));
        assert_eq!(scene.after(1), expected);
    }
}
