//! The gang controller watches over gangs after their binds: it reports one that stays under its
//! minimum, and releases its pods if it never ran. It does no I/O and is told the time.
//!
//! ```text
//! Unstarted --- its minimum is bound ---> Bound --- and admitted ---> Ran
//!     ^------- a kubelet rejects one -------/
//! ```
//!
//! Deleting a pod that has done work cannot be undone, so a gang that is first seen with bound pods
//! counts as having run unless something proves that it has not.

mod comebacks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cache::{Cache, Gang};
use comebacks::Comebacks;
use model::{Change, GangKey, IncompleteGang, Notice, Pod, Policy, Release};

/// Releasing one gang may free all that another needs, so the next release waits up to this many seconds for the pods
/// of the last to go.
const RELEASE_TIME: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lifecycle {
    Unstarted,
    Bound,
    Ran,
}

#[derive(Default)]
pub struct GangController {
    lifecycles: HashMap<GangKey, Lifecycle>,
    /// The gangs under their minimum, each of which has an [`IncompleteGang`] in the cache's memory.
    incomplete: BTreeSet<GangKey>,
    releasing: Option<(GangKey, i64)>,
    comebacks: Comebacks,
    /// When [`GangController::check_timeouts`] must next be called.
    next_check: Option<i64>,
}

#[derive(Default)]
pub struct Verdicts {
    pub reported: Vec<GangKey>,
    pub notices: Vec<(Arc<Pod>, Notice)>,
    pub releases: Vec<(Arc<Pod>, Notice)>,
}

impl GangController {
    /// Learns from a change that the cache is about to apply.
    pub fn observe(&mut self, cache: &Cache, change: &Change, now: i64) {
        let is_loss = !matches!(change, Change::Pod(pod) if !pod.terminating);
        let lost = change.pod().filter(|_| is_loss).and_then(|uid| cache.pod(uid));
        let Some(key) = lost.and_then(|(pod, _)| Some(&pod.gang.as_ref()?.gang)) else { return };
        let is_rejection = matches!(change, Change::PodFailed(failure) if failure.message.starts_with("Pod was rejected"));
        if let Some((pod, _)) =
            lost.filter(|_| !is_rejection && self.lifecycles.get(key) == Some(&Lifecycle::Ran))
        {
            self.comebacks.note_loss(cache, pod, change, now);
        }
        match self.lifecycles.get_mut(key) {
            Some(lifecycle @ Lifecycle::Bound) if is_rejection => *lifecycle = Lifecycle::Unstarted,
            // A slow watch can bring a gang's binds and its first loss at once.
            Some(lifecycle @ Lifecycle::Unstarted)
                if !is_rejection && cache.gangs().get(key).is_whole() =>
            {
                *lifecycle = Lifecycle::Bound
            }
            _ => {}
        }
    }

    /// Catches up with a gang that has changed.
    pub fn reconcile(&mut self, cache: &mut Cache, key: &GangKey, now: i64) {
        self.comebacks.reconcile(cache, key, now);
        let gang = cache.gangs().get(key);
        let stored = (!cache.memory.incomplete_gangs.is_empty())
            .then(|| cache.memory.incomplete_gangs.get(&key.id()))
            .flatten()
            .copied();
        let is_bound = |pod: &Pod| pod.node.is_some();
        let has_bound = has_bound_member(gang);
        let lifecycle = match self.lifecycles.get(key) {
            _ if !gang.is_own() => None,
            _ if !has_bound && gang.finished() == 0 => Some(Lifecycle::Unstarted),
            _ if has_minimum_among(gang, |pod| pod.admitted) => Some(Lifecycle::Ran),
            Some(Lifecycle::Unstarted) if has_minimum_among(gang, is_bound) => {
                Some(Lifecycle::Bound)
            }
            Some(&lifecycle) => Some(lifecycle),
            None if stored.map_or_else(|| was_cut_short(gang), |record| record.never_ran) => {
                Some(Lifecycle::Unstarted)
            }
            None => Some(Lifecycle::Ran),
        };
        match lifecycle {
            Some(lifecycle) => self.lifecycles.insert(key.clone(), lifecycle),
            None => self.lifecycles.remove(key),
        };

        // Binds that are under way make no gang incomplete, and complete none.
        let is_incomplete = || {
            gang.minimum().is_some()
                && (stored.is_some() || !gang.is_whole())
                && !has_minimum_among(gang, is_bound)
        };
        if lifecycle.is_some() && has_bound && is_incomplete() {
            let record = stored.unwrap_or(IncompleteGang {
                since: now,
                never_ran: false,
                is_reported: false,
            });
            let record = IncompleteGang {
                since: record.since.min(now),
                never_ran: lifecycle == Some(Lifecycle::Unstarted),
                ..record
            };
            cache.set_incomplete(key, Some(record));
            self.incomplete.insert(key.clone());
        } else if stored.is_some() {
            cache.set_incomplete(key, None);
            self.incomplete.remove(key);
        } else if self.releasing.as_ref().is_none_or(|(releasing, _)| releasing != key) {
            // The timeout check reads only incomplete gangs and the one being released, so this change needs none.
            return;
        }
        self.check_soon();
    }

