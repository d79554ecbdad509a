//! ProvisioningRequests, which show the cluster autoscaler the gangs that it would overlook pod by pod.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use cache::{Cache, Delta};
use model::{ClaimSource, GangKey, NodeRequest, Pod, Policy, Remark, Resources, Text, Usage};
use tracing::warn;

use super::Failure;

/// How many seconds a request lasts. By then its nodes have gone to other jobs or are not coming, so it is made anew.
const LIFETIME: i64 = 1800;
/// How many seconds all writes pause after one has failed.
const RETRY_TIME: i64 = 60;
/// The most pod sets that a ProvisioningRequest may have.
const MOST_POD_SETS: usize = 32;
const MOST_STAND_INS: u64 = 1024;
/// The most requests that exist at once. The autoscaler serves only one at a time.
const MOST_REQUESTS: usize = 16;

#[derive(Debug)]
pub struct NodeRequestWrite {
    gang: Text,
    pub request: NodeRequest,
    /// The pods to request nodes for. Empty if the request is to be deleted.
    pub pod_sets: Vec<WantedPods>,
}

/// One pod set of a request: `count` pods with the node rules of the member `like`.
#[derive(Debug)]
pub struct WantedPods {
    pub like: Arc<Pod>,
    pub requests: Resources,
    pub count: u64,
    /// The topology key, if the pods must be within one of its domains.
    pub within: Option<Text>,
}

#[derive(Default)]
pub struct NodeRequests {
    /// The gangs that autoscalers overlook, by id.
    wanted: BTreeMap<Text, GangKey>,
    in_flight: BTreeSet<Text>,
    paused_until: i64,
}

impl NodeRequests {
    pub fn review(&mut self, cache: &Cache, policy: &Policy, deltas: &[Delta]) {
        for delta in deltas.iter().take_while(|_| policy.gangs.requests_nodes) {
            if let Delta::PodSetExplained(id) = delta
                && let Some(set) = cache.backlog().get(*id)
                && let Some(member) = set.key.gang.as_ref().filter(|_| is_overlooked(set))
            {
                self.wanted.insert(member.gang.id(), member.gang.clone());
            }
        }
    }

    /// The writes that are due. Each must get its [`NodeRequests::on_reply`].
    pub fn take_writes(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        now: i64,
    ) -> Vec<NodeRequestWrite> {
        let made = &cache.memory.node_requests;
        self.wanted.retain(|_, key| {
            policy.gangs.requests_nodes
                && cache.backlog().of_gang(key).any(|(_, set)| is_overlooked(set))
        });
        if now < self.paused_until {
            return Vec::new();
        }
        let is_over = |id: &Text, request: &NodeRequest| {
            request.created + LIFETIME <= now
                || cache.gangs().with_id(id).is_none_or(|key| cache.gangs().get(key).is_whole())
        };
        let deletions = made.iter().filter(|(id, request)| is_over(id, request));
        let deletions = deletions.map(|(id, request)| NodeRequestWrite {
            gang: id.clone(),
            request: request.clone(),
            pod_sets: Vec::new(),
        });
        let new = self.wanted.iter().filter(|(id, _)| !made.contains_key(*id));
        let new = new
            .take(MOST_REQUESTS.saturating_sub(made.len()))
            .filter_map(|(_, key)| request(cache, key, now));
        deletions.chain(new).filter(|write| self.in_flight.insert(write.gang.clone())).collect()
    }

    pub fn on_reply(
        &mut self,
        cache: &mut Cache,
        write: NodeRequestWrite,
        result: Result<(), Failure>,
        now: i64,
    ) {
        self.in_flight.remove(&write.gang);
        if let Err(failure) = result {
            warn!(namespace = %write.request.namespace, %failure, "cannot write a ProvisioningRequest");
            self.paused_until = now + RETRY_TIME;
            return;
        }
        let key = cache.gangs().with_id(&write.gang).cloned();
        cache.set_node_request(
            &write.gang,
            key.as_ref(),
            (!write.pod_sets.is_empty()).then_some(write.request),
        );
    }
}

fn is_overlooked(set: &cache::PodSet) -> bool {
    set.reason
        .as_ref()
        .is_some_and(|reason| reason.remarks().any(|remark| *remark == Remark::NoScaleUp))
}

/// The ProvisioningRequest for a gang. The sizes of members that do not exist yet are unknown, so their resources are
/// split into one placeholder pod for each device, or else for each CPU.
fn request(cache: &Cache, key: &GangKey, now: i64) -> Option<NodeRequestWrite> {
    // The template of a request cannot stand for a pod with claims.
    let mut pods = cache.backlog().of_gang(key).filter_map(|(_, set)| set.pods().next());
    pods.all(|pod| pod.claims().iter().all(|claim| claim.source == ClaimSource::Scheduler))
        .then_some(())?;
    let sets = cache.backlog().of_gang(key).take(MOST_POD_SETS - 1).filter_map(|(_, set)| {
        let like = set.pods().next()?.clone();
        let within = cache
            .gangs()
            .topology(like.gang.as_deref())
            .and_then(|topology| topology.required.clone());
        Some(WantedPods {
            requests: like.declared().requests.clone(),
            count: set.count() as u64,
            within,
            like,
        })
    });
    let (mut pod_sets, mut asked) = (Vec::from_iter(sets), Usage::default());
    pod_sets.iter().for_each(|set| asked.add_times(&set.requests, set.count));
    let WantedPods { like, within, .. } = pod_sets.first()?;
    let (like, within, rest) = (
        like.clone(),
        within.clone(),
        cache.gangs().get(key).resources_to_come().minus(&asked.resources()),
    );
    let devices = rest
        .iter()
        .filter(|(name, _)| Resources::is_extended(name))
        .map(|(_, amount)| amount)
        .max();
    let count = devices.unwrap_or(rest.get("cpu").div_ceil(1000)).clamp(1, MOST_STAND_INS);
    let requests =
        rest.iter().map(|(name, amount)| (name.clone(), amount.div_ceil(count))).collect();

    // The name is derived from a member's UID, so a new leader that has no record of the request makes no second one.
    let name =
        format!("weir-{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&like.uid))
            .into();
    pod_sets.extend((!rest.is_empty()).then_some(WantedPods { like, requests, count, within }));
    let request = NodeRequest {
        namespace: key.group.namespace.clone(),
        name,
        templates: pod_sets.len(),
        created: now,
    };
    Some(NodeRequestWrite { gang: key.id(), request, pod_sets })
}
