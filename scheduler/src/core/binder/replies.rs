//! What each reply of the API server means for a bind.

use std::time::{Duration, Instant};

use cache::Cache;
use model::{Change, Reason, Uid, VolumeTrouble};
use tracing::debug;

use super::{Binder, FIRST_BACKOFF, Reply, State, Verb};
use crate::core::failure::Failure;

/// The API server gives a write 34 seconds, whether or not its client is still there.
const SETTLING_TIME: Duration = Duration::from_secs(35);
pub const MOST_UNCLEAR_ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const READ_AGAIN: Duration = Duration::from_secs(2);

impl Binder {
    /// Returns what the reply shows of the cluster ahead of the watches, for the caller to apply.
    #[must_use]
    pub fn on_reply(
        &mut self,
        cache: &mut Cache,
        uid: &Uid,
        reply: Reply,
        now: Instant,
    ) -> Option<Change> {
        match (self.window.receive(uid, now), &reply) {
            (_, Reply::NotBound(Failure::Deferred { .. } | Failure::Unclear { .. })) => {
                self.window.reset()
            }
            _ if self.window.in_flight() == 0 && self.queue.count() == 0 => self.window.reset(),
            (Some(trip), Reply::Bound) => self.window.measure(trip),
            _ => {}
        }
        self.queue.per_node = self.window.per_node();
        let mut change = None;
        self.advance(cache, uid, reply, now, &mut change);
        change
    }

    fn advance(
        &mut self,
        cache: &mut Cache,
        uid: &Uid,
        reply: Reply,
        now: Instant,
        change: &mut Option<Change>,
    ) {
        // The watch may have been quicker than the reply.
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let failure = match reply {
            Reply::Bound | Reply::Decided => return self.enter(uid, State::Awaited),
            Reply::Unread => return self.enter(uid, State::Settling(now + READ_AGAIN)),
            Reply::Undecided => return self.back_off(cache, uid, now),
            Reply::NotBound(failure) => failure,
            Reply::Prepared => {
                let deadline = bind.asked.as_ref().map_or(now, |asked| asked.1);
                let gang = bind.awaits_permit.clone();
                let writes = bind.asked.iter().flat_map(|asked| &asked.0);
                for (claim, version) in writes.filter_map(|write| write.device_claim.as_ref()) {
                    cache.note_claim_write(claim, version);
                }
                self.enter(uid, State::Provisioning(deadline));
                self.check_volumes(cache, uid, now);
                return gang.iter().for_each(|gang| self.wake_member(gang));
            }
            Reply::NotPrepared(Failure::Refused { code, words }) if !matches!(code, 404 | 409) => {
                let mut writes = bind.asked.iter().flat_map(|asked| &asked.0);
                if writes.any(|write| write.verb == Verb::Patch) {
                    let trouble = VolumeTrouble::Refused(words.into());
                    return self.fail(cache, uid, Reason::ProvisioningFailed(trouble), now);
                }
                Failure::Refused { code, words }
            }
            Reply::Group(fresh, sequence) => {
                let pod = bind.pod.clone();
                let known =
                    pod.gang.as_ref().and_then(|member| cache.gangs().group(&member.gang.group));
                // The watch has yet to show that the group was made anew.
                if known.is_some_and(|known| known.uid != fresh.uid) {
                    return self.enter(uid, State::Retrying(now + FIRST_BACKOFF));
                }
                *change = self.on_group_read(cache, &pod, fresh, sequence);
                return self.enqueue(uid);
            }
            Reply::NoGroup(Failure::Refused { code, words }) if code != 404 => {
                Failure::Refused { code: 403, words }
            }
            // The next attempt works out afresh what is left to do.
            Reply::NotPrepared(_) | Reply::NoGroup(_) => {
                return self.enter(uid, State::Retrying(now + FIRST_BACKOFF));
            }
        };
        debug!(namespace = %bind.pod.namespace, pod = %bind.pod.name, %failure, "bind failed");
        let settled = bind.doubt.map(|(_, settled)| settled);
        let state = match &failure {
            Failure::Deferred { .. } => return self.enter(uid, State::Retrying(now)),
            Failure::Unclear { .. } => {
                let attempts = bind.doubt.map_or(0, |(attempts, _)| attempts) + 1;
                bind.doubt = Some((attempts, now + SETTLING_TIME));
                if attempts < MOST_UNCLEAR_ATTEMPTS {
                    Some(State::Retrying(now + FIRST_RETRY * (1 << (attempts - 1))))
                } else {
                    Some(State::Settling(now + SETTLING_TIME))
                }
            }
            // As a rule the watch explains a conflict long before the read is due.
            Failure::Refused { code: 404 | 409, .. } => {
                Some(State::Settling(settled.unwrap_or(now).max(now + READ_AGAIN)))
            }
            Failure::Refused { .. } => settled.map(State::Settling),
        };
        bind.failure = Some(Reason::BindFailed(failure.to_string().into()));
        match state {
            Some(state) => self.enter(uid, state),
            None => self.back_off(cache, uid, now),
        }
    }
}
