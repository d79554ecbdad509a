//! Judges a plan in a world against the rules of gangs, caps, volumes and evictions. `judge` has the rules of one pod.

use std::collections::BTreeSet;

use cache::{Cache, PodState};
use model::*;

use crate::build::reason_of;
use crate::judge;
use crate::world::{World, victims};

impl World {
    /// A complete plan breaks no rule, and gives every pod a node or a reason.
    pub fn verdict(&self, plan: &Plan) -> Result<(), String> {
        let cache = self.cache();
        self.check_rules(&cache, plan)?;
        let is_placed = |pod: &Pod| {
            pod.node.is_some() || plan.placements.iter().any(|one| one.pod.uid == pod.uid)
        };
        let mut waiting = self.scene.pods.iter().filter(|pod| !is_placed(pod));
        waiting
            .find(|pod| reason_of(&cache, plan, pod).is_none())
            .map_or(Ok(()), |pod| Err(format!("{} waits without a reason", pod.name)))
    }

    /// The cache is asked only about groups, storage and the states of pods.
    pub fn check_rules(&self, cache: &Cache, plan: &Plan) -> Result<(), String> {
        let scene = &self.scene;
        let node = |name: &Text| scene.nodes.iter().find(|node| node.name == *name);
        let mut placed: judge::Placed<'_> =
            scene.pods.iter().filter_map(|pod| Some((pod, node(pod.node.as_ref()?)?))).collect();
        let mut given = BTreeSet::new();
        for placement @ Placement { pod, node: name, volumes, .. } in &plan.placements {
            let node = node(name).ok_or("no such node")?;
            if placed.iter().any(|(other, _)| other.uid == pod.uid)
                || cache.pod(&pod.uid).is_none_or(|(_, state)| *state != PodState::Waiting)
                || !judge::allows(scene, &placed, pod, node)
            {
                return Err(format!("{} may not go to {name}", pod.name));
            }
            let mut chosen = volumes
                .iter()
                .filter_map(|choice| choice.volume.as_ref().map(|volume| (volume, &choice.claim)));
            let is_taken = |(volume, claim)| {
                given.insert((volume, claim));
                given.iter().filter(|&&(other, _)| other == volume).count() > 1
            };
            if !reaches_its_volumes(cache, placement, node) || chosen.any(is_taken) {
                return Err(format!("{} cannot have its volumes on {name}", pod.name));
            }
            placed.push((pod, node));
            self.check_caps(cache, &placed)?;
        }

        let evicted: BTreeSet<_> = victims(plan).map(|pod| &pod.uid).collect();
        let touched = plan.placements.iter().map(|one| &*one.pod).chain(victims(plan));
        for member in touched.filter_map(|pod| pod.gang.as_ref()) {
            let is_in = |pod: &Pod| {
                pod.gang.as_ref().is_some_and(|other| other.gang == member.gang)
                    && !pod.is_leaving()
                    && !evicted.contains(&pod.uid)
            };
            let members: Vec<_> = placed.iter().filter(|(pod, _)| is_in(pod)).collect();
            let gang = cache.gangs().get(&member.gang);
            // A member counts for as long as it is bound, even if its node has been deleted.
            let earlier = || scene.pods.iter().filter(|pod| pod.node.is_some() && is_in(pod));
            let started = plan.placements.iter().filter(|one| is_in(&one.pod)).count();
            let size = (earlier().count() + started) as u32;
            let minimum = gang.minimum().or((started == 0).then_some(0)).ok_or("no group")?;
            if size > 0 && size + gang.finished() < minimum {
                return Err(format!("gang {} is left with {size}", member.gang.group.name));
            }
            let is_tied = |pod: &Pod| {
                pod.gang.as_ref().is_some_and(|other| other.topology == member.topology)
            };
            for key in member.topology.required.iter().filter(|_| earlier().next().is_none()) {
                let domains: BTreeSet<_> = members
                    .iter()
                    .filter(|(pod, _)| is_tied(pod))
                    .map(|(_, node)| node.labels.get(key))
                    .collect();
                if domains.len() > 1 || domains.contains(&None) {
                    return Err(format!(
                        "gang {} is split over {domains:?}",
                        member.gang.group.name
                    ));
                }
            }
        }
        self.check_preemptions(cache, plan, placed)
    }