    /// Catches up with all gangs, and drops what is stored of those that are no more. The planner must
    /// be made anew afterwards.
    pub fn reconcile_all(&mut self, cache: &mut Cache, now: i64) {
        for key in cache.gangs().keys().cloned().collect::<Vec<_>>() {
            self.reconcile(cache, &key, now);
        }
        let ids: BTreeSet<_> = self.incomplete.iter().map(GangKey::id).collect();
        cache.memory.incomplete_gangs.retain(|id, _| ids.contains(id));
        self.comebacks.time_remembered(cache, now);
    }

    /// When something that is kept for a gang to come back is next given up.
    pub fn next_expiry(&self) -> Option<i64> {
        self.comebacks.next_expiry()
    }

    pub fn expire(&mut self, cache: &mut Cache, now: i64) {
        self.comebacks.expire(cache, now);
    }

    pub fn next_check(&self) -> Option<i64> {
        self.next_check
    }

    /// Makes a check of the timeouts due, because something that it reads has changed.
    pub fn check_soon(&mut self) {
        self.next_check = Some(i64::MIN);
    }

    /// Reports or releases the gangs that have been under their minimum for too long. A round must have run first, to
    /// place what members it could.
    pub fn check_timeouts(&mut self, cache: &mut Cache, policy: &Policy, now: i64) -> Verdicts {
        let mut verdicts = Verdicts::default();
        self.releasing.take_if(|(key, until)| {
            *until <= now || !cache.gangs().get(key).members().any(|(_, node)| node.is_some())
        });
        let mut wakes = Vec::from_iter(self.releasing.as_ref().map(|(_, until)| *until));
        // The gang that became incomplete last goes first, as it has least to lose.
        let mut due = BTreeMap::new();
        for key in &self.incomplete {
            let Some(&record) = cache.memory.incomplete_gangs.get(&key.id()) else { continue };
            let timeout = cache.gangs().get(key).group.and_then(|group| group.timeout);
            match record.since.saturating_add(timeout.unwrap_or(policy.gangs.mend_timeout)) {
                time if time > now => wakes.push(time),
                _ => _ = due.insert((-record.since, key), record),
            }
        }
        for ((_, key), record) in due {
            let gang = cache.gangs().get(key);
            let Some(missing) = gang.missing().filter(|missing| missing.pods > 0) else { continue };
            let name = key.group.name.clone();
            if !record.is_reported {
                let present = gang.present();
                let notice = Notice::GangIncomplete {
                    gang: name.clone(),
                    present,
                    minimum: present + missing.pods,
                    seconds: now - record.since,
                };
                verdicts
                    .notices
                    .extend(gang.placed().map(|(pod, _)| (pod.clone(), notice.clone())));
                verdicts.reported.push(key.clone());
            }
            let is_allowed = match policy.gangs.release {
                Release::None => false,
                Release::NeverStarted => record.never_ran,
                Release::All => true,
            };
            let is_mending = gang.members().any(|(pod, node)| {
                pod.node.is_none() && (node.is_some() || pod.nominated.is_some())
            });
            if is_allowed && !is_mending && self.releasing.is_none() {
                let own = gang.placed().filter(|(pod, _)| pod.scheduler.is_some());
                let notice = |node: &model::Text| Notice::GangReleased {
                    gang: name.clone(),
                    node: node.clone(),
                };
                verdicts.releases.extend(own.map(|(pod, node)| (pod.clone(), notice(node))));
                self.releasing =
                    (!verdicts.releases.is_empty()).then(|| (key.clone(), now + RELEASE_TIME));
            }
            cache.set_incomplete(key, Some(IncompleteGang { is_reported: true, ..record }));
        }
        self.next_check = wakes.into_iter().min();
        verdicts
    }

    /// How many gangs wait to start, are under their minimum, and have started.
    pub fn counts(&self) -> [usize; 3] {
        let whole = self.lifecycles.iter().filter(|(key, _)| !self.incomplete.contains(key));
        let waiting = whole.filter(|(_, lifecycle)| **lifecycle == Lifecycle::Unstarted).count();
        [waiting, self.incomplete.len(), self.lifecycles.len() - self.incomplete.len() - waiting]
    }
}

pub fn has_bound_member(gang: Gang<'_>) -> bool {
    gang.placed_count() > 0 && gang.placed().any(|(pod, _)| pod.node.is_some())
}

/// Whether a gang is whole if only the placed members that `counts` picks are there. This is asked
/// after each bind of a large gang, so it stops at the first member too many that does not count.
pub fn has_minimum_among(gang: Gang<'_>, counts: impl Fn(&Pod) -> bool) -> bool {
    let spare = gang.minimum().and_then(|minimum| gang.present().checked_sub(minimum));
    let mut absent = gang.placed().filter(|(pod, _)| !counts(pod));
    spare.is_some_and(|spare| absent.nth(spare as usize).is_none()) && gang.is_whole_among(&counts)
}

/// Whether a gang's first start left a link to a pod that is still not bound.
fn was_cut_short(gang: Gang<'_>) -> bool {
    let links: Vec<_> = gang.members().filter_map(|(pod, _)| pod.start_link.as_deref()).collect();
    let unbound: BTreeSet<_> =
        gang.members().filter(|(pod, _)| pod.node.is_none()).map(|(pod, _)| &pod.uid).collect();
    links.iter().all(|link| link.attempt == 1)
        && links.iter().any(|link| unbound.contains(&link.next))
}
