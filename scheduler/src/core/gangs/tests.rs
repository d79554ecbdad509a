use cache::{Delta, PodState};
use model::{Failure, GroupKey, Membership, Minimum, StartLink, Uid};

use super::*;

/// Gangs of two pods, which are named after their gang and a digit.
#[derive(Default)]
struct Scene {
    cache: Cache,
    controller: GangController,
    policy: Policy,
}

fn waiting(name: &str) -> Pod {
    let gang = GangKey::of(GroupKey { name: name[..1].into(), ..GroupKey::default() });
    let gang =
        Some(Arc::new(Membership { gang, minimum: Minimum::Count(2), ..Membership::default() }));
    Pod {
        uid: Uid(name.into()),
        name: name.into(),
        scheduler: Some("weir".into()),
        gang,
        ..Pod::default()
    }
}

fn bound(name: &str) -> Pod {
    Pod { node: Some("n1".into()), ..waiting(name) }
}

fn running(name: &str) -> Pod {
    Pod { admitted: true, ..bound(name) }
}

fn failed(name: &str, message: &str) -> Change {
    let (node, reason, message) = (Default::default(), Default::default(), message.into());
    Change::PodFailed(Failure { uid: Uid(name.into()), node, reason, message, starvation: None })
}

impl Scene {
    /// What a weir finds when it starts.
    fn found(pods: [Pod; 2]) -> Self {
        let mut scene =
            Self { cache: pods.into_iter().map(Change::Pod).collect(), ..Self::default() };
        scene.controller.reconcile_all(&mut scene.cache, 0);
        scene
    }

    fn then(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        for change in changes {
            self.controller.observe(&self.cache, &change, 0);
            self.cache.apply(change);
            for key in self.cache.take_deltas().iter().filter_map(Delta::gang) {
                self.controller.reconcile(&mut self.cache, key, 0);
            }
        }
        self
    }

    fn through(pods: impl IntoIterator<Item = Pod>) -> Self {
        Self::default()
            .then([waiting("a1"), waiting("a2")].into_iter().chain(pods).map(Change::Pod))
    }

    /// How many pods are told of their gang, and how many are released.
    fn at(&mut self, now: i64) -> (usize, usize) {
        let verdicts = self.controller.check_timeouts(&mut self.cache, &self.policy, now);
        (verdicts.notices.len(), verdicts.releases.len())
    }
}

#[test]
fn a_gang_that_never_ran_is_reported_and_released_when_its_time_is_up() {
    let mut refused = Scene::through([running("a1")]);
    assert_eq!([refused.at(119), refused.at(120)], [(0, 0), (1, 1)]);
    assert_eq!(
        Scene::through([running("a1"), bound("a2")])
            .then([failed("a2", "Pod was rejected: ")])
            .at(120),
        (1, 1)
    );
}

#[test]
fn a_gang_that_ran_is_reported_once_and_left_alone_unless_the_config_says_otherwise() {
    let mut scene = Scene::through([running("a1"), running("a2")]).then([failed("a2", "")]);
    assert_eq!([scene.at(120), scene.at(999)], [(1, 0), (0, 0)]);
    scene.policy.gangs.release = Release::All;
    assert_eq!(scene.at(999), (0, 1));
}

#[test]
fn a_gang_whose_binds_and_loss_arrive_at_once_counts_as_having_run() {
    let mut scene = Scene::through([]);
    for uid in ["a1", "a2"] {
        scene.cache.set_state(&Uid(uid.into()), PodState::Assumed("n1".into()));
    }
    assert_eq!(scene.then([Change::Pod(running("a1")), failed("a2", "")]).at(120), (1, 0));
}

#[test]
fn after_a_restart_only_proof_gets_a_gang_released() {
    let linked = |attempt, next: &str| Pod {
        start_link: Some(Box::new(StartLink { attempt, next: Uid(next.into()) })),
        ..running("a1")
    };
    let released = |first| Scene::found([first, waiting("a2")]).at(120).1;
    assert_eq!(
        [linked(1, "a2"), linked(1, "gone"), linked(2, "a2"), running("a1")].map(released),
        [1, 0, 0, 0]
    );

    let mut scene = Scene::through([running("a1")]);
    scene.controller = GangController::default();
    scene.controller.reconcile_all(&mut scene.cache, 100);
    assert_eq!(scene.at(120), (1, 1));
}

#[test]
fn of_two_gangs_in_each_others_way_one_is_released_at_a_time() {
    let mut scene = Scene::through([waiting("b1"), waiting("b2"), running("a1"), running("b1")]);
    assert_eq!([scene.at(120), scene.at(121)], [(2, 1), (0, 0)]);
    let gone = ["a1", "a2", "b1", "b2"].map(|name| Change::PodGone(Uid(name.into())));
    let scene = scene.then(gone);
    assert_eq!(
        (
            scene.controller.counts(),
            scene.cache.memory.incomplete_gangs.len(),
            scene.cache.gangs().size()
        ),
        ([0; 3], 0, 0)
    );
}
