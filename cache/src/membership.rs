//! The part of a pod's gang that other objects decide: its controller may declare one, and its upstream group
//! may turn out to be none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{
    GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Pod, TopologyConstraint, Uid,
};

use crate::Cache;

/// The pods whose gang is undecided, by the PodGroup or controller that has not been seen yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Undecided {
    by_group: BTreeMap<GroupKey, BTreeSet<Uid>>,
    groups: BTreeMap<Uid, GroupKey>,
}

impl Undecided {
    pub fn remove(&mut self, uid: &Uid) {
        let Some(key) = self.groups.remove(uid) else { return };
        if self.by_group.get_mut(&key).is_some_and(|pods| pods.remove(uid) && pods.is_empty()) {
            self.by_group.remove(&key);
        }
    }
}

impl Cache {
    /// The controller of a pod, if that has not been seen and could yet put the pod into a gang.
    pub fn unseen_controller(&self, uid: &Uid) -> Option<&GroupKey> {
        self.undecided.groups.get(uid).filter(|key| key.kind.is_controller())
    }

    /// Completes what a pod of weir's says about its gang.
    pub(crate) fn settle_gang(&mut self, pod: &mut Pod) {
        self.undecided.remove(&pod.uid);
        if pod.scheduler.is_some()
            && let Err(unseen) =
                self.look_beyond_basic_group(pod).and_then(|()| self.add_declaration(pod))
        {
            // A group that is deleted before its pods leaves them in their gang.
            let old = self.pod(&pod.uid).filter(|(old, _)| {
                pod.gang.is_none() && old.gang_key().is_some_and(|key| key.group == unseen)
            });
            pod.gang = pod.gang.take().or(old.and_then(|(old, _)| old.gang.clone()));
            self.undecided.by_group.entry(unseen.clone()).or_default().insert(pod.uid.clone());
            self.undecided.groups.insert(pod.uid.clone(), unseen);
        }
    }

    /// Decides the gangs of the pods that were undecided until `group` was seen.
    pub(crate) fn settle_gangs_of(&mut self, group: &GroupKey) {
        for uid in self.undecided.by_group.remove(group).unwrap_or_default() {
            let Some((mut pod, state)) =
                self.pod(&uid).map(|(pod, state)| (Pod::clone(pod), state.clone()))
            else {
                continue;
            };
            self.settle_gang(&mut pod);
            if pod.gang.is_some() || self.pod(&uid).is_some_and(|(old, _)| old.gang.is_some()) {
                self.replace(&uid, Some((Arc::new(pod), state)));
            }
        }
    }

    fn look_beyond_basic_group(&self, pod: &mut Pod) -> Result<(), GroupKey> {
        let is_upstream = |member: &&Membership| {
            matches!(member.gang.group.kind, GroupKind::Upstream | GroupKind::Workload)
        };
        let Some(member) = pod.gang.as_deref().filter(is_upstream) else { return Ok(()) };
        let group =
            self.gangs.group(&member.gang.group).ok_or_else(|| member.gang.group.clone())?;
        let minimum = if let Minimum::Of(name) = &member.minimum {
            group.roles.get(name)
        } else {
            Some(&group.size)
        };
        if minimum != Some(&0) || group.obstacle.is_some() {
            return Ok(());
        }
        let mut other = Pod { gang: member.otherwise.clone(), ..pod.clone() };
        self.add_declaration(&mut other)?;
        if let Some(other) = other.gang.filter(|other| !other.is_implied) {
            let topology = first_stated(&group.topology, &other.topology);
            pod.gang = Some(Arc::new(Membership { topology, ..Membership::clone(&other) }));
        }
        Ok(())
    }

    fn add_declaration(&self, pod: &mut Pod) -> Result<(), GroupKey> {
        let Some((key, uid)) = pod.controller_key().zip(pod.controller()) else { return Ok(()) };
        let is_its = |group: &&Group| group.uid.0.is_empty() || group.uid == *uid;
        let controller = self.gangs.group(&key).filter(is_its).ok_or_else(|| key.clone())?;
        let Some(declared) = &controller.declaration else { return Ok(()) };
        let topology = pod.gang.as_ref().map_or(declared.topology.clone(), |own| {
            first_stated(&own.topology, &declared.topology)
        });
        let member = match pod.gang.as_deref().filter(|own| !own.is_implied) {
            Some(own) => Membership { topology, ..own.clone() },
            None => Membership {
                gang: GangKey { group: key, instance: uid.0.clone() },
                minimum: declared.minimum.clone().unwrap_or(if topology.required.is_some() {
                    Minimum::All
                } else {
                    Minimum::Count(1)
                }),
                topology,
                ..Membership::default()
            },
        };
        pod.gang = Some(Arc::new(member));
        Ok(())
    }
}

fn first_stated(first: &TopologyConstraint, second: &TopologyConstraint) -> TopologyConstraint {
    if first.is_none() { second } else { first }.clone()
}
