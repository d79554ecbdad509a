use cache::PodState;
use model::{Eviction, Owner, Pressure, Readiness, Shape, Starvation};

use super::*;

const GPU: &str = "example.com/gpu";
const BROKEN_GPU: (&str, &str) = (
    "UnexpectedAdmissionError",
    "Pod was rejected: Allocate failed due to no healthy devices, which is unexpected",
);

/// Nodes `n0`, `n1` and so on, with 8 CPUs and 8 GPUs, in virtual time. Packing favours the first.
struct Scene {
    cache: Cache,
    health: Health,
    now: Timestamp,
    pods: i64,
}

fn node(name: &str) -> Node {
    let allocatable =
        [("cpu", 8000), ("memory", 8000), (GPU, 8), ("pods", 99)].into_iter().collect();
    Node {
        name: name.into(),
        uid: Uid("first".into()),
        boot_id: "1".into(),
        readiness: Readiness::Ready,
        allocatable,
        ..Node::default()
    }
}

impl Scene {
    fn new(nodes: usize) -> Self {
        let cache = (0..nodes).map(|at| Change::Node(node(&format!("n{at}")))).collect();
        let health = Health::new(Arc::default());
        Self { cache, health, now: Timestamp::from_second(1_800_000_000).unwrap(), pods: 0 }
    }

    fn count(&self, measurement: &Measurement) -> usize {
        self.health.measurements.iter().filter(|one| *one == measurement).count()
    }

    fn apply(&mut self, change: Change) {
        self.health.observe(&self.cache, &change, self.now);
        self.cache.apply(change);
        self.wait(0);
    }

    /// Wakes the health only when it asks for that, as the core does.
    fn wait(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        self.health.update(&mut self.cache, self.now);
        while let Some(time) = self.health.next_change().filter(|&time| time <= end) {
            self.now = time;
            self.health.update(&mut self.cache, time);
        }
        self.now = end;
    }

    fn pod(&mut self, job: &str, requests: &[(&str, u64)]) -> Pod {
        self.pods += 1;
        let shape = Shape {
            requests: requests.iter().copied().chain([("pods", 1)]).collect(),
            ..Shape::default()
        };
        let owner = Some(Arc::new(Owner { uid: Uid(job.into()), ..Owner::default() }));
        let (name, scheduler) = (Text::from(format!("p{}", self.pods)), Some("weir".into()));
        Pod {
            uid: Uid(name.clone()),
            name,
            created: self.pods,
            scheduler,
            owner,
            shape: shape.into(),
            ..Pod::default()
        }
    }

    /// Plans and binds new pods, and drops those that get no node.
    fn submit(&mut self, count: usize, job: &str, requests: &[(&str, u64)]) -> Vec<Pod> {
        let pods: Vec<Pod> = (0..count).map(|_| self.pod(job, requests)).collect();
        pods.iter().for_each(|pod| self.apply(Change::Pod(pod.clone())));
        let mut bound = Vec::new();
        let plan = planner::plan(&self.cache, &Default::default(), 0);
        self.cache.commit(&plan, &Default::default(), 0);
        for placement in plan.placements {
            self.health.placed(&self.cache, &placement, self.now);
            self.wait(0);
            assert!(planner::still_fits(&self.cache, &placement.pod, &placement.node));
            bound.push(Pod { node: Some(placement.node), ..(*placement.pod).clone() });
        }
        bound.iter().for_each(|pod| self.apply(Change::Pod(pod.clone())));
        for pod in pods.into_iter().filter(|pod| bound.iter().all(|other| other.uid != pod.uid)) {
            self.apply(Change::PodGone(pod.uid));
        }
        bound
    }

    /// Where a pod would go.
    fn probe(&mut self, job: &str, requests: &[(&str, u64)]) -> String {
        let Some(pod) = self.submit(1, job, requests).pop() else { return "nowhere".into() };
        self.apply(Change::PodGone(pod.uid));
        pod.node.unwrap().into()
    }

    fn fail(&mut self, pod: &Pod, (reason, message): (&str, &str)) {
        let (uid, node) = (pod.uid.clone(), pod.node.clone().unwrap());
        self.apply(Change::PodFailed(Failure {
            uid,
            node,
            reason: reason.into(),
            message: message.into(),
            starvation: None,
        }));
    }

