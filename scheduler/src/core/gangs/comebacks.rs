//! What is kept for a gang that has no running pods and may get some again: the room of one that has
//! failed as a whole, and the finished members of one whose last pod awaits its retry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache::{Cache, Returning};
use model::{Change, GangKey, Pod, Text, Usage};

/// How many seconds a failed gang's room is kept. A Job waits for ten before it replaces its first failed pod.
const RETURN_TIME: i64 = 30;
/// Members that end within this many seconds of another's failure count as part of the same failure.
const FAILURE_TIME: i64 = 120;
/// How many seconds the finished members of a gang without pods are kept. A Job retries within six minutes.
const MEMORY_TIME: i64 = 3600;

#[derive(Default)]
pub struct Comebacks {
    /// The members that each gang has lost since one of them failed, and when that was.
    losses: BTreeMap<GangKey, (i64, Vec<Arc<Pod>>)>,
    expiries: BTreeSet<(i64, Kept)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Kept {
    Room(GangKey),
    /// The finished members of the gang with this id.
    Members(Text),
}

impl Comebacks {
    /// Records the loss of a member of a gang that has run, before the cache applies the change that ends the pod.
    pub fn note_loss(&mut self, cache: &Cache, pod: &Arc<Pod>, change: &Change, now: i64) {
        let Some(key) = pod.gang_key().filter(|_| pod.node.is_some() && !pod.is_leaving()) else {
            return;
        };
        if self.losses.get(key).is_some_and(|(since, _)| since + FAILURE_TIME < now) {
            self.losses.remove(key);
        }
        let is_retried = pod.owner.is_some() && !cache.fails_job(pod, 1);
        match (change, self.losses.get_mut(key)) {
            (Change::PodSucceeded(_), _) => {}
            (_, Some((_, lost))) => lost.push(pod.clone()),
            (Change::PodFailed(_), None) if is_retried => {
                _ = self.losses.insert(key.clone(), (now, vec![pod.clone()]))
            }
            _ => {}
        }
    }

    pub fn reconcile(&mut self, cache: &mut Cache, key: &GangKey, now: i64) {
        cache.review_attempt(key);
        let gang = cache.gangs().get(key);
        let (is_running, is_whole) = (gang.placed_count() > 0, gang.is_whole());
        if !cache.memory.finished.is_empty()
            && gang.members().next().is_none()
            && cache.memory.finished.contains_key(&key.id())
        {
            self.time_members(key.id(), now);
        }
        if is_running {
            cache.set_returning(key, None);
        }
        if (is_whole || !is_running)
            && let Some((_, lost)) = self.losses.remove(key).filter(|_| !is_whole)
        {
            // The gang's room is free only once its terminating pods have gone, so the time counts from then.
            let leaving = cache.gangs().get(key).members().filter_map(|(pod, _)| pod.gone_by).max();
            let until = leaving.unwrap_or(now).clamp(now, now + RETURN_TIME) + RETURN_TIME;
            let mut resources = Usage::default();
            lost.iter().for_each(|pod| resources.add(&pod.shape.requests));
            cache.set_returning(
                key,
                Some(Returning {
                    member: lost[0].clone(),
                    resources: resources.resources(),
                    until,
                }),
            );
            self.expiries.insert((until, Kept::Room(key.clone())));
        }
    }

    /// Starts the expiry timers of all finished members in a memory that has just been restored.
    pub fn time_remembered(&mut self, cache: &Cache, now: i64) {
        cache.memory.finished.keys().for_each(|id| self.time_members(id.clone(), now));
    }

    pub fn next_expiry(&self) -> Option<i64> {
        self.expiries.first().map(|&(time, _)| time)
    }

    pub fn expire(&mut self, cache: &mut Cache, now: i64) {
        while self.next_expiry().is_some_and(|time| time <= now) {
            match self.expiries.pop_first() {
                Some((_, Kept::Room(key)))
                    if cache.returning(&key).is_some_and(|one| one.until <= now) =>
                {
                    cache.set_returning(&key, None)
                }
                Some((_, Kept::Members(id))) => cache.forget_idle_attempt(&id),
                _ => {}
            }
        }
    }

    fn time_members(&mut self, id: Text, now: i64) {
        let kept = Kept::Members(id);
        self.expiries.retain(|(_, other)| *other != kept);
        self.expiries.insert((now + MEMORY_TIME, kept));
    }
}
