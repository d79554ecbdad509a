//! What a pod needs of devices, and what they add to its requests.

use std::sync::Arc;

use model::{
    ClaimSource, ClaimSpec, DeviceClaim, DeviceClass, DeviceProblem, DeviceRequest, Obstacle, Pod,
    PodClaim, PodDevices, Resources, Shape, Text,
};

use super::Devices;
use super::claims::User;
use super::kind::Counts;
use crate::PodState;

/// How many bytes of a pod's name go into the name of the claim for its extended resources.
const MOST_NAME_BYTES: usize = 200;

/// One resource claim of a waiting pod, as far as it bears on where the pod may go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceNeed {
    /// A claim that only this pod uses and that has no devices yet, so that pods with like claims are alike.
    Unshared(Arc<ClaimSpec>),
    Named(Text),
    /// Extended resources. A node needs devices for those that it does not advertise.
    Extended(Arc<ClaimSpec>),
    Blocked(Obstacle),
}

impl Devices {
    pub(crate) fn needs(&self, pod: &Pod) -> Vec<DeviceNeed> {
        let need = |entry: &PodClaim| {
            let name = || entry.key.clone().unwrap_or(entry.name.clone());
            self.need(pod, entry).unwrap_or_else(|problem| {
                DeviceNeed::Blocked(Obstacle::DeviceClaim(name(), problem))
            })
        };
        pod.claims().iter().map(need).collect()
    }

    /// The pod that a controller would make in the place of one, with its needs.
    pub(crate) fn replacement(&self, old: &Pod) -> (Pod, Vec<DeviceNeed>) {
        let pod = Arc::unwrap_or_clone(self.with_own_claim(Arc::new(old.replacement())));
        let need = |entry: &PodClaim| match (&entry.source, entry.key.as_ref()) {
            (ClaimSource::Scheduler, _) => {
                Some(DeviceNeed::Extended(Arc::new(self.extended_spec(&pod))))
            }
            (ClaimSource::Template(_), key) => {
                Some(DeviceNeed::Unshared(self.claims.get(key?)?.spec.clone()))
            }
            (ClaimSource::User, key) => Some(DeviceNeed::Named(key?.clone())),
        };
        let missing = |entry: &PodClaim| {
            DeviceNeed::Blocked(Obstacle::DeviceClaim(entry.name.clone(), DeviceProblem::Missing))
        };
        let needs = Vec::from_iter(
            pod.claims().iter().map(|entry| need(entry).unwrap_or_else(|| missing(entry))),
        );
        let counts = needs.iter().filter_map(|need| match need {
            DeviceNeed::Unshared(spec) | DeviceNeed::Extended(spec) => Some(self.least(spec)),
            DeviceNeed::Named(_) | DeviceNeed::Blocked(_) => None,
        });
        let counts = counts.fold(Counts::default(), |a, b| a.plus(&b));
        (Arc::unwrap_or_clone(with_counts(Arc::new(pod), counts)), needs)
    }

    /// The claim that stands for those of a pod's extended resources that some class serves.
    pub fn extended_spec(&self, pod: &Pod) -> ClaimSpec {
        let request = |name: Text, resource: &Text, count: u64| {
            let (class, count) = (self.inventory.class_serving(resource)?, Some(count as usize));
            Some(DeviceRequest {
                name,
                class,
                count,
                resource: Some(resource.clone()),
                ..DeviceRequest::default()
            })
        };
        let containers = pod.devices.iter().flat_map(|devices| &devices.extended);
        let mut all = Vec::from_iter(
            containers.filter_map(|one| request(one.request.clone(), &one.resource, one.count)),
        );
        // A pod that was bound once, or that comes from a table, has only its sums.
        if all.is_empty() {
            all.extend(
                pod.declared()
                    .requests
                    .iter()
                    .filter(|(name, _)| Resources::is_extended(name))
                    .filter_map(|(name, count)| {
                        request(name.replace('/', "-").into(), name, count)
                    }),
            );
        }
        all.sort();
        all.dedup();
        ClaimSpec {
            requests: all.into_iter().map(|one| vec![one]).collect(),
            ..ClaimSpec::default()
        }
    }

    /// A pod that is not bound, with the scheduler's claim among its own if devices could serve its extended
    /// resources. The name never changes, so whatever an earlier attempt left under it is found again.
    pub(crate) fn with_own_claim(&self, pod: Arc<Pod>) -> Arc<Pod> {
        if pod.node.is_some() {
            return pod;
        }
        let is_own = |entry: &&PodClaim| entry.source == ClaimSource::Scheduler;
        let is_wanted = self.could_serve(&pod) && !self.extended_spec(&pod).requests.is_empty();
        if is_wanted == pod.claims().iter().any(|entry| is_own(&entry)) {
            return pod;
        }
        let (name, uid) = (&pod.name[..pod.name.floor_char_boundary(MOST_NAME_BYTES)], &pod.uid.0);
        let suffix =
            String::from_iter(uid.chars().rev().filter(char::is_ascii_alphanumeric).take(8));
        let key =
            format!("{}/{}-extended-resources-{suffix}", pod.namespace, name.trim_end_matches('.'));
        let own = PodClaim {
            key: Some(key.into()),
            source: ClaimSource::Scheduler,
            ..PodClaim::default()
        };
        let others = pod.claims().iter().filter(|entry| !is_own(entry)).cloned();
        let claims = others.chain(is_wanted.then_some(own)).collect();
        let mut pod = Arc::unwrap_or_clone(pod);
        Arc::make_mut(pod.devices.get_or_insert_default()).claims = claims;
        Arc::new(pod)
    }