    /// A pod with a GPU is bound to a node, and rejected there.
    fn reject(&mut self, job: &str, node: &str, words: (&str, &str)) {
        let pod = self.pod(job, &[("cpu", 1000), (GPU, 1)]);
        self.apply(Change::Pod(pod.clone()));
        self.cache.set_state(&pod.uid, PodState::Assumed(node.into()));
        let pod = Pod { node: Some(node.into()), ..pod };
        self.apply(Change::Pod(pod.clone()));
        self.fail(&pod, words);
    }

    fn episodes(&self, node: &str) -> Vec<Episode> {
        self.health.history.get(node).unwrap_or_default().episodes.clone()
    }

    fn endings(&self, node: &str) -> Vec<Option<Ending>> {
        self.episodes(node).iter().map(|episode| episode.ending).collect()
    }

    fn backoffs(&self, node: &str) -> Vec<String> {
        let exclusions = &self.cache.node_state(node).unwrap().backoff.exclusions;
        exclusions
            .iter()
            .map(|exclusion| format!("{}: {}", exclusion.cause, exclusion.concern))
            .collect()
    }
}

#[test]
fn each_rejection_is_answered_by_its_class_in_old_and_new_wordings() {
    let gpus = "pods that request example.com/gpu";
    let cases = [
        (
            "OutOfcpu",
            "Node didn't have enough resource: cpu, requested: 1000, used: 8000, capacity: 8000",
            "race",
            "OutOfcpu: pods that request cpu",
        ),
        ("OutOfpods", "garbled", "race", "OutOfpods: pods that request pods"),
        ("NodeAffinity", "Predicate NodeAffinity failed", "race", "NodeAffinity: all pods"),
        (
            "Evicted",
            "The node had condition: [MemoryPressure DiskPressure]. ",
            "node",
            "DiskPressure: all pods",
        ),
        (
            "Evicted",
            "The node had condition: [MemoryPressure]. ",
            "node",
            "MemoryPressure: BestEffort pods",
        ),
        ("InvalidNodeInfo", "Kubelet cannot get node info.", "node", "InvalidNodeInfo: all pods"),
        (
            "UnexpectedAdmissionError",
            "Allocate failed",
            "node",
            &format!("UnexpectedAdmissionError: {gpus}"),
        ),
        (
            "VolumeAttachmentLimitExceeded",
            "Node has reached",
            "node",
            "VolumeAttachmentLimitExceeded: pods with volumes",
        ),
        ("BrandNew", "Something else", "node", &format!("BrandNew: {gpus}")),
        ("SysctlForbidden", "forbidden sysctl", "pod", ""),
        ("EmptyPodSharedPoolError", "no CPUs are left for the shared pool", "pod", ""),
        ("TopologyAffinityError", "Resources cannot be allocated", "pod", ""),
    ];
    for (reason, words, fault, backoff) in cases {
        for prefix in ["Pod was rejected: ", "Pod "] {
            let mut scene = Scene::new(3);
            scene.reject("job", "n0", (reason, &format!("{prefix}{words}")));
            assert_eq!(scene.count(&Measurement::Rejection { fault }), 1, "{reason}");
            assert_eq!(scene.backoffs("n0").concat(), backoff);
            assert!(scene.episodes("n0").iter().all(|episode| episode.evidence == words.trim()));
        }
    }
}

#[test]
fn other_failures_teach_nothing() {
    let mut scene = Scene::new(3);
    for words in [
        ("Terminated", "Pod was terminated in response to imminent node shutdown."),
        ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline"),
        (
            "Evicted",
            "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
        ),
        ("Preempting", "Preempted in order to admit critical pod"),
    ] {
        scene.reject("job", "n0", words);
    }
    // An old failure, of a pod that weir never saw alive.
    let old = Pod { node: Some("n0".into()), ..scene.pod("job", &[(GPU, 1)]) };
    scene.fail(&old, BROKEN_GPU);
    // Pods that had been running, and that a restarted kubelet judges again.
    for words in [BROKEN_GPU, ("NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed")] {
        let running = Pod { admitted: true, ..scene.submit(1, "job", &[(GPU, 1)]).remove(0) };
        scene.apply(Change::Pod(running.clone()));
        scene.fail(&running, words);
    }
    // A pod of weir's that named its own node.
    let forced = Pod { node: Some("n0".into()), ..scene.pod("forced", &[]) };
    scene.apply(Change::Pod(forced.clone()));
    scene.fail(&forced, ("NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed"));
    // Pods that were forced onto a full node.
    scene.submit(1, "filler", &[("cpu", 7500)]);
    for _ in 0..2 {
        scene.reject("job", "n0", ("OutOfcpu", "Pod was rejected: used: 7500, capacity: 8000"));
    }
    assert_eq!((scene.episodes("n0"), scene.probe("job", &[(GPU, 1)])), (vec![], "n0".into()));
}

