//! Watches over gangs after their binds: reports one that stays under its minimum, and releases
//! its pods if it never ran. It does no I/O and is told the time.
//!
//! ```text
//! Unstarted --- its minimum is bound ---> Bound --- and admitted ---> Ran
//!     ^------- a kubelet rejects one -------/
//! ```
//!
//! Deleting a pod that has done work cannot be undone, so a gang that is first seen with bound pods
//! counts as having run unless something proves that it has not.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use model::{Change, Cluster, Gang, GangKey, Notice, Pod, Policy, Release, Stall};

/// One gang's release may be all that another needs, so the next waits for its pods to go, for at
/// most so many seconds.
const RELEASE_TIME: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Past {
    Unstarted,
    Bound,
    Ran,
}

#[derive(Default)]
pub struct Keeper {
    pasts: HashMap<GangKey, Past>,
    /// Those that have a [`Stall`] in the cluster's memory.
    stalled: BTreeSet<GangKey>,
    releasing: Option<(GangKey, i64)>,
}

#[derive(Default)]
pub struct Verdicts {
    pub reported: Vec<GangKey>,
    pub notices: Vec<(Arc<Pod>, Notice)>,
    pub releases: Vec<(Arc<Pod>, Notice)>,
    pub wake: Option<i64>,
}

impl Keeper {
    /// Learns from a change that the cluster is about to apply.
    pub fn observe(&mut self, cluster: &Cluster, change: &Change) {
        let is_loss = !matches!(change, Change::Pod(pod) if !pod.terminating);
        let lost = change.pod().filter(|_| is_loss).and_then(|uid| cluster.pod(uid));
        let Some(key) = lost.and_then(|(pod, _)| Some(&pod.gang.as_ref()?.gang)) else { return };
        let is_rejection = matches!(change, Change::PodFailed(failure) if failure.message.starts_with("Pod was rejected"));
        match self.pasts.get_mut(key) {
            Some(past @ Past::Bound) if is_rejection => *past = Past::Unstarted,
            // A slow watch can bring a gang's binds and its first loss at once.
            Some(past @ Past::Unstarted)
                if !is_rejection && cluster.gangs().get(key).is_whole() =>
            {
                *past = Past::Bound
            }
            _ => {}
        }
    }

    /// Catches up with a gang that has changed.
    pub fn review(&mut self, cluster: &mut Cluster, key: &GangKey, now: i64) {
        let gang = cluster.gangs().get(key);
        let stored = (!cluster.memory.stalls.is_empty())
            .then(|| cluster.memory.stalls.get(&key.id()))
            .flatten()
            .copied();
        let is_bound = |pod: &Pod| pod.node.is_some();
        let has_bound = gang.placed().any(|(pod, _)| is_bound(pod));
        let past = match self.pasts.get(key) {
            _ if !gang.is_own() => None,
            _ if !has_bound && gang.succeeded() == 0 => Some(Past::Unstarted),
            _ if gang.is_whole_among(|pod| pod.admitted) => Some(Past::Ran),
            Some(Past::Unstarted) if gang.is_whole_among(is_bound) => Some(Past::Bound),
            Some(&past) => Some(past),
            None if stored.map_or_else(|| was_cut_short(gang), |stall| stall.never_ran) => {
                Some(Past::Unstarted)
            }
            None => Some(Past::Ran),
        };
        match past {
            Some(past) => self.pasts.insert(key.clone(), past),
            None => self.pasts.remove(key),
        };

        // Binds that are under way start no stall, and end none.
        let lacks = |counts: &dyn Fn(&Pod) -> bool| {
            gang.lack_among(counts).is_some_and(|lack| lack.pods > 0)
        };
        if past.is_some() && has_bound && lacks(&is_bound) && (stored.is_some() || lacks(&|_| true))
        {
            let stall =
                stored.unwrap_or(Stall { since: now, never_ran: false, is_reported: false });
            let stall = Stall {
                since: stall.since.min(now),
                never_ran: past == Some(Past::Unstarted),
                ..stall
            };
            cluster.memory.stalls.insert(key.id(), stall);
            self.stalled.insert(key.clone());
        } else if stored.is_some() {
            cluster.memory.stalls.remove(&key.id());
            self.stalled.remove(key);
        }
    }

    /// Catches up with all gangs, and drops what is stored of those that are no more.
    pub fn review_all(&mut self, cluster: &mut Cluster, now: i64) {
        for key in cluster.gangs().keys().cloned().collect::<Vec<_>>() {
            self.review(cluster, &key, now);
        }
        let ids: BTreeSet<_> = self.stalled.iter().map(GangKey::id).collect();
        cluster.memory.stalls.retain(|id, _| ids.contains(id));
    }

    /// Judges the gangs whose time is up. The last plan must still hold: it has mended what it could.
    pub fn judge(&mut self, cluster: &mut Cluster, policy: &Policy, now: i64) -> Verdicts {
        let mut verdicts = Verdicts::default();
        self.releasing.take_if(|(key, until)| {
            *until <= now || !cluster.gangs().get(key).members().any(|(_, node)| node.is_some())
        });
        let mut wakes = Vec::from_iter(self.releasing.as_ref().map(|(_, until)| *until));
        // The latest first, as it has least to lose.
        let mut due = BTreeMap::new();
        for key in &self.stalled {
            let Some(&stall) = cluster.memory.stalls.get(&key.id()) else { continue };
            let timeout = cluster.gangs().get(key).group.and_then(|group| group.timeout);
            match stall.since.saturating_add(timeout.unwrap_or(policy.gangs.mend_timeout)) {
                time if time > now => wakes.push(time),
                _ => _ = due.insert((-stall.since, key), stall),
            }
        }
        for ((_, key), stall) in due {
            let gang = cluster.gangs().get(key);
            let Some(lack) = gang.lack().filter(|lack| lack.pods > 0) else { continue };
            let name = key.group.name.clone();
            if !stall.is_reported {
                let present = gang.present();
                let notice = Notice::GangIncomplete {
                    gang: name.clone(),
                    present,
                    minimum: present + lack.pods,
                    seconds: now - stall.since,
                };
                verdicts
                    .notices
                    .extend(gang.placed().map(|(pod, _)| (pod.clone(), notice.clone())));
                verdicts.reported.push(key.clone());
            }
            let is_allowed = match policy.gangs.release {
                Release::None => false,
                Release::NeverStarted => stall.never_ran,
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
            cluster.memory.stalls.insert(key.id(), Stall { is_reported: true, ..stall });
        }
        verdicts.wake = wakes.into_iter().min();
        verdicts
    }

    /// How many gangs wait to start, are under their minimum, and have started.
    pub fn counts(&self) -> [usize; 3] {
        let whole = self.pasts.iter().filter(|(key, _)| !self.stalled.contains(key));
        let (waiting, started): (Vec<_>, Vec<_>) =
            whole.partition(|(_, past)| **past == Past::Unstarted);
        [waiting.len(), self.stalled.len(), started.len()]
    }
}

/// Whether a gang's first start left a link to a pod that is still not bound.
fn was_cut_short(gang: Gang<'_>) -> bool {
    let links: Vec<_> = gang.members().filter_map(|(pod, _)| pod.start_link.as_deref()).collect();
    let unbound: BTreeSet<_> =
        gang.members().filter(|(pod, _)| pod.node.is_none()).map(|(pod, _)| &pod.uid).collect();
    links.iter().all(|link| link.attempt == 1)
        && links.iter().any(|link| unbound.contains(&link.next))
}
