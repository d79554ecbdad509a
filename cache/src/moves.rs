//! Pods that are moved: whether their controller replaces them, and the room that is kept for the replacement.

use model::{Move, Pod, Relocation, Resources, Retries, Text, Uid};

use crate::Cache;

/// For how many seconds after a moved pod's grace period its new room is kept.
const REPLACEMENT_TIME: i64 = 120;

impl Cache {
    /// How many pods of its controller may be evicted at once, so that each is replaced and nothing fails.
    /// A Job keeps one retry for a failure of its own.
    pub fn evictions_survived(&self, pod: &Pod) -> u32 {
        let kind = pod.owner.as_deref().map(|owner| (&*owner.api_version, &*owner.kind));
        if matches!(
            kind,
            Some(("apps/v1", "ReplicaSet" | "StatefulSet") | ("v1", "ReplicationController"))
        ) {
            return u32::MAX;
        }
        self.job_of(pod).map_or(0, |job| match job.retries {
            Retries::Unlimited => u32::MAX,
            Retries::InAll(left) | Retries::OfEachPod(left) => left.saturating_sub(1),
        })
    }

    /// Whether a pod's Job fails for good if it loses so many pods.
    pub fn fails_job(&self, pod: &Pod, lost: u32) -> bool {
        lost > 0
            && self.job_of(pod).is_some_and(|job| match job.retries {
                Retries::Unlimited => false,
                Retries::InAll(left) => lost > left,
                Retries::OfEachPod(left) => left == 0,
            })
    }

    pub(crate) fn begin_move(
        &mut self,
        pod: &Pod,
        Relocation { node, queue }: Relocation,
        now: i64,
    ) {
        let controller = pod.controller().cloned().unwrap_or_default();
        let requests =
            pod.shape.requests.iter().map(|(name, amount)| (name.clone(), amount)).collect();
        let until = now.saturating_add(REPLACEMENT_TIME);
        self.memory
            .moves
            .insert(pod.uid.clone(), Move { controller, queue, node, requests, until });
    }

    /// Updates the moves for a pod from the watch. A moved pod that terminates extends the time for which room is kept,
    /// and a replacement is nominated for that room.
    pub(crate) fn follow_moves(&mut self, pod: &mut Pod) {
        if let Some((kept, gone_by)) = self.memory.moves.get_mut(&pod.uid).zip(pod.gone_by) {
            kept.until = kept.until.max(gone_by.saturating_add(REPLACEMENT_TIME));
        }
        // A pod that lacks its claims cannot start, and so would not keep its nomination.
        let is_ready = |pod: &Pod| pod.claims().iter().all(|claim| claim.key.is_some());
        let was_ready = || self.pod(&pod.uid).is_some_and(|(old, _)| is_ready(old));
        if !self.memory.moves.is_empty() && is_ready(pod) && !was_ready() {
            self.hand_over_room(pod);
        }
    }

    /// Finds the replacements that were created while no weir was watching.
    pub(crate) fn resume_moves(&mut self) {
        let pods = self.backlog.sets().flat_map(|(_, set)| set.pods());
        let is_replacement = |pod: &Pod| self.move_for(pod).is_some();
        let mut pods =
            Vec::from_iter(pods.filter(|pod| is_replacement(pod)).map(|pod| Pod::clone(pod)));
        pods.sort_by(|a, b| b.seniority().cmp(&a.seniority()));
        for mut pod in pods {
            self.hand_over_room(&mut pod);
            self.edit_pod(&pod.uid, |old| old.nominated = pod.nominated);
        }
    }

    /// Nominates a pod for the room that is kept for it, if there is any.
    fn hand_over_room(&mut self, pod: &mut Pod) {
        if let Some(kept) =
            self.move_for(pod).cloned().and_then(|uid| self.memory.moves.remove(&uid))
        {
            pod.nominated = Some(kept.node);
            self.memory.moved.insert(pod.uid.clone());
        }
    }

    fn move_for(&self, pod: &Pod) -> Option<&Uid> {
        let is_its = |kept: &Move| {
            let requests = &pod.declared().requests;
            // The cache may not have counted its devices yet.
            let is_counted = |name: &Text| {
                requests.get(name) == 0 && pod.devices.is_some() && Resources::is_extended(name)
            };
            let declared = kept.requests.iter().filter(|(name, _)| !is_counted(name));
            pod.controller() == Some(&kept.controller)
                && requests.iter().eq(declared.map(|(name, &amount)| (name, amount)))
        };
        let waits = pod.node.is_none() && pod.nominated.is_none() && pod.scheduler.is_some();
        self.memory.moves.iter().find(|(_, kept)| waits && is_its(kept)).map(|(uid, _)| uid)
    }
}