#[test]
fn a_starting_node_is_not_blamed() {
    let mut scene = Scene::new(3);
    let starting =
        Node { readiness: Readiness::NotReady, pressures: vec![Pressure::Disk], ..node("new") };
    scene.apply(Change::Node(Node { readiness: Readiness::Unstated, ..node("new") }));
    scene.apply(Change::Node(starting.clone()));
    scene.reject("job", "new", BROKEN_GPU);
    scene.apply(Change::Node(node("new")));
    assert_eq!((scene.episodes("new"), scene.backoffs("new")), (vec![], vec![]));
    scene.apply(Change::Node(starting));
    assert_eq!(scene.episodes("new").len(), 2);
}

#[test]
fn a_faulty_node_is_avoided_ever_longer_and_tried_with_one_pod() {
    let mut scene = Scene::new(2);
    scene.submit(1, "filler", &[(GPU, 8)]);
    scene.reject("a", "n1", BROKEN_GPU);
    scene.reject("a", "n1", BROKEN_GPU);
    assert_eq!(
        scene.submit(1, "cpu", &[("cpu", 8000)]).len()
            + scene.submit(1, "cpu", &[("cpu", 8000)]).len(),
        2
    );
    for seconds in [15, 30, 60] {
        scene.wait(seconds - 1);
        assert_eq!(scene.probe("b", &[(GPU, 1)]), "nowhere");
        scene.wait(1);
        let tried = scene.submit(5, "b", &[(GPU, 1)]);
        assert_eq!((tried.len(), scene.probe("c", &[(GPU, 1)])), (1, "nowhere".into()));
        scene.fail(&tried[0], BROKEN_GPU);
    }
    scene.wait(120);
    // A pod whose bind is withdrawn makes way for another probe pod at once.
    let withdrawn = scene.submit(1, "b", &[(GPU, 1)]).remove(0);
    scene.health.left(&withdrawn.uid);
    let tried = scene.submit(5, "b", &[(GPU, 1)]).remove(0);
    scene.apply(Change::Pod(Pod { admitted: true, ..tried }));
    assert_eq!(scene.submit(5, "b", &[(GPU, 1)]).len(), 5);

    let [episode] = &scene.episodes("n1")[..] else { panic!("one episode") };
    assert_eq!((episode.pods_lost, episode.ending), (5, Some(Ending::Recovered)));
    assert_eq!((episode.started, episode.remediated), (Some(episode.detected), Some(scene.now)));
    let told: Vec<_> =
        scene.health.take_notices().iter().map(|(_, notice)| notice.heading()[1]).collect();
    assert_eq!(told, ["NodeAvoided", "NodeRecovered"]);
}

#[test]
fn after_a_lost_race_the_kubelets_count_is_trusted_for_a_while() {
    let mut scene = Scene::new(1);
    // A bind that was not sent explains none of what the kubelet counts.
    let unsent = scene.pod("job", &[("cpu", 3000)]);
    scene.apply(Change::Pod(unsent.clone()));
    scene.cache.set_state(&unsent.uid, PodState::Assumed("n0".into()));
    scene.reject(
        "job",
        "n0",
        ("OutOfcpu", "Pod was rejected: cpu, requested: 1000, used: 7500, capacity: 8000"),
    );
    scene.apply(Change::PodGone(unsent.uid));
    assert_eq!(scene.probe("job", &[("cpu", 1)]), "nowhere");
    scene.wait(1);
    assert_eq!(
        [scene.probe("job", &[("cpu", 500)]), scene.probe("job", &[("cpu", 501)])],
        ["n0", "nowhere"]
    );
    scene.wait(4);
    assert_eq!(scene.submit(3, "job", &[("cpu", 2000)]).len(), 1);
}

#[test]
fn neither_one_job_nor_many_can_close_the_cluster() {
    for (nodes, jobs, avoided) in [(30, 1, 3), (30, 30, 10), (2, 2, 1), (1, 1, 0)] {
        let mut scene = Scene::new(nodes);
        (0..nodes).for_each(|at| {
            scene.reject(&format!("job-{}", at % jobs), &format!("n{at}"), BROKEN_GPU)
        });
        scene.wait(1);
        assert_eq!(scene.health.avoided_nodes(), avoided);
        assert_eq!(scene.submit(nodes, "good", &[(GPU, 8)]).len(), nodes - avoided);
    }
}