    /// The jobs fit once the victims are gone, and would not if any one of those stayed.
    fn check_preemptions<'a>(
        &'a self,
        cache: &Cache,
        plan: &'a Plan,
        mut future: judge::Placed<'a>,
    ) -> Result<(), String> {
        let priority = |pod: &Pod| {
            let group = pod.gang_key().and_then(|key| cache.gangs().get(key).group);
            group.and_then(|group| cache.priority_of(group)).unwrap_or(pod.priority)
        };
        for Preemption { job, nominees, victims, guaranteeing_queue, borrowers, moves, .. } in
            &plan.preemptions
        {
            let is_restarted =
                |pod: &Pod| borrowers.contains(&pod.uid) || moves.contains_key(&pod.uid);
            if let Some((pod, _)) = victims.iter().find(|(pod, _)| {
                is_restarted(pod)
                    && (pod.is_restartable == Some(false) || pod.gang.is_some() || pod.is_protected)
            }) {
                return Err(format!("{} is not restartable", pod.uid.0));
            }
            if guaranteeing_queue.is_none()
                && victims.iter().any(|(victim, _)| {
                    !is_restarted(victim)
                        && nominees.iter().all(|(pod, _)| priority(pod) <= priority(victim))
                })
            {
                return Err(format!("{} does not outrank its victims", job.id()));
            }
        }
        let node = |name: &Text| self.scene.nodes.iter().find(|node| node.name == *name).unwrap();
        let nominees = || plan.preemptions.iter().flat_map(|one| &one.nominees);
        // Affinity and spread depend on the order of the placements, which a plan does not show.
        if nominees().any(|(pod, _)| pod.shape.follows_others()) {
            return Ok(());
        }
        future.retain(|(pod, _)| {
            !pod.is_leaving() || pod.gone_by.is_some_and(|time| time + 300 <= self.now)
        });
        let fit_without = |gone: &dyn Fn(&Pod) -> bool| {
            let mut placed = future.clone();
            placed.retain(|(pod, _)| !gone(pod));
            nominees().all(|(pod, name)| {
                let fits = judge::allows(&self.scene, &placed, pod, node(name));
                placed.push((pod, node(name)));
                fits && self.check_caps(cache, &placed).is_ok()
            })
        };
        let is_victim = |pod: &Pod| victims(plan).any(|victim| victim.uid == pod.uid);
        if !fit_without(&is_victim) {
            return Err("the nominated pods will not fit".into());
        }
        // Room that is held counts as taken, and one job's victims are not spared for another's
        // where rules between pods may name them.
        let is_coupled = self
            .scene
            .pods
            .iter()
            .any(|pod| pod.shape.constraints().count() + pod.shape.spreads.len() > 0);
        if !plan.holds.is_empty() || (is_coupled && plan.preemptions.len() > 1) {
            return Ok(());
        }
        // A victim may also be needed for a claim, or for quota that a pod without a node uses.
        let has_lost_node = |pod: &Pod| {
            pod.node
                .as_ref()
                .is_some_and(|name| self.scene.nodes.iter().all(|node| node.name != *name))
        };
        if nominees().any(|(pod, _)| pod.shape.has_volumes)
            || self.scene.pods.iter().any(has_lost_node)
        {
            return Ok(());
        }
        let gang = |pod: &Pod| pod.gang.as_ref().map(|member| member.gang.clone());
        let is_needless = |spared: &&Pod| {
            fit_without(&|pod| {
                is_victim(pod)
                    && pod.uid != spared.uid
                    && (spared.gang.is_none() || gang(pod) != gang(spared))
            })
        };
        victims(plan)
            .find(is_needless)
            .map_or(Ok(()), |pod| Err(format!("{} is evicted for nothing", pod.uid.0)))
    }

    /// The last pod takes no queue over a cap. Tests name a queue by label or by namespace.
    fn check_caps(&self, cache: &Cache, placed: &judge::Placed<'_>) -> Result<(), String> {
        let queues = &self.policy.queues;
        let lineage = |pod: &Pod| {
            let name = match &pod.queue {
                QueueName::Own(name) => Some(name),
                QueueName::OfGroup(key) => {
                    cache.gangs().group(key).and_then(|group| group.queue.as_ref())
                }
                QueueName::None | QueueName::Borrowed(_) | QueueName::Optional(..) => None,
            };
            let name = name.unwrap_or(&pod.namespace);
            std::iter::successors(queues.iter().position(|queue| queue.name == *name), |&at| {
                queues[at].parent
            })
            .collect::<Vec<_>>()
        };
        let Some(&(last, node)) = placed.last() else { return Ok(()) };
        for at in lineage(last) {
            for quota in queues[at].quotas.iter().filter(|quota| {
                quota.counts_on(Some(node)) && last.shape.requests.get(&quota.resource) > 0
            }) {
                let counted = placed.iter().filter(|(pod, node)| {
                    lineage(pod).contains(&at)
                        && !pod.is_stuck(self.now)
                        && quota.counts_on(Some(node))
                });
                let used: u64 =
                    counted.map(|(pod, _)| pod.shape.requests.get(&quota.resource)).sum();
                if quota.cap.is_some_and(|cap| used > cap) {
                    return Err(format!(
                        "queue {} uses {used} {}",
                        queues[at].name, quota.resource
                    ));
                }
            }
        }
        Ok(())
    }
}

/// Every claim of the pod exists, and the node can reach the volume that it has or gets.
fn reaches_its_volumes(cache: &Cache, placement: &Placement, node: &Node) -> bool {
    let storage = cache.storage();
    let reaches = |name: &Text| {
        let terms = storage.volumes.get(name).map(|volume| &volume.nodes);
        terms.is_some_and(|terms| {
            terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(&node.labels)))
        })
    };
    let is_usable = |mount: &Mount| match mount {
        Mount::Claim { key, .. } => {
            storage.claims.get(key).is_some_and(|claim| match &claim.state {
                ClaimState::Bound(volume) => reaches(volume),
                state => *state == ClaimState::Unbound,
            })
        }
        Mount::Inline(_) => true,
    };
    placement.pod.mounts.iter().all(is_usable)
        && placement.volumes.iter().filter_map(|choice| choice.volume.as_ref()).all(reaches)
}
