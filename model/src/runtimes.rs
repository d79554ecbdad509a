//! The runtimes of the pods that have ended, by what pods have in common. This is part of the stored memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Estimate, Evidence, Pod, QueueName};

const MOST_SAMPLES: usize = 64;
/// The most keys in each table. The key that was written longest ago is dropped first.
const MOST_KEYS: usize = 512;
/// The fewest samples for an estimate from unrelated jobs, which share only a size, a queue or the cluster with a pod.
const FEWEST_STRANGERS: usize = 3;
const KINDS: [Evidence; 5] = [
    Evidence::Siblings,
    Evidence::Template,
    Evidence::LikeJobs,
    Evidence::Queue,
    Evidence::Cluster,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtimes {
    /// When a runtime or an overrun was last recorded.
    pub time: i64,
    /// One table for each of [`KINDS`].
    tables: [BTreeMap<Key, Samples>; 5],
    /// The jobs and templates whose stated runtime has proved false, and when.
    overruns: BTreeMap<Key, i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Samples {
    time: i64,
    /// The runtimes, in ascending order.
    seconds: Arc<[u32]>,
}

impl Runtimes {
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// The number of keys in all tables and in the overruns.
    pub fn size(&self) -> usize {
        self.tables.iter().map(BTreeMap::len).sum::<usize>() + self.overruns.len()
    }

    /// Notes that a pod has ended after so many seconds. `members` is the minimum of its gang, or 1.
    pub fn learn(&mut self, pod: &Pod, members: u32, seconds: i64, now: i64) {
        let seconds = seconds.clamp(1, u32::MAX.into()) as u32;
        // A job of a thousand pods must not outvote a thousand other jobs.
        let job = key(Evidence::Siblings, pod, members);
        let is_counted = job.is_some_and(|job| self.tables[0].contains_key(&job));
        let tables = self.tables.iter_mut().zip(KINDS);
        for (table, kind) in tables.take(if is_counted { 1 } else { KINDS.len() }) {
            let Some(key) = key(kind, pod, members) else { continue };
            let mut all = table.remove(&key).map_or(Vec::new(), |old| old.seconds.to_vec());
            if all.len() >= MOST_SAMPLES {
                // A sample that is dropped at random lets the old ones fade, and needs no order of arrival.
                let random = Key::of(&pod.uid.0).number(now as u64).number(seconds.into());
                all.remove((random.0 >> 8) as usize % all.len());
            }
            all.insert(all.partition_point(|&other| other < seconds), seconds);
            make_room(table, |samples| samples.time);
            table.insert(key, Samples { time: now, seconds: all.into() });
        }
        if pod.runtime.is_some_and(|stated| i64::from(seconds) <= stated)
            && let [Some(_), Some(template)] = claimants(pod)
        {
            self.overruns.remove(&template);
        }
        self.time = now;
    }

    /// Estimates a pod's remaining time from the most similar pods that ran for longer than its `age`.
    pub fn estimate(&self, pod: &Pod, members: u32, age: i64) -> Estimate {
        let mut tables = self.tables.iter().zip(KINDS).filter(|(table, _)| !table.is_empty());
        let learned = tables.find_map(|(table, kind)| {
            let samples = table.get(&key(kind, pod, members)?)?;
            let estimate = Estimate::new(kind, age, samples.seconds.clone());
            let fewest = if kind <= Evidence::Template { 1 } else { FEWEST_STRANGERS };
            (estimate.samples() >= fewest).then_some(estimate)
        });
        learned.unwrap_or_else(|| Estimate::by_age(age))
    }

    /// Records that a pod has overrun its stated runtime. Its job stays distrusted, and so does its template until a
    /// later pod of it ends within its stated runtime.
    pub fn distrust(&mut self, pod: &Pod, now: i64) {
        for key in claimants(pod).into_iter().flatten() {
            make_room(&mut self.overruns, |&time| time);
            self.overruns.insert(key, now);
        }
        self.time = now;
    }

    pub fn trusts(&self, pod: &Pod) -> bool {
        self.overruns.is_empty()
            || !claimants(pod).iter().flatten().any(|key| self.overruns.contains_key(key))
    }

    /// Adds what an earlier process stored, under the keys that this one has not met.
    pub fn absorb(&mut self, stored: Self) {
        for (own, stored) in self.tables.iter_mut().zip(stored.tables) {
            let room = MOST_KEYS.saturating_sub(own.len());
            stored.into_iter().take(room).for_each(|(key, old)| _ = own.entry(key).or_insert(old));
        }
        let room = MOST_KEYS.saturating_sub(self.overruns.len());
        self.overruns.extend(stored.overruns.into_iter().take(room));
        self.time = self.time.max(stored.time);
    }
}

fn make_room<T>(table: &mut BTreeMap<Key, T>, time: impl Fn(&T) -> i64) {
    if table.len() >= MOST_KEYS
        && let Some((&oldest, _)) = table.iter().min_by_key(|(_, value)| time(value))
    {
        table.remove(&oldest);
    }
}

/// An FNV-1a hash. It is stored, so it must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Key(u64);

impl From<Key> for String {
    fn from(Key(hash): Key) -> Self {
        format!("{hash:x}")
    }
}

impl TryFrom<String> for Key {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

impl Key {
    fn of(text: &str) -> Self {
        Self(0xcbf2_9ce4_8422_2325).text(text)
    }

    fn text(self, text: &str) -> Self {
        text.bytes().map(u64::from).fold(self, Self::number).number(0xff)
    }

    fn number(self, number: u64) -> Self {
        Self((self.0 ^ number).wrapping_mul(0x100_0000_01b3))
    }
}

/// The key that a pod shares with similar pods, for one kind of evidence. `None` if that kind does not apply to it.
fn key(kind: Evidence, pod: &Pod, members: u32) -> Option<Key> {
    // A driver and its executors share a job, and run for different times.
    let sized = |key: Key, size: fn(u64) -> u64| {
        let amounts = pod.shape.requests.iter();
        amounts.fold(key.number(size(members.max(1).into())), |key, (name, amount)| {
            key.text(name).number(size(amount))
        })
    };
    let queue = || match &pod.queue {
        QueueName::Own(name) | QueueName::Borrowed(name) | QueueName::Optional(_, name) => {
            Key::of(&pod.namespace).text(name)
        }
        QueueName::None | QueueName::OfGroup(_) => Key::of(&pod.namespace),
    };
    match kind {
        Evidence::Siblings => Some(sized(job(pod)?, |amount| amount)),
        Evidence::Template => Some(sized(template(pod)?, |amount| amount)),
        Evidence::LikeJobs => Some(sized(queue(), |amount| amount.ilog2().into())),
        Evidence::Queue => Some(queue()),
        Evidence::Cluster => pod.scheduler.as_ref().map(|_| Key(0)),
        Evidence::Stated | Evidence::Age => None,
    }
}

/// The keys under which a pod's overrun is recorded: those of its job and of its template.
fn claimants(pod: &Pod) -> [Option<Key>; 2] {
    [job(pod), template(pod)]
}

fn job(pod: &Pod) -> Option<Key> {
    let of_gang = pod
        .gang_key()
        .map(|key| Key::of(&key.group.namespace).text(&key.group.name).text(&key.instance));
    of_gang.or_else(|| Some(Key::of(&pod.controller()?.0)))
}

fn template(pod: &Pod) -> Option<Key> {
    let of_gang = pod.gang_key().map(|key| &key.group.name);
    let name = pod.owner.as_ref().map(|owner| &owner.name).or(of_gang).unwrap_or(&pod.name);
    Some(Key::of(stem(name)?).text(&pod.namespace))
}

/// A name without the endings that a CronJob, `generateName` or a script's counter or hash adds.
fn stem(name: &str) -> Option<&str> {
    let is_generated = |part: &str| {
        let is_of = |alphabet: &[u8]| part.bytes().all(|byte| alphabet.contains(&byte));
        is_of(b"0123456789")
            || (part.len() == 5 && is_of(b"bcdfghjklmnpqrstvwxz2456789"))
            || (part.len() >= 8 && is_of(b"0123456789abcdef"))
    };
    match name.rsplit_once('-') {
        Some((start, last)) if is_generated(last) => stem(start),
        None if is_generated(name) => None,
        _ => Some(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Owner, Uid};

    fn pod_of(job: &str) -> Pod {
        let owner = Owner { name: job.into(), uid: Uid(job.into()), ..Owner::default() };
        Pod { owner: Some(Arc::new(owner)), scheduler: Some("weir".into()), ..Pod::default() }
    }

    fn likely(runtimes: &Runtimes, pod: &Pod, age: i64) -> (Evidence, i64) {
        let estimate = runtimes.estimate(pod, 1, age);
        (estimate.evidence, estimate.remaining(Estimate::LIKELY))
    }

    #[test]
    fn the_closest_kin_that_ran_longer_decide() {
        let mut runtimes = Runtimes::default();
        for (job, seconds) in
            [("nightly-29001", 100), ("alpha", 900), ("beta", 900), ("gamma", 900)]
        {
            runtimes.learn(&pod_of(job), 1, seconds, 0);
        }
        assert_eq!(likely(&runtimes, &pod_of("nightly-29001"), 40), (Evidence::Siblings, 60));
        assert_eq!(likely(&runtimes, &pod_of("nightly-29002"), 40), (Evidence::Template, 60));
        assert_eq!(likely(&runtimes, &pod_of("nightly-29002"), 200), (Evidence::LikeJobs, 700));
        assert_eq!(runtimes.estimate(&pod_of("delta"), 8, 200).evidence, Evidence::Queue);
        let stranger = Pod { namespace: "other".into(), ..pod_of("delta") };
        assert_eq!(likely(&runtimes, &stranger, 200), (Evidence::Cluster, 700));
        assert_eq!(likely(&runtimes, &stranger, 2000), (Evidence::Age, 2000));
    }

    #[test]
    fn a_job_counts_once_among_other_jobs() {
        let mut runtimes = Runtimes::default();
        (0..100).for_each(|_| runtimes.learn(&pod_of("sweep"), 1, 10, 0));
        assert_eq!(runtimes.estimate(&pod_of("sweep"), 1, 0).samples(), MOST_SAMPLES);
        assert_eq!(runtimes.estimate(&pod_of("train"), 1, 0).evidence, Evidence::Age);
    }

    #[test]
    fn it_is_bounded_and_follows_a_change() {
        let mut runtimes = Runtimes::default();
        for at in 0..3000 {
            let pod = pod_of(&format!("job{at}"));
            runtimes.learn(&pod, 1, if at < 2500 { 10 } else { 500 }, at);
            runtimes.distrust(&pod, at);
        }
        assert_eq!(runtimes.size(), 3 * MOST_KEYS + 3);
        assert_eq!(runtimes.estimate(&pod_of("new"), 1, 0).remaining(Estimate::LOW), 500);
    }

    #[test]
    fn a_template_is_trusted_again_once_a_job_keeps_its_word() {
        let mut runtimes = Runtimes::default();
        let [first, second] =
            ["etl-1", "etl-2"].map(|job| Pod { runtime: Some(60), ..pod_of(job) });
        runtimes.distrust(&first, 0);
        assert_eq!(
            [&first, &second, &pod_of("other")].map(|pod| runtimes.trusts(pod)),
            [false, false, true]
        );
        runtimes.learn(&second, 1, 50, 0);
        assert_eq!([&first, &second].map(|pod| runtimes.trusts(pod)), [false, true]);
    }

    #[test]
    fn generated_endings_are_no_part_of_a_template() {
        let names =
            ["report-29123456", "train-x7k2p", "spark-pi-3f2a9c1d7e", "gpt-2-large", "17", "a-1-2"];
        let stems =
            [Some("report"), Some("train"), Some("spark-pi"), Some("gpt-2-large"), None, Some("a")];
        assert_eq!(names.map(stem), stems);
    }
}