#[test]
fn after_two_rejections_in_a_row_a_job_goes_elsewhere_if_it_can() {
    let forbidden = ("SysctlForbidden", "Pod was rejected: forbidden sysctl");
    let mut scene = Scene::new(2);
    scene.reject("job", "n0", forbidden);
    let between = scene.submit(1, "job", &[]).remove(0);
    scene.apply(Change::Pod(Pod { admitted: true, ..between }));
    scene.reject("job", "n0", forbidden);
    assert_eq!(scene.probe("job", &[(GPU, 1)]), "n0");
    scene.reject("job", "n0", forbidden);
    assert_eq!([scene.probe("job", &[(GPU, 1)]), scene.probe("other", &[(GPU, 1)])], ["n1", "n0"]);
    assert_eq!(scene.health.take_newly_shunned(), [(Uid("job".into()), "n0".into())]);
    assert_eq!(scene.submit(2, "job", &[("cpu", 8000)]).len(), 2);
    scene.wait(3600);
    assert_eq!(scene.probe("job", &[(GPU, 1)]), "n0");
}

#[test]
fn pressure_is_avoided_before_its_condition_shows_and_no_longer_than_it_lasts() {
    let mut scene = Scene::new(3);
    let full_disk = ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ");
    scene.reject("a", "n0", full_disk);
    assert_eq!(scene.probe("c", &[]), "n1");
    scene.apply(Change::Node(Node { pressures: vec![Pressure::Disk], ..node("n0") }));
    scene.reject("b", "n0", full_disk);
    scene.apply(Change::Node(node("n0")));
    assert_eq!(
        (scene.probe("c", &[]), scene.endings("n0")),
        ("n0".into(), vec![Some(Ending::Recovered)])
    );
    assert_eq!(scene.episodes("n0")[0].pods_lost, 2);
    let told = Vec::from_iter(scene.health.take_notices().iter().map(|told| told.1.heading()[1]));
    assert_eq!(told, ["NodeAvoided", "NodeRecovered"]);
}

#[test]
fn every_episode_ends() {
    let cases = [
        (Some(Change::NodeGone("n0".into())), Ending::MachineDeletion),
        (
            Some(Change::Node(Node { uid: Uid("second".into()), ..node("n0") })),
            Ending::MachineDeletion,
        ),
        (Some(Change::Node(Node { unschedulable: true, ..node("n0") })), Ending::External),
        (Some(Change::Node(Node { boot_id: "2".into(), ..node("n0") })), Ending::External),
        (None, Ending::Recovered),
    ];
    for (change, ending) in cases {
        let mut scene = Scene::new(2);
        scene.reject("a", "n0", BROKEN_GPU);
        scene.reject("b", "n1", BROKEN_GPU);
        change.into_iter().for_each(|change| scene.apply(change));
        scene.wait(24 * 3600);
        // The second node was over the cap, so weir never acted on it.
        assert_eq!(
            [scene.endings("n0"), scene.endings("n1")],
            [[Some(ending)], [Some(Ending::Aborted)]]
        );
        assert_eq!((scene.health.next_change(), scene.health.avoided.len()), (None, 0));
    }
}

#[test]
fn history_is_bounded_and_ranked() {
    let mut scene = Scene::new(3);
    for (name, times) in [("n1", 2), ("n2", 40)] {
        for _ in 0..times {
            scene.apply(Change::Node(Node { pressures: vec![Pressure::Pid], ..node(name) }));
            scene.wait(1);
            scene.apply(Change::Node(node(name)));
        }
    }
    let ranking = |scene: &Scene| -> Vec<String> {
        let ranks = scene.health.history.ranking(scene.now);
        ranks.iter().map(|rank| format!("{} {}", rank.node, rank.recent_episodes)).collect()
    };
    assert_eq!(ranking(&scene), ["n2 40", "n1 2"]);
    assert_eq!(scene.count(&Measurement::EpisodeEnded { ending: "recovered" }), 42);
    scene.apply(Change::NodeGone("n2".into()));
    scene.wait(8 * 24 * 3600);
    scene.wait(0);
    assert_eq!(ranking(&scene), ["n1 0"]);
}

