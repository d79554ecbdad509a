//! The phases of Volcano's PodGroups. Some operators create no pods while a group is Pending.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use cache::Cache;
use indexmap::IndexSet;
use model::{GangKey, GroupKey, GroupKind, Policy, Text, Uid};
use tracing::warn;

use super::failure::Failure;
use super::gangs::{has_bound_member, has_minimum_among};

const WRITES_WHEN_IDLE: usize = 8;
/// A phase is not written again within this time, whether the write failed or someone undid it.
const RETRY_TIME: Duration = Duration::from_secs(5);

/// Sets the phase of the group at `path`, if that still has this UID.
#[derive(Debug)]
pub struct PhaseWrite {
    key: GangKey,
    pub path: Text,
    pub uid: Uid,
    pub phase: &'static str,
}

#[derive(Default)]
pub struct PodGroups {
    due: IndexSet<GangKey>,
    admitted: BTreeSet<GroupKey>,
    /// The phase last sent for each group, and by time when each is looked at again.
    sent: HashMap<GangKey, (Uid, &'static str)>,
    checks: VecDeque<(Instant, GangKey)>,
    /// One write for a group at a time, so that none overtakes another.
    in_flight: BTreeSet<GangKey>,
}

impl PodGroups {
    pub fn touch(&mut self, key: &GangKey) {
        if key.group.kind == GroupKind::Volcano {
            self.due.insert(key.clone());
        }
    }

    pub fn planned(&mut self, admitted: Vec<GroupKey>) {
        let old = std::mem::replace(&mut self.admitted, admitted.into_iter().collect());
        self.due.extend(self.admitted.difference(&old).cloned().map(GangKey::of));
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.checks.front().map(|&(time, _)| time)
    }

    /// The next write that is due, if there is room for one.
    pub fn next_write(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        is_binding: bool,
        now: Instant,
    ) -> Option<PhaseWrite> {
        while let Some((_, key)) = self.checks.pop_front_if(|(time, _)| *time <= now) {
            self.sent.remove(&key);
            self.due.insert(key);
        }
        while self.in_flight.len() < if is_binding { 1 } else { WRITES_WHEN_IDLE }
            && let Some(key) = self.due.pop()
        {
            let Some(group) = cache.gangs().group(&key.group) else { continue };
            let Some(phase) = self.phase(cache, policy, &key).filter(|&phase| phase != group.phase)
            else {
                continue;
            };
            if self.in_flight.contains(&key)
                || self.sent.insert(key.clone(), (group.uid.clone(), phase))
                    == Some((group.uid.clone(), phase))
            {
                continue;
            }
            self.checks.push_back((now + RETRY_TIME, key.clone()));
            self.in_flight.insert(key.clone());
            return Some(PhaseWrite {
                key,
                path: group.path.clone(),
                uid: group.uid.clone(),
                phase,
            });
        }
        None
    }

    pub fn on_reply(&mut self, PhaseWrite { key, .. }: PhaseWrite, result: Result<(), Failure>) {
        if let Err(failure) = result
            && !matches!(failure, Failure::Refused { code: 404, .. })
        {
            warn!(namespace = %key.group.namespace, group = %key.group.name, %failure, "cannot write a PodGroup's phase");
        }
        self.in_flight.remove(&key);
        self.due.insert(key);
    }

    /// `None` if the group is not weir's, or its phase may stay as it is.
    fn phase(&self, cache: &Cache, policy: &Policy, key: &GangKey) -> Option<&'static str> {
        let gang = cache.gangs().get(key);
        let group = gang
            .group
            .filter(|group| gang.is_own() || policy.gangs.takes(key.group.kind, group))?;
        let (has_pods, has_bound) = (gang.members().next().is_some(), has_bound_member(gang));
        let is_whole = has_minimum_among(gang, |pod| pod.node.is_some());
        let is_new = matches!(&*group.phase, "" | "Pending");
        if !has_pods && gang.finished() > 0 && is_whole {
            Some("Completed")
        } else if has_bound && is_whole {
            Some("Running")
        } else if cache.memory.incomplete_gangs.get(&key.id()).is_some_and(|one| one.is_reported) {
            Some("Unknown")
        } else {
            let is_let_in =
                has_pods || group.resources.is_empty() || self.admitted.contains(&key.group);
            let waits_again = !has_bound && gang.members().any(|(pod, _)| pod.node.is_none());
            ((is_new && is_let_in) || waits_again).then_some("Inqueue")
        }
    }
}
