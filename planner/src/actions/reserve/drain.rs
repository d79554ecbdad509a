//! How long the nodes of a hold will take to drain, and what that costs.

use model::{Estimate, Evidence, NodeId, Resources};

use crate::collections::sorted;
use crate::index::running::RunningPod;
use crate::job::Job;
use crate::placement::victims::ending::Ending;
use crate::state::disruptions::is_leaving_soon;
use crate::state::transaction::{Checkpoint, Due, Transaction};
use crate::timeline::SOMEDAY;

/// How many seconds a job must have waited for each second that its hold would idle the whole cluster. The factor is
/// lower when runtimes are stated, since backfill fills most such room and hardly any other.
const WAIT_IF_STATED: f64 = 1.0;
const WAIT_IF_ESTIMATED: f64 = 20.0;

pub struct Drain<'a> {
    /// The pods that must end, without those that are leaving already or that give their room back.
    pub awaited: Vec<RunningPod<'a>>,
    pub due: Due,
    /// For how many seconds the job's room will stand idle on average: likely, and at worst.
    idle: f64,
    most_idle: f64,
    is_stated: bool,
    /// The job's fraction of the cluster, in its scarcest resource.
    share: f64,
}

impl<'a> Drain<'a> {
    /// Works out the drain of the hold on `nodes`, whose pods were assumed since `checkpoint`.
    pub fn new(
        transaction: &Transaction<'a>,
        checkpoint: Checkpoint,
        nodes: &[NodeId],
        ending: &Ending<'_, 'a>,
        job: &Job<'a>,
    ) -> Self {
        let (snapshot, now) = (transaction.snapshot, transaction.snapshot.now);
        let awaited =
            Vec::from_iter(transaction.vacated(checkpoint).filter(|&one| !ending.is_borrower(one)));
        let on_nodes = nodes.iter().flat_map(|&node| snapshot.running_on(node));
        let leaving = on_nodes.filter(|running| is_leaving_soon(running.pod, now));
        let leaving =
            leaving.filter_map(|running| snapshot.sure_end(running.pod, running.queue)).max();
        let earlier = nodes.iter().filter_map(|node| Some(transaction.due().get(node)?.start));

        let may_evict = snapshot.policy.preemption.enabled
            && !job.never_preempts
            && snapshot.cache.budgets().is_some();
        let surely = leaving.unwrap_or(i64::MIN);
        let start = earlier.chain(leaving).fold(now, i64::max);
        let mut due =
            Due { surely, likely: surely, is_lent: may_evict && !awaited.is_empty(), start };

        let total = job.total();
        let (resource, mut pods) = (scarcest(transaction, &total), Vec::new());
        for &RunningPod { pod, queue, .. } in &awaited {
            let (estimate, end) = (snapshot.estimate(pod, queue), snapshot.sure_end(pod, queue));
            due.start = due.start.max(end.unwrap_or(SOMEDAY));
            if estimate.evidence == Evidence::Stated {
                due.surely = due.surely.max(end.unwrap_or(i64::MIN));
            // Were a backfilled pod's estimate to count, each could let in the next, without end.
            } else if estimate.evidence != Evidence::Age
                && !snapshot.cache.memory.backfilled.contains_key(&pod.uid)
            {
                due.likely =
                    due.likely.max(now.saturating_add(estimate.remaining(Estimate::LIKELY)));
            }
            let part = pod.shape.requests.get(resource) as f64 / total.get(resource).max(1) as f64;
            pods.push((estimate, part.min(1.0 / nodes.len() as f64)));
        }
        due.likely = due.likely.max(due.surely);

        // The last of many pods ends later than any one of them is likely to. A gang's members end together.
        let jobs = sorted(awaited.iter().map(|one| one.pod.gang_key().ok_or(&one.pod.uid))).len();
        let last = Estimate::LIKELY.powf(1.0 / jobs as f64).min(Estimate::HIGH);
        let idle = |last, each| {
            let longest =
                pods.iter().map(|(estimate, _)| estimate.remaining(last)).max().unwrap_or(0);
            let busy = pods.iter().map(|(estimate, part)| part * estimate.remaining(each) as f64);
            (longest as f64 - busy.sum::<f64>()).max(0.0)
        };
        Self {
            idle: idle(last, Estimate::LIKELY),
            most_idle: idle(Estimate::HIGH, Estimate::HIGH),
            share: total.get(resource) as f64
                / snapshot.cache.capacity().get(resource).max(1) as f64,
            is_stated: pods.iter().all(|(estimate, _)| estimate.evidence == Evidence::Stated),
            awaited,
            due,
        }
    }

    /// From when on a new hold is worth its idle room. A job that has been passed over for some time is likely
    /// to wait as long again, and that is what a hold saves.
    pub fn pays_from(&self, job: &Job<'_>) -> i64 {
        let factor = if self.is_stated { WAIT_IF_STATED } else { WAIT_IF_ESTIMATED };
        job.since.saturating_add((factor * self.share * self.idle) as i64)
    }

    /// Whether what is left of a hold is better waited out than begun again on other nodes.
    pub fn is_worth_finishing(&self, job: &Job<'_>, now: i64) -> bool {
        job.since.saturating_add(self.most_idle as i64) <= now
    }
}

/// The resource of which some requests take the largest part of the cluster.
fn scarcest<'r>(transaction: &Transaction<'_>, total: &'r Resources) -> &'r str {
    let capacity = transaction.snapshot.cache.capacity();
    let largest = total
        .iter()
        .max_by_key(|&(name, amount)| (u128::from(amount) << 32) / capacity.get(name).max(1));
    largest.map_or("", |(name, _)| name)
}
