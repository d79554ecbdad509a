//! Evictions under node pressure. weir hears of one from the pod's status, from the kubelet's event,
//! or from both in either order, and counts it once.

use std::sync::Arc;

use cache::{Cache, NodeState};
use hashlink::LruCache;
use jiff::Timestamp;
use model::{Eviction, Node, Notice, Pod, Pressure, Starvation, Uid};

use super::record::{Offender, is_starting};
use super::{Health, rejection};
use crate::core::measurement::Measurement;
use crate::core::subject::Subject;

/// How many evicted pods are remembered. Few are needed, since a second report comes within moments of the first.
const REMEMBERED_PODS: usize = 2048;
/// A kubelet names a container even for a few lines of log. To be blamed for disk pressure, a pod must use more than
/// one part in this many of the disk, and more than `TELLING_BYTES`.
const TELLING_PART_OF_DISK: u64 = 100;
const TELLING_BYTES: u64 = 1 << 20;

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

        let overuse = overuse(starvation, pod.as_deref(), node);
        let own = pod.as_ref().filter(|pod| pod.scheduler.is_some());
        if let (Some(pod), Some(resource), Some(used)) = (own, starvation.resource.clone(), overuse)
        {
            if let Some(job) = pod.controller() {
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
            for (container, used_bytes) in
                starvation.offenders.iter().filter(|_| overuse.is_some()).cloned()
            {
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

/// What the containers that the kubelet names used together, if that shows the pod's request to be too low.
/// The kubelet compares each with its own request, which is zero if only the pod has one.
fn overuse(starvation: &Starvation, pod: Option<&Pod>, node: &Node) -> Option<u64> {
    let resource = starvation.resource.as_deref()?;
    let harmless = match resource {
        "memory" => 0,
        "ephemeral-storage" => {
            TELLING_BYTES.max(node.allocatable.get(resource) / TELLING_PART_OF_DISK)
        }
        _ => return None,
    };
    let used = starvation.offenders.iter().filter_map(|one| one.1).fold(0, u64::saturating_add);
    (used > harmless.max(pod.map_or(0, |pod| pod.shape.requests.get(resource)))).then_some(used)
}
