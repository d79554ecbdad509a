//! When pods end: by what they state, and by what other pods have shown.

use model::{Estimate, Group, Pod};

use crate::{Cache, Delta};

impl Cache {
    /// Whether any Job has a deadline, so that a pod can have an end without stating a runtime.
    pub fn has_deadlines(&self) -> bool {
        self.jobs_with_deadline > 0
    }

    /// The Job that controls a pod, if it is known.
    pub fn job_of(&self, pod: &Pod) -> Option<&Group> {
        self.gangs.job_of(pod)
    }

    /// When the Job of a pod reaches its deadline. One that has not started is taken to start at `now`.
    pub fn deadline_of(&self, pod: &Pod, now: i64) -> Option<i64> {
        let (seconds, since) = self.has_deadlines().then(|| self.job_of(pod))??.deadline?;
        Some(since.or(pod.started).unwrap_or(now).saturating_add(seconds))
    }

    /// When a pod will have ended, by its Job's deadline, or by its own runtime unless that has proved
    /// false. One that has not started is taken to start at `now`.
    pub fn end_of(&self, pod: &Pod, now: i64) -> Option<i64> {
        let runtime = pod.runtime.filter(|_| self.memory.runtimes.trusts(pod));
        let own = runtime.map(|seconds| pod.started.unwrap_or(now).saturating_add(seconds));
        let evicted = pod.is_being_evicted.then_some(now);
        [pod.gone_by.or(evicted), own, self.deadline_of(pod, now)].into_iter().flatten().min()
    }

    /// How much longer a pod will run. A stated end wins over learned runtimes, until the pod has overrun it.
    pub fn estimate(&self, pod: &Pod, now: i64) -> Estimate {
        match self.end_of(pod, now).filter(|_| !pod.has_overrun(now)) {
            // A pod that is a little late is likely to end soon.
            Some(end) => Estimate::stated(end.saturating_sub(now).saturating_abs()),
            None => self.memory.runtimes.estimate(pod, self.members(pod), pod.age(now)),
        }
    }

    /// Learns from a pod that ends now.
    pub fn learn_runtime(&mut self, pod: &Pod, now: i64) {
        let members = self.members(pod);
        self.memory.runtimes.learn(pod, members, pod.age(now), now);
    }

    /// Notes that the stated runtime of a pod has proved false.
    pub fn distrust(&mut self, pod: &Pod, now: i64) {
        self.memory.runtimes.distrust(pod, now);
        self.deltas.push(Delta::Deadline);
    }

    fn members(&self, pod: &Pod) -> u32 {
        pod.gang_key().and_then(|key| self.gangs.get(key).minimum()).unwrap_or(1)
    }
}
