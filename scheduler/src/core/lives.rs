//! Randomised life cycles of a gang under one name: runs, retries, lost indexes, restarts and the deletion of finished
//! pods, with weir restarting in between. No attempt may start in part, none that could go on may wait, and no working
//! pod may be released.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use model::{
    Change, Failure, GangKey, GangPolicy, Group, GroupKey, GroupKind, Membership, Minimum, Owner,
    Pod, Policy, Release, Uid,
};

use super::harness::{Harness, node, pod, replicas, running};

const SIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// A label on bare pods, on the pods of a Job, or on those of an operator.
    Bare,
    LabelledJob,
    Operator,
    /// The Job itself is the gang.
    Job,
}

/// The test's own model of the gang, from which the right outcome follows.
struct Life {
    weir: Harness,
    rng: Rng,
    form: Form,
    run: usize,
    created: usize,
    job: Group,
    /// The succeeded pods that have not been deleted.
    succeeded: Vec<Pod>,
}

fn member(minimum: u32, pod: Pod) -> Pod {
    let gang = GangKey::of(GroupKey {
        namespace: "default".into(),
        name: "gang".into(),
        ..GroupKey::default()
    });
    Pod {
        gang: Some(Arc::new(Membership {
            gang,
            minimum: Minimum::Count(minimum),
            ..Membership::default()
        })),
        ..pod
    }
}

fn failure(pod: &Pod) -> Change {
    let (node, reason, message) = Default::default();
    Change::PodFailed(Failure { uid: pod.uid.clone(), node, reason, message, starvation: None })
}

fn owned_by(api_version: &str, kind: &str, name: &str, pod: Pod) -> Pod {
    let owner = Owner {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
        uid: Uid(name.into()),
    };
    Pod { owner: Some(Arc::new(owner)), ..pod }
}

impl Life {
    fn job_key(&self) -> GroupKey {
        GroupKey {
            kind: GroupKind::Job,
            namespace: "default".into(),
            name: format!("run-{}", self.run).into(),
        }
    }

    fn job_change(&self) -> Option<Change> {
        matches!(self.form, Form::Job | Form::LabelledJob)
            .then(|| Change::Group(self.job_key(), Some(self.job.clone().into())))
    }

    fn update_job(&mut self, edit: impl FnOnce(&mut Group)) {
        edit(&mut self.job);
        let change = self.job_change();
        self.weir.apply(change);
    }

    fn create(&mut self) {
        self.created += 1;
        let (key, new) = (
            self.job_key(),
            Pod { created: self.weir.second(), ..pod(&format!("member-{}", self.created), 1) },
        );
        let new = match self.form {
            Form::Bare => member(SIZE as u32, new),
            Form::Operator => {
                member(SIZE as u32, owned_by("example.com/v1", "Training", &key.name, new))
            }
            Form::LabelledJob => member(SIZE as u32, owned_by("batch/v1", "Job", &key.name, new)),
            Form::Job => {
                let new = owned_by("batch/v1", "Job", &key.name, new);
                let gang = GangKey { instance: key.name.clone(), group: key };
                Pod { gang: Some(Arc::new(Membership { gang, ..Membership::default() })), ..new }
            }
        };
        self.weir.add([new]).run();
    }

    fn pass(&mut self, most: u64) {
        self.weir.wait(Duration::from_secs(self.rng.u64(1..=most)));
    }

    fn maybe_restart(&mut self) {
        if self.rng.u8(..4) == 0 {
            println!("weir restarts");
            let others = Vec::from_iter(
                self.succeeded.iter().cloned().map(Change::PodSucceeded).chain(self.job_change()),
            );
            self.weir.restart(others).run();
        }
    }

    /// The pods come one by one, and at first there may be room for only half of them.
    fn start_run(&mut self) {
        self.run += 1;
        let (uid, created) = (Uid(self.job_key().name), self.weir.second());
        self.update_job(|job| {
            *job = Group {
                uid,
                created,
                size: SIZE as u32,
                completions: Some(SIZE as u32),
                ..Group::default()
            }
        });
        let is_tight = self.rng.bool();
        self.weir.add(is_tight.then(|| running("blocker", SIZE as u64 / 2, "n")));
        for made in 1..=SIZE {
            self.create();
            self.maybe_restart();
            assert_eq!(
                self.weir.bound("member"),
                if made == SIZE && !is_tight { SIZE } else { 0 },
                "run {}",
                self.run
            );
        }
        self.weir.apply([Change::PodGone(Uid("blocker".into()))]).run();
        let admitted =
            self.weir.pods("member").into_iter().map(|pod| Pod { admitted: true, ..pod });
        assert_eq!(self.weir.add(admitted).run().bound("member"), SIZE);
    }

