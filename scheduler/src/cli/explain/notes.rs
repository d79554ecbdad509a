//! What the owner of some pods should know, whether or not they wait.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{Pod, QueueName};

use super::{Answer, Facts};

impl Facts {
    pub(super) fn add_notes(&self, answer: &mut Answer, pods: &[Arc<Pod>]) {
        let notes = self
            .ignored_queue(&pods[0])
            .into_iter()
            .chain(self.fragility(pods))
            .chain(self.failing_jobs(pods));
        let notes = Vec::from_iter(notes);
        answer.add("notes", &notes, "Note", notes.clone());
    }

    fn ignored_queue(&self, pod: &Pod) -> Option<String> {
        let name = match &pod.queue {
            QueueName::Optional(key, name)
                if !self.policy.queue_labels.iter().any(|label| label == key) =>
            {
                return Some(format!(
                    "Its queue name {name} is ignored, because the config's queueLabels do not list {key}."
                ));
            }
            QueueName::Optional(_, name) | QueueName::Borrowed(name) => name,
            QueueName::OfGroup(key) => self.cache.gangs().group(key)?.queue.as_ref()?,
            QueueName::None | QueueName::Own(_) => return None,
        };
        (self.policy.queues.is_empty() && name != "default")
            .then(|| format!("Its queue name {name} is ignored, because the config has no queues."))
    }

    fn fragility(&self, pods: &[Arc<Pod>]) -> Option<String> {
        let fatal = (1..=pods.len() as u32).find(|&lost| self.cache.fails_job(&pods[0], lost));
        let fatal = fatal.filter(|_| self.policy.preemption.enabled)?;
        Some(format!(
            "Its Job fails if {fatal} pod(s) are preempted. A podFailurePolicy that ignores DisruptionTarget prevents that."
        ))
    }

    /// The Jobs that the evictions for these pods would make fail.
    fn failing_jobs(&self, pods: &[Arc<Pod>]) -> Vec<String> {
        let uids = BTreeSet::from_iter(pods.iter().map(|pod| &pod.uid));
        let own = self
            .plan
            .preemptions
            .iter()
            .filter(|one| one.nominees.iter().any(|(pod, _)| uids.contains(&pod.uid)));
        let victims = own.flat_map(|one| one.victims.iter().map(move |(pod, _)| (one, pod)));
        let jobs = victims.filter_map(|(one, pod)| {
            let job = pod.owner.as_ref().filter(|owner| one.failing_jobs.contains(&owner.uid))?;
            Some((&pod.namespace, &job.name))
        });
        let jobs = BTreeSet::from_iter(jobs).into_iter();
        jobs.map(|(namespace, name)| {
            format!("The evictions for it make the Job {namespace}/{name} fail.")
        })
        .collect()
    }
}