#[test]
fn a_restart_keeps_back_offs_and_ends_what_ended_meanwhile() {
    let mut before = Scene::new(9);
    before.reject("a", "n0", BROKEN_GPU);
    before.reject("b", "n8", BROKEN_GPU);
    before.apply(Change::Node(Node { pressures: vec![Pressure::Disk], ..node("n1") }));
    let stored =
        before.health.history.all().into_iter().map(|(name, record)| (name, (*record).clone()));

    let mut scene = Scene::new(8);
    scene.health.restore(&scene.cache, stored.collect(), scene.now);
    scene.wait(14);
    assert_eq!(scene.probe("c", &[(GPU, 1)]), "n1");
    let endings = ["n0", "n1", "n8"].map(|name| scene.endings(name));
    assert_eq!(endings, [[None], [Some(Ending::Recovered)], [Some(Ending::MachineDeletion)]]);
}

#[test]
fn what_lapsed_while_weir_was_down_ends_at_the_restart() {
    let mut before = Scene::new(1);
    before.reject("a", "n0", BROKEN_GPU);
    let mut record = (*before.health.history.get("n0").unwrap()).clone();
    record.backoffs.clear();
    let mut scene = Scene::new(1);
    scene.wait(3600);
    scene.health.restore(&scene.cache, [("n0".into(), record)].into(), scene.now);
    assert_eq!(scene.endings("n0"), [Some(Ending::Aborted)]);
}

#[test]
fn an_eviction_counts_once_in_any_order_and_moves_the_replacement() {
    for order in [&["status", "event"][..], &["event", "status"], &["status"], &["event", "gone"]] {
        let mut scene = Scene::new(2);
        scene.submit(1, "neighbour", &[("memory", 4000), (GPU, 4)]);
        let pod = scene.submit(1, "job", &[("memory", 1000)]).remove(0);
        let starvation = Starvation {
            resource: Some("memory".into()),
            offenders: vec![("main".into(), Some(5000))],
        };
        for &source in order {
            let (uid, node, starvation) = (pod.uid.clone(), Text::from("n0"), starvation.clone());
            scene.apply(match source {
                "status" => Change::PodFailed(Failure {
                    uid,
                    node,
                    reason: "Evicted".into(),
                    message: "low".into(),
                    starvation: Some(starvation),
                }),
                "event" => Change::Evicted(Eviction {
                    uid,
                    namespace: "".into(),
                    pod: pod.name.clone(),
                    node: None,
                    starvation,
                }),
                _ => Change::PodGone(uid),
            });
        }
        let [episode] = &scene.episodes("n0")[..] else { panic!("one episode") };
        assert_eq!(
            (&*episode.cause, episode.pods_lost, episode.offenders.len()),
            ("MemoryPressure", 1, 1)
        );
        assert_eq!(scene.health.take_notices().len(), 1);
        assert_eq!(
            [scene.probe("job", &[("memory", 1000)]), scene.probe("other", &[("memory", 1000)])],
            ["n1", "n0"]
        );
        scene.wait(300);
        assert_eq!(scene.endings("n0"), [Some(Ending::Aborted)]);
    }
}

#[test]
fn a_pod_is_blamed_only_if_the_kubelets_figures_show_its_request_to_be_too_low() {
    const DISK: &str = "ephemeral-storage";
    let cases = [
        ("memory", 8 << 30, Some(9 << 30), true),
        // With only a pod-level request, the kubelet names any container that uses memory.
        ("memory", 8 << 30, Some(2 << 30), false),
        ("memory", 8 << 30, None, false),
        // A bystander's log, or that of a pod whose data is in a volume.
        (DISK, 0, Some(4 << 10), false),
        (DISK, 0, Some(100 << 20), false),
        (DISK, 1 << 30, Some(5 << 30), true),
        ("pids", 0, Some(5000), false),
    ];
    for (resource, request, used, is_blamed) in cases {
        let mut scene = Scene::new(0);
        let allocatable =
            [("memory", 64 << 30), (DISK, 100 << 30), ("pods", 9)].into_iter().collect();
        scene.apply(Change::Node(Node { allocatable, ..node("n0") }));
        let Pod { uid, name, .. } = scene.submit(1, "job", &[(resource, request)]).remove(0);
        let starvation =
            Starvation { resource: Some(resource.into()), offenders: vec![("main".into(), used)] };
        scene.apply(Change::Evicted(Eviction {
            uid,
            namespace: "".into(),
            pod: name,
            node: None,
            starvation,
        }));
        let blame = [scene.health.take_notices().len(), scene.episodes("n0")[0].offenders.len()];
        assert_eq!(blame, [usize::from(is_blamed); 2], "{resource} {used:?}");
    }
}
