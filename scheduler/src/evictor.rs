//! Carries out the preemptions of a plan, and deletes pods as kube-scheduler does.
//!
//! A victim counts as leaving from the moment of the decision, so no later plan evicts for the same
//! room. If its deletion fails, it counts as staying again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::{Cluster, Job, Notice, Plan, Pod, Policy, Preemption, Preemptor, Text, Uid};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tracing::{info, warn};

use crate::api::{Api, Failure, pod_path};
use crate::binder::Binder;
use crate::metrics::Metrics;

const DELETIONS_IN_FLIGHT: usize = 16;
const MOST_ATTEMPTS: u32 = 4;
/// For a job that lost the room made for it, in seconds. It doubles each time.
const FIRST_REST: i64 = 15;
const LONGEST_REST: i64 = 600;

pub struct Evictor {
    api: Api,
    metrics: Arc<Metrics>,
    slots: Arc<Semaphore>,
    deletions: JoinSet<Deletion>,
}

pub struct Deletion {
    pub pod: Arc<Pod>,
    pub notice: Notice,
    pub result: Result<(), Failure>,
}

#[derive(Default)]
pub struct Outcome {
    /// The pods whose nominated node changed.
    pub nominees: Vec<Uid>,
    /// The cluster state is no longer what the plan saw.
    pub replan: bool,
    /// Some victims are still being bound, and can be deleted once they are.
    pub is_postponed: bool,
}

impl Evictor {
    pub fn new(api: Api, metrics: Arc<Metrics>) -> Self {
        Self {
            api,
            metrics,
            slots: Arc::new(Semaphore::new(DELETIONS_IN_FLIGHT)),
            deletions: JoinSet::new(),
        }
    }

    /// The plan's placements must be reserved already.
    pub fn carry_out(
        &mut self,
        cluster: &mut Cluster,
        binder: &mut Binder,
        policy: &Policy,
        plan: &Plan,
        now: i64,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let (mut kept, mut jobs) = (BTreeSet::new(), BTreeSet::new());
        // A victim whose bind has not been sent just loses its place, and then the plan is outdated.
        let victims = plan.preemptions.iter().flat_map(|preemption| &preemption.victims);
        let unbound: BTreeSet<_> =
            victims.filter(|(pod, _)| pod.node.is_none()).map(|(pod, _)| &pod.uid).collect();
        if !unbound.is_empty() {
            unbound.iter().for_each(|uid| binder.unseat(cluster, uid));
            outcome.is_postponed = true;
        }
        for preemption in &plan.preemptions {
            jobs.insert(preemption.job.id());
            for (pod, node) in &preemption.nominees {
                kept.insert(&pod.uid);
                if pod.nominated.as_ref() != Some(node) && !outcome.is_postponed {
                    cluster.nominate(&pod.uid, Some(node.clone()));
                    outcome.nominees.push(pod.uid.clone());
                }
            }
            if !preemption.victims.is_empty() && !outcome.is_postponed {
                self.preempt(cluster, policy, preemption, now);
                outcome.replan = true;
            }
        }

        let nominated = cluster.backlog().iter().filter(|(class, _)| class.nominated.is_some());
        let uids = nominated.flat_map(|(_, cohort)| cohort.pods()).map(|pod| pod.uid.clone());
        for uid in uids.filter(|uid| !kept.contains(uid)).collect::<Vec<_>>() {
            cluster.nominate(&uid, None);
            outcome.nominees.push(uid);
        }
        rest_preemptors(cluster, plan, &jobs, now);
        outcome.replan |= !outcome.nominees.is_empty();
        outcome
    }

    /// Marks a pod as disrupted and deletes it with its own grace period. `notice` says why.
    pub fn delete(&mut self, cluster: &mut Cluster, pod: Arc<Pod>, notice: Notice) {
        cluster.set_doomed(&pod.uid, true);
        let (api, slots) = (self.api.clone(), self.slots.clone());
        self.deletions.spawn(async move {
            let _slot = slots.acquire().await;
            let mut result = Ok(());
            for attempt in 1..=MOST_ATTEMPTS {
                result = delete(&api, &pod, &notice).await;
                match &result {
                    Err(Failure::Deferred { pause, .. }) => tokio::time::sleep(*pause).await,
                    Err(Failure::Unclear { .. }) => {
                        tokio::time::sleep(Duration::from_millis(200) * attempt).await
                    }
                    _ => break,
                }
            }
            Deletion { pod, notice, result }
        });
    }

