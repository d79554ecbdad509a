//! What each reply of the API server means for a bind.

use std::time::{Duration, Instant};

use model::{Cluster, Reason, Uid, VolumeTrouble};
use tracing::debug;

use super::{Binder, FIRST_REST, Phase, Reply};
use crate::api::Failure;

/// The API server gives a write 34 seconds, whether or not its client is still there.
const SETTLING_TIME: Duration = Duration::from_secs(35);
pub const MOST_UNCLEAR_ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const READ_AGAIN: Duration = Duration::from_secs(2);

impl Binder {
    pub fn on_reply(&mut self, cluster: &mut Cluster, uid: &Uid, reply: Reply, now: Instant) {
        // The watch may have been quicker than the reply.
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let failure = match reply {
            Reply::Bound | Reply::Decided => return self.enter(uid, Phase::Awaited),
            Reply::Unread => return self.enter(uid, Phase::Settling(now + READ_AGAIN)),
            Reply::Undecided => return self.rest(cluster, uid, now),
            Reply::NotBound(failure) => failure,
            Reply::Prepared => {
                let deadline = bind.asked.as_ref().map_or(now, |asked| asked.1);
                let gang = bind.party.clone();
                self.enter(uid, Phase::Provisioning(deadline));
                self.check_volumes(cluster, uid, now);
                return gang.iter().for_each(|gang| self.rouse(gang));
            }
            Reply::NotPrepared(Failure::Refused { code, words }) if !matches!(code, 404 | 409) => {
                return self.lose_volumes(cluster, uid, VolumeTrouble::Refused(words.into()), now);
            }
            Reply::Group(fresh, turn) => {
                let pod = bind.pod.clone();
                let known =
                    pod.gang.as_ref().and_then(|member| cluster.gangs().group(&member.gang.group));
                // The watch has yet to show that the group was made anew.
                if known.is_some_and(|known| known.uid != fresh.uid) {
                    return self.enter(uid, Phase::Retrying(now + FIRST_REST));
                }
                self.vouch(cluster, &pod, fresh, turn);
                return self.enqueue(uid);
            }
            Reply::NoGroup(Failure::Refused { code, words }) if code != 404 => {
                Failure::Refused { code: 403, words }
            }
            // The next turn works out afresh what is left to do.
            Reply::NotPrepared(_) | Reply::NoGroup(_) => {
                return self.enter(uid, Phase::Retrying(now + FIRST_REST));
            }
        };
        debug!(namespace = %bind.pod.namespace, pod = %bind.pod.name, %failure, "bind failed");
        let settled = bind.doubt.map(|(_, settled)| settled);
        let phase = match &failure {
            Failure::Deferred { .. } => return self.enter(uid, Phase::Retrying(now)),
            Failure::Unclear { .. } => {
                let attempts = bind.doubt.map_or(0, |(attempts, _)| attempts) + 1;
                bind.doubt = Some((attempts, now + SETTLING_TIME));
                if attempts < MOST_UNCLEAR_ATTEMPTS {
                    Some(Phase::Retrying(now + FIRST_RETRY * (1 << (attempts - 1))))
                } else {
                    Some(Phase::Settling(now + SETTLING_TIME))
                }
            }
            // As a rule the watch explains a conflict long before the read is due.
            Failure::Refused { code: 404 | 409, .. } => {
                Some(Phase::Settling(settled.unwrap_or(now).max(now + READ_AGAIN)))
            }
            Failure::Refused { .. } => settled.map(Phase::Settling),
        };
        bind.failure = Some(Reason::BindFailed(failure.to_string().into()));
        match phase {
            Some(phase) => self.enter(uid, phase),
            None => self.rest(cluster, uid, now),
        }
    }
}