    /// A pod with its devices among its requests: those that it has, or else the least that it could get.
    pub(crate) fn counted(&self, pod: Arc<Pod>, state: &PodState) -> Arc<Pod> {
        if pod.devices.as_ref().is_none_or(|one| one.claims.is_empty() && one.added.is_empty()) {
            return pod;
        }
        let user = User::new(&pod, state.node().is_none());
        let counts = pod.claims().iter().filter_map(|entry| {
            let key = entry.key.as_ref().filter(|key| self.claims.is_counted_by(key, &user))?;
            let (spec, allocation) =
                (self.claims.get(key).map(|claim| &*claim.spec), self.claims.allocation(key));
            match (allocation.map(|one| self.inventory.counts(spec, one)), &entry.source) {
                // What the pod declares itself is among its requests already.
                (Some(Counts { charged, room }), ClaimSource::Scheduler) => {
                    let declared = &pod.declared().requests;
                    Some(Counts { charged: charged.minus(declared), room: room.minus(declared) })
                }
                (None, ClaimSource::Scheduler) => Some(self.least(&self.extended_spec(&pod))),
                (None, _) => Some(self.least(spec?)),
                (counts, _) => counts,
            }
        });
        let counts = counts.reduce(|a, b| a.plus(&b)).unwrap_or_default();
        with_counts(pod, counts)
    }

    /// Whether a DeviceClass serves any resource that a pod requests. This quick test is false for most pods.
    fn could_serve(&self, pod: &Pod) -> bool {
        let containers = pod.devices.iter().flat_map(|devices| &devices.extended);
        let mut names = containers
            .map(|one| &one.resource)
            .chain(pod.shape.requests.iter().map(|(name, _)| name));
        names.any(|name| self.inventory.class_serving(name).is_some())
    }

    /// The least that a claim could count for, without the extended resources that its pod requests already.
    fn least(&self, spec: &ClaimSpec) -> Counts {
        let least = self.inventory.least(spec);
        let is_declared = |name: &Text| {
            !DeviceClass::is_resource(name)
                && spec.alternatives().any(|one| one.resource.as_ref() == Some(name))
        };
        let room: Resources = least
            .iter()
            .filter(|(name, _)| !is_declared(name))
            .map(|(name, amount)| (name.clone(), amount))
            .collect();
        Counts { charged: room.clone(), room }
    }

    fn need(&self, pod: &Pod, entry: &PodClaim) -> Result<DeviceNeed, DeviceProblem> {
        let key = match (&entry.key, &entry.source) {
            (None, ClaimSource::Template(name)) => {
                return Err(DeviceProblem::NotMade(name.clone()));
            }
            (key, _) => key.as_ref().ok_or(DeviceProblem::Missing)?,
        };
        let problem = self.claims.get(key).and_then(|claim| {
            if claim.is_deleting {
                Some(DeviceProblem::Deleting)
            } else if entry.source != ClaimSource::User
                && claim.controller.as_ref() != Some(&pod.uid)
            {
                Some(DeviceProblem::NotOwned)
            } else if claim.is_reserved_for(&pod.uid) {
                Some(DeviceProblem::Stranded)
            } else if claim.consumers.len() >= DeviceClaim::MOST_CONSUMERS {
                Some(DeviceProblem::Full)
            } else {
                claim.unsupported.clone().map(DeviceProblem::Unsupported)
            }
        });
        problem.map_or(Ok(()), Err)?;
        if self.claims.allocation(key).is_some() {
            return Ok(DeviceNeed::Named(key.clone()));
        }
        let (spec, need): (_, fn(_) -> _) = match entry.source {
            ClaimSource::Scheduler => (Arc::new(self.extended_spec(pod)), DeviceNeed::Extended),
            _ => (
                self.claims.get(key).ok_or(DeviceProblem::Missing)?.spec.clone(),
                DeviceNeed::Unshared,
            ),
        };
        if let Some(lacking) =
            spec.alternatives().find(|one| !self.inventory.classes().contains_key(&one.class))
        {
            return Err(DeviceProblem::NoClass(lacking.class.clone()));
        }
        Ok(if self.claims.users(key).nth(1).is_some() {
            DeviceNeed::Named(key.clone())
        } else {
            need(spec)
        })
    }
}

fn with_counts(pod: Arc<Pod>, Counts { charged, room }: Counts) -> Arc<Pod> {
    let overcharge = charged.minus(&room);
    let Some(old) =
        pod.devices.as_ref().filter(|old| (&old.added, &old.overcharge) != (&charged, &overcharge))
    else {
        return pod;
    };
    let requests = pod.shape.requests.minus(&old.added).plus(&charged);
    let devices =
        Some(Arc::new(PodDevices { added: charged, overcharge, ..PodDevices::clone(old) }));
    let shape = Arc::new(Shape { requests, ..Shape::clone(&pod.shape) });
    Arc::new(Pod { shape, devices, ..Arc::unwrap_or_clone(pod) })
}