    /// Waits for a deletion to end. `None` if there is none. Cancelling it loses nothing.
    pub async fn finish_one(&mut self) -> Option<Result<Deletion, JoinError>> {
        let deletion = self.deletions.join_next().await?;
        if let Ok(Deletion { pod, result, .. }) = &deletion {
            self.metrics
                .deletions
                .with_label_values(&[if result.is_ok() { "deleted" } else { "failed" }])
                .inc();
            if let Err(failure) = result {
                warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot delete");
            }
        }
        Some(deletion)
    }

    fn preempt(
        &mut self,
        cluster: &mut Cluster,
        policy: &Policy,
        preemption: &Preemption,
        now: i64,
    ) {
        let Preemption { job, guarantor, victims, .. } = preemption;
        let (kind, namespace, name) = job.title();
        info!(kind, %namespace, %name, victims = victims.len(), "preempting");
        cluster.memory.count_preemption(policy.preemption.per_minute, now);
        let attempts = cluster.memory.preemptors.get(&job.id()).map_or(0, |old| old.attempts);
        cluster.memory.preemptors.insert(
            job.id(),
            Preemptor { attempts: attempts.saturating_add(1), rests_until: None },
        );
        self.metrics
            .preemptions
            .with_label_values(&[if guarantor.is_some() { "guarantee" } else { "priority" }])
            .inc();
        self.metrics.preemption_victims.observe(victims.len() as f64);
        for (pod, node) in victims {
            let notice = Notice::Preempted {
                by: job.clone(),
                guarantor: guarantor.clone(),
                node: node.clone(),
            };
            self.delete(cluster, pod.clone(), notice);
        }
    }
}

/// A job that has neither started nor kept its room has lost it, and must not evict again at once.
fn rest_preemptors(cluster: &mut Cluster, plan: &Plan, keeping: &BTreeSet<Text>, now: i64) {
    let preemptors = &mut cluster.memory.preemptors;
    if preemptors.is_empty() {
        return;
    }
    for pod in plan.placements.iter().map(|placement| &placement.pod) {
        preemptors.remove(&pod.uid.0);
        pod.gang
            .iter()
            .for_each(|membership| _ = preemptors.remove(&Job::Gang(membership.gang.clone()).id()));
    }
    preemptors.retain(|job, Preemptor { attempts, rests_until }| {
        let rest = (FIRST_REST << attempts.saturating_sub(1).min(8)).min(LONGEST_REST);
        keeping.contains(job)
            || now < rests_until.get_or_insert(now + rest).saturating_add(LONGEST_REST)
    });
}

async fn delete(api: &Api, pod: &Pod, notice: &Notice) -> Result<(), Failure> {
    let scheduler = pod.scheduler.as_deref().unwrap_or("weir");
    let (reason, message) = match notice {
        // Word for word as kube-scheduler has it, since tools match on it.
        Notice::Preempted { guarantor: None, .. } => (
            "PreemptionByScheduler",
            format!("{scheduler}: preempting to accommodate a higher priority pod"),
        ),
        Notice::Preempted { .. } => ("PreemptionByScheduler", format!("{scheduler}: {notice}")),
        _ => ("GangReleased", format!("{scheduler}: {notice}")),
    };
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
    });
    // The UID keeps both writes off a new pod under the same name.
    let patch = json!({"metadata": {"uid": pod.uid.0}, "status": {"conditions": [condition]}});
    let path = pod_path(pod);
    // A pod that is gone or replaced refuses the patch as well, and the deletion tells which.
    match api.patch(&format!("{path}/status"), &patch).await {
        Ok(()) | Err(Failure::Refused { code: 404 | 409 | 422, .. }) => {}
        Err(failure) => return Err(failure),
    }
    match api.delete(&path, &json!({"preconditions": {"uid": pod.uid.0}})).await {
        Err(Failure::Refused { code: 404 | 409, .. }) => Ok(()),
        result => result,
    }
}