    fn go_on(&mut self) {
        let live = self.weir.pods("member");
        let pod = self.rng.choice(live.clone()).expect("no working pod is released");
        let (ended, step) = (Some(self.weir.second()), self.rng.u8(..10));
        println!("step {step} on {} of {} members", pod.name, live.len());
        let gang = self.weir.core.cache().gangs().get(pod.gang_key().unwrap());
        assert_eq!(gang.present() as usize, SIZE, "each member of the run counts once");
        match step {
            0..3 => {
                self.succeeded.push(Pod { ended, ..pod });
                self.weir.apply(self.succeeded.last().cloned().map(Change::PodSucceeded));
                self.update_job(|job| job.succeeded += 1);
            }
            3..6 => {
                // A gang's last bare pod is never retried here, since nothing would tie the retry to the pods that are
                // gone.
                if self.form == Form::Bare && live.len() == 1 {
                    return;
                }
                self.weir.apply([failure(&pod)]);
                self.pass(20);
                self.maybe_restart();
                self.create();
                assert_eq!(self.weir.bound("member"), live.len(), "a retry binds");
            }
            6 if self.job_change().is_some() => {
                self.weir.apply([failure(&pod)]);
                self.update_job(|job| job.failed_indexes += 1);
            }
            6..9 => {
                let deleted =
                    Vec::from_iter(self.succeeded.drain(..).map(|pod| Change::PodGone(pod.uid)));
                self.weir.apply(deleted);
            }
            _ => {
                // The whole run is deleted. Its pods exit well, which the decoder takes for their end.
                self.weir.add(live.iter().map(|pod| Pod { terminating: true, ..pod.clone() }));
                let all = Vec::from_iter(
                    live.into_iter()
                        .chain(self.succeeded.drain(..))
                        .map(|pod| Change::PodGone(pod.uid)),
                );
                self.weir.apply(all);
            }
        }
    }
}

#[test]
fn no_attempt_starts_in_part_none_waits_in_vain_and_no_working_pod_is_released() {
    for seed in 0..200 {
        let form = [Form::Bare, Form::LabelledJob, Form::Operator, Form::Job][seed as usize % 4];
        println!("seed {seed}: {form:?}");
        let policy = Policy {
            gangs: GangPolicy { release: Release::All, ..GangPolicy::default() },
            ..Policy::default()
        };
        let (weir, (job, succeeded)) =
            (Harness::new(policy, [node("n", SIZE as u64, &[])]), Default::default());
        let mut life =
            Life { weir, rng: Rng::with_seed(seed), form, run: 0, created: 0, job, succeeded };
        for _ in 0..3 {
            life.start_run();
            while life.weir.bound("member") > 0 {
                life.pass(200);
                life.go_on();
                life.maybe_restart();
            }
            life.pass(200);
        }
        assert!(life.weir.deleted.is_empty() && !life.weir.events.contains(&"GangIncomplete"));
    }
}

/// Two members run on a full node, and an older pod waits.
fn beside_a_backlog(kind: &str) -> (Harness, impl Fn(Pod) -> Pod) {
    let mut weir = Harness::new(Policy::default(), [node("n", 2, &[])]);
    let of_gang = move |pod| member(2, owned_by("example.com/v1", kind, "owner", pod));
    weir.add(replicas(2, of_gang(running("first", 1, "n"))).chain([pod("backlog", 1)])).run();
    (weir, of_gang)
}

#[test]
fn a_gang_that_fails_as_a_whole_gets_its_room_back_if_it_returns_promptly() {
    for (pause, bound) in [(29, [2, 0]), (31, [0, 1])] {
        let (mut weir, of_gang) = beside_a_backlog("Training");
        let failures = Vec::from_iter(weir.pods("first").iter().map(failure));
        weir.apply(failures).wait(Duration::from_secs(pause));
        for again in replicas(2, of_gang(Pod { created: weir.second(), ..pod("second", 1) })) {
            weir.add([again]).run();
        }
        assert_eq!([weir.bound("second"), weir.bound("backlog")], bound, "after {pause} s");
    }
}

#[test]
fn the_room_of_a_gang_that_is_deleted_is_used_at_once() {
    let (mut weir, _) = beside_a_backlog("Training");
    weir.apply(["first-0", "first-1"].map(|name| Change::PodGone(Uid(name.into()))));
    assert_eq!(weir.run().bound("backlog"), 1);
}

#[test]
fn a_ray_cluster_that_scales_down_raises_no_alarm_and_frees_its_room() {
    let (mut weir, _) = beside_a_backlog("RayCluster");
    weir.apply([Change::PodGone(Uid("first-1".into()))]).wait(Duration::from_secs(300));
    assert!(weir.bound("backlog") == 1 && !weir.events.contains(&"GangIncomplete"));
}
