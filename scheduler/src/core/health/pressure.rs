//! Evictions under node pressure. weir hears of one from the pod's status, from the kubelet's event,
//! or from both in either order, and counts it once.

use std::sync::Arc;

use cache::{Cache, NodeState};
use hashlink::LruCache;
use jiff::Timestamp;
use model::{Eviction, Notice, Pod, Pressure, Uid};

use super::record::{Offender, is_starting};
use super::{Health, rejection};
use crate::core::measurement::Measurement;
use crate::core::subject::Subject;

/// The second report of an eviction comes within moments of the first.
const REMEMBERED_PODS: usize = 2048;

pub struct Evictions(LruCache<Uid, Report>);

impl Default for Evictions {
    fn default() -> Self {
        Self(LruCache::new(REMEMBERED_PODS))
    }
}

#[derive(Default)]
struct Report {
    pod: Option<Arc<Pod>>,
    is_counted: bool,
    is_told: bool,
}

impl Evictions {
    /// Keeps a failed pod, which the cache is about to drop, for an event that may follow.
    pub fn remember(&mut self, pod: &Arc<Pod>) {
        self.report(&pod.uid).pod = Some(pod.clone());
    }

    fn report(&mut self, uid: &Uid) -> &mut Report {
        self.0.entry(uid.clone()).or_insert_with(Report::default)
    }
}

impl Health {
    pub(super) fn evicted(
        &mut self,
        cache: &Cache,
        eviction: &Eviction,
        words: Option<&str>,
        now: Timestamp,
    ) {
        let Eviction { uid, namespace, starvation, .. } = eviction;
        let report = self.evictions.report(uid);
        let pod = cache.pod(uid).map(|(pod, _)| pod.clone()).or(report.pod.take());
        report.pod = pod.clone();
        let name = eviction.node.as_ref().or_else(|| pod.as_ref()?.node.as_ref());
        let Some(NodeState { node: Some(node), has_been_ready, .. }) =
            name.and_then(|name| cache.node_state(name))
        else {
            return;
        };
        let is_new = !std::mem::replace(&mut report.is_counted, true);
        let resource = starvation.resource.as_deref();

        let own =
            pod.as_ref().filter(|pod| pod.scheduler.is_some() && !starvation.offenders.is_empty());
        if let Some((pod, resource)) = own.zip(starvation.resource.clone()) {
            let used = starvation
                .offenders
                .iter()
                .filter_map(|offender| offender.1)
                .fold(0, u64::saturating_add);
            if let Some(job) = pod
                .controller()
                .filter(|_| used > 0 && matches!(&*resource, "memory" | "ephemeral-storage"))
            {
                self.jobs.used(job, &resource, used, now);
            }
            if !std::mem::replace(&mut report.is_told, true) {
                let (node, offenders) = (node.name.clone(), starvation.offenders.clone());
                self.notices.push((
                    Subject::owner_of(pod),
                    Notice::RequestTooLow { node, resource, offenders },
                ));
            }
        }

        if is_new {
            self.measurements.push(Measurement::KubeletEviction {
                resource: resource.unwrap_or("unknown").into(),
            });
        }
        if is_starting(node, *has_been_ready) {
            return;
        }
        let cause = match resource {
            Some("memory") => Pressure::Memory.name(),
            Some("pids") => Pressure::Pid.name(),
            Some(_) => Pressure::Disk.name(),
            None => "Evicted",
        };
        self.edit(&node.name, |record| {
            record.see(Some(node), true, now);
            let episode = record.episode(cause, now);
            episode.pods_lost = episode.pods_lost.saturating_add(is_new.into());
            episode.starved_resource = starvation.resource.clone();
            if let Some(words) = words {
                episode.evidence = rejection::evidence(words);
            }
            for (container, used_bytes) in starvation.offenders.iter().cloned() {
                episode.blame(Offender {
                    namespace: namespace.clone(),
                    pod: eviction.pod.clone(),
                    container,
                    used_bytes,
                });
            }
        });
    }
}
