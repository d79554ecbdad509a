//! Advice for jobs: which nodes keep rejecting a job's pods, and what those pods really use.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use jiff::{SignedDuration, Timestamp};
use model::{Advice, Text, Uid};

use super::backoff::after;

const STRIKES_TO_SHUN: u32 = 2;
const MEMORY: SignedDuration = SignedDuration::from_hours(1);
const MOST_JOBS: usize = 2000;
const MOST_NODES_PER_JOB: usize = 500;

#[derive(Default)]
pub struct Jobs {
    /// The jobs by their controller's UID, the least recently updated first.
    jobs: LinkedHashMap<Uid, Job>,
    has_changed: bool,
    pub newly_shunned: Vec<(Uid, Text)>,
}

#[derive(Default)]
struct Job {
    /// By node, the rejections in a row.
    strikes: LinkedHashMap<Text, u32>,
    real_use: BTreeMap<Text, u64>,
    forgotten: Timestamp,
}

impl Jobs {
    pub fn rejected(&mut self, job: &Uid, node: &Text, now: Timestamp) {
        let strikes = &mut self.news(job, now).strikes;
        let count = strikes.remove(node).unwrap_or(0).saturating_add(1);
        strikes.insert(node.clone(), count);
        if strikes.len() > MOST_NODES_PER_JOB {
            strikes.pop_front();
        }
        if count == STRIKES_TO_SHUN {
            self.has_changed = true;
            self.newly_shunned.push((job.clone(), node.clone()));
        }
    }

    pub fn admitted(&mut self, job: &Uid, node: &Text) {
        let strikes = self.jobs.get_mut(job).and_then(|job| job.strikes.remove(node));
        self.has_changed |= strikes >= Some(STRIKES_TO_SHUN);
    }

    pub fn used(&mut self, job: &Uid, resource: &Text, amount: u64, now: Timestamp) {
        let most = self.news(job, now).real_use.entry(resource.clone()).or_default();
        *most = amount.max(*most);
        self.has_changed = true;
    }

    pub fn next_change(&self) -> Option<Timestamp> {
        self.jobs.front().map(|(_, job)| job.forgotten)
    }

    /// The advice for all jobs, if it has changed since the last call.
    pub fn new_advice(&mut self, now: Timestamp) -> Option<BTreeMap<Uid, Arc<Advice>>> {
        while self.jobs.len() > MOST_JOBS || self.next_change().is_some_and(|time| time <= now) {
            self.jobs.pop_front();
            self.has_changed = true;
        }
        let advise = |(uid, job): (&Uid, &Job)| {
            let shunned = job.strikes.iter().filter(|&(_, &count)| count >= STRIKES_TO_SHUN);
            let advice = Advice {
                shunned: shunned.map(|(node, _)| node.clone()).collect(),
                real_use: job.real_use.clone().into_iter().collect(),
            };
            (advice != Advice::default()).then(|| (uid.clone(), Arc::new(advice)))
        };
        std::mem::take(&mut self.has_changed).then(|| self.jobs.iter().filter_map(advise).collect())
    }

    fn news(&mut self, uid: &Uid, now: Timestamp) -> &mut Job {
        let job =
            Job { forgotten: after(now, MEMORY), ..self.jobs.remove(uid).unwrap_or_default() };
        self.jobs.entry(uid.clone()).or_insert(job)
    }
}
