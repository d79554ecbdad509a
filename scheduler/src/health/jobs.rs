//! What single jobs have taught: which nodes keep rejecting them, and what their pods really use.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use model::{Advice, Text, Uid};

use super::backoff::after;

const STRIKES_TO_SHUN: u32 = 2;
const MEMORY: SignedDuration = SignedDuration::from_hours(1);
const MOST_JOBS: usize = 2000;
const MOST_NODES_PER_JOB: usize = 500;

#[derive(Default)]
pub struct Jobs {
    /// The one with the oldest news first.
    jobs: IndexMap<Uid, Job>,
    has_changed: bool,
    pub newly_shunned: Vec<(Uid, Text)>,
}

#[derive(Default)]
struct Job {
    /// By node, the rejections in a row.
    strikes: IndexMap<Text, u32>,
    real_use: BTreeMap<Text, u64>,
    forgotten: Timestamp,
}

impl Jobs {
    pub fn rejected(&mut self, job: &Uid, node: &Text, now: Timestamp) {
        let strikes = &mut self.news(job, now).strikes;
        let count = strikes.shift_remove(node).unwrap_or(0).saturating_add(1);
        strikes.insert(node.clone(), count);
        if strikes.len() > MOST_NODES_PER_JOB {
            strikes.shift_remove_index(0);
        }
        if count == STRIKES_TO_SHUN {
            self.has_changed = true;
            self.newly_shunned.push((job.clone(), node.clone()));
        }
    }

    pub fn admitted(&mut self, job: &Uid, node: &Text) {
        let strikes = self.jobs.get_mut(job).and_then(|job| job.strikes.shift_remove(node));
        self.has_changed |= strikes >= Some(STRIKES_TO_SHUN);
    }

    pub fn used(&mut self, job: &Uid, resource: &Text, amount: u64, now: Timestamp) {
        let most = self.news(job, now).real_use.entry(resource.clone()).or_default();
        *most = amount.max(*most);
        self.has_changed = true;
    }

    pub fn next_change(&self) -> Option<Timestamp> {
        self.jobs.first().map(|(_, job)| job.forgotten)
    }

    /// The advice for all jobs, if it has changed since the last call.
    pub fn new_advice(&mut self, now: Timestamp) -> Option<BTreeMap<Uid, Arc<Advice>>> {
        while self.jobs.len() > MOST_JOBS || self.next_change().is_some_and(|time| time <= now) {
            self.jobs.shift_remove_index(0);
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
        let job = Job {
            forgotten: after(now, MEMORY),
            ..self.jobs.shift_remove(uid).unwrap_or_default()
        };
        self.jobs.entry(uid.clone()).or_insert(job)
    }
}
