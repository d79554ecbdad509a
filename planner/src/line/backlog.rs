//! Sorts the waiting pods into those that cannot start whatever the nodes are like, and the rest.

use std::collections::BTreeMap;

use model::{
    Class, Closeness, Cluster, Cohort, Gang, GangKey, GangTrouble, Obstacle, Policy, Reason,
    Resources, Text, Usage,
};

use crate::Terms;
use crate::queues::{QueueId, Queues, Tabs};
use crate::recall::Fate;
use crate::round::Want;
use crate::rules::volumes::Claims;

pub struct Backlog<'a> {
    /// The highest priority first.
    pub entries: Vec<Entry<'a>>,
    pub crews: Vec<Crew<'a>>,
    pub tabs: Tabs,
    pub terms: &'a Terms<'a>,
    /// Groups with nothing to wait for.
    pub admitted: Vec<&'a GangKey>,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub class: &'a Class,
    pub cohort: &'a Cohort,
    pub queue: QueueId,
    pub crew: Option<usize>,
    pub closeness: Option<&'a Closeness>,
    /// Why it waited in the last plan, if no room has come free since.
    pub failure: Option<&'a Reason>,
    sketched: u64,
}

/// A gang that has members to place, or room to keep for members to come.
pub struct Crew<'a> {
    pub gang: Gang<'a>,
    pub queue: QueueId,
    pub priority: i32,
    /// Since when it has waited.
    pub since: i64,
    /// Nominated members first, then leaders, then the oldest.
    pub entries: Vec<usize>,
    /// Its operator waits for a sign before it creates the pods.
    pub awaits_pods: bool,
    /// What the replacements of its lost members will need, and until when that is kept for them.
    pub owed: Option<(Resources, i64)>,
}

impl<'a> Crew<'a> {
    fn new(gang: Gang<'a>, queue: QueueId, priority: i32, since: i64) -> Self {
        Self { gang, queue, priority, since, entries: Vec::new(), awaits_pods: false, owed: None }
    }
}

impl<'a> Backlog<'a> {
    /// Puts the reasons of those that cannot start into `waiting`.
    pub fn new(
        cluster: &'a Cluster,
        policy: &Policy,
        queues: &Queues<'_>,
        terms: &'a Terms<'a>,
        waiting: &mut BTreeMap<Class, Reason>,
    ) -> Self {
        let (mut entries, mut stuck) = (Vec::new(), Vec::new());
        let mut members = BTreeMap::<&GangKey, Vec<Entry<'a>>>::new();
        let fates = terms.fates.iter().copied().chain(std::iter::repeat(Fate::Open));
        for ((class, cohort), fate) in cluster.backlog().iter().zip(fates) {
            if let Fate::Stuck(reason) = fate {
                stuck.push((class.clone(), reason.clone()));
                continue;
            }
            match queue_of(cluster, queues, class) {
                Ok(queue) => {
                    let closeness = cluster.gangs().closeness(class.gang.as_deref());
                    let failure = if let Fate::Held(reason) = fate { Some(reason) } else { None };
                    let entry =
                        Entry { class, cohort, queue, crew: None, closeness, failure, sketched: 0 };
                    match &class.gang {
                        Some(membership) => {
                            members.entry(&membership.gang).or_default().push(entry)
                        }
                        None => entries.push(entry),
                    }
                }
                Err(obstacle) => _ = waiting.insert(class.clone(), Reason::Obstacle(obstacle)),
            }
        }
        // They are in order, so this compares far fewer classes than an insert for each.
        waiting.append(&mut stuck.into_iter().collect());
        members.retain(|&key, entries| {
            let Some(trouble) = trouble(cluster.gangs().get(key), entries) else { return true };
            let reason = Reason::Gang(key.group.clone(), trouble);
            waiting.extend(entries.iter().map(|entry| (entry.class.clone(), reason.clone())));
            false
        });

        let (crews, admitted) = Default::default();
        let mut backlog = Self { entries, crews, tabs: Tabs::new(queues), terms, admitted };
        for (key, _) in cluster.gangs().pod_groups().filter(|(key, _)| !members.contains_key(key)) {
            backlog.add_promise(cluster, policy, queues, key);
        }
        let stalled = cluster.gangs().keys().filter(|_| !cluster.memory.stalls.is_empty());
        for key in stalled.filter(|key| !members.contains_key(key)) {
            backlog.add_debt(cluster, policy, queues, key);
        }
        for (key, entries) in members {
            backlog.add_crew(cluster, policy, key, entries);
        }
        backlog.entries.sort_by_key(|entry| entry.class.priority);
        for (index, entry) in backlog.entries.iter_mut().enumerate() {
            entry.sketched = sketched(entry, queues, &backlog.tabs);
            entry.crew.iter().for_each(|&crew| backlog.crews[crew].entries.push(index));
        }
        for crew in &mut backlog.crews {
            crew.entries.sort_by_key(|&index| {
                let Entry { class, cohort, .. } = backlog.entries[index];
                (
                    class.nominated.is_none(),
                    !class.leads,
                    cohort.pods().next().map(|pod| pod.seniority()),
                )
            });
        }
        backlog
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.crews.is_empty()
    }

    pub fn wants(&self) -> Vec<Want<'a>> {
        let want =
            |&Entry { class, cohort, sketched, .. }: &Entry<'a>| Want { class, cohort, sketched };
        self.entries.iter().map(want).collect()
    }

    /// What groups ask for.
    pub fn resources<'s>(&'s self) -> impl Iterator<Item = &'s Text> {
        let asked = |crew: &'s Crew<'a>| {
            crew.owed
                .iter()
                .map(|(owed, _)| owed)
                .chain(crew.gang.group.map(|group| &group.resources))
        };
        self.crews
            .iter()
            .flat_map(asked)
            .flat_map(|resources| resources.iter().map(|(name, _)| name))
    }

    fn add_crew(
        &mut self,
        cluster: &'a Cluster,
        policy: &Policy,
        key: &'a GangKey,
        entries: Vec<Entry<'a>>,
    ) {
        let gang = cluster.gangs().get(key);
        let oldest = entries.iter().filter_map(|entry| entry.cohort.pods().next());
        // A group that was admitted before its pods existed keeps its place in line.
        let admitted = gang
            .group
            .filter(|group| policy.gangs.takes(key.group.kind, group))
            .map(|group| group.created);
        let since = oldest.map(|pod| pod.created).chain(admitted).min().unwrap_or(i64::MAX);
        let (queue, crew) = (entries[0].queue, Some(self.crews.len()));
        self.entries.extend(entries.into_iter().map(|entry| Entry { crew, ..entry }));
        let priority = cluster.priority_of_gang(gang);
        self.crews.push(Crew::new(gang, queue, priority, since));
    }

    /// Of a gang whose lost members have not been replaced yet: new work must not get their room first.
    fn add_debt(
        &mut self,
        cluster: &'a Cluster,
        policy: &Policy,
        queues: &Queues<'_>,
        key: &'a GangKey,
    ) -> Option<()> {
        let (gang, since) = (cluster.gangs().get(key), cluster.memory.stalls.get(&key.id())?.since);
        let (model, _) = gang.placed().max_by_key(|(pod, _)| (!pod.leads, pod.seniority()))?;
        let mut lost = Usage::default();
        lost.add_times(&model.shape.requests, gang.lack()?.pods.into());
        let timeout =
            gang.group.and_then(|group| group.timeout).unwrap_or(policy.gangs.mend_timeout);
        let (queue, priority) = (queues.paying_for(model)?, cluster.priority_of_gang(gang));
        let owed = Some((lost.resources(), since.saturating_add(timeout)));
        self.crews.retain(|crew| crew.gang.key != key);
        self.crews.push(Crew { owed, ..Crew::new(gang, queue, priority, since) });
        Some(())
    }

    /// Of a group with no pods to place: it may still be owed room.
    fn add_promise(
        &mut self,
        cluster: &'a Cluster,
        policy: &Policy,
        queues: &Queues<'_>,
        key: &'a GangKey,
    ) {
        let gang = cluster.gangs().get(key);
        let Some(group) = gang.group.filter(|group| !group.resources.is_empty()) else { return };
        let has_started = gang.placed_count() > 0;
        let awaits_pods = !has_started
            && matches!(&*group.phase, "" | "Pending" | "Inqueue")
            && policy.gangs.takes(key.group.kind, group);
        if !(awaits_pods || (has_started && gang.is_own())) || gang.resources_to_come().is_empty() {
            return;
        }
        let queue = match gang.members().find_map(|(pod, _)| queues.paying_for(pod)) {
            Some(queue) => Ok(queue),
            None => queues.of_group(&key.group),
        };
        match queue {
            Ok(queue) if group.obstacle.is_none() => {
                let (priority, since) = (cluster.priority_of_gang(gang), group.created);
                self.crews.push(Crew { awaits_pods, ..Crew::new(gang, queue, priority, since) });
            }
            // Its pods will say what is wrong.
            _ => self.admitted.push(key),
        }
    }
}

fn queue_of(cluster: &Cluster, queues: &Queues<'_>, class: &Class) -> Result<QueueId, Obstacle> {
    class.shape.obstacle.clone().map_or(Ok(()), Err)?;
    Claims::of(cluster.storage(), &class.shape.mounts)?;
    queues.of(&class.namespace, &class.queue)
}

fn trouble(gang: Gang<'_>, entries: &[Entry<'_>]) -> Option<GangTrouble> {
    if let Some(obstacle) = gang.group.and_then(|group| group.obstacle.clone()) {
        return Some(GangTrouble::Obstacle(obstacle));
    }
    let (Some(minimum), Some(lack)) = (gang.minimum(), gang.lack()) else {
        return Some(GangTrouble::NoGroup);
    };
    let too_few = |role: Option<&Text>, lacking: u32, minimum: u32| {
        let has_role = |entry: &&Entry<'_>| {
            role.is_none() || entry.class.gang.as_ref().map(|gang| &gang.role) == role
        };
        let waiting: usize =
            entries.iter().filter(has_role).map(|entry| entry.cohort.count()).sum();
        let missing = (lacking as usize).checked_sub(waiting).filter(|&missing| missing > 0)?;
        Some(GangTrouble::TooFew {
            pods: minimum.saturating_sub(missing as u32),
            minimum,
            role: role.cloned(),
        })
    };
    let mut roles = lack.roles.iter();
    (roles.find_map(|(&role, &pods)| too_few(Some(role), pods, *gang.group?.roles.get(role)?)))
        .or_else(|| too_few(None, lack.pods, minimum.max(lack.pods)))
}

/// The flow cannot keep a gang in one domain, and must not give room to pods that a cap will stop.
fn sketched(entry: &Entry<'_>, queues: &Queues<'_>, tabs: &Tabs) -> u64 {
    if entry.closeness.is_some() || entry.failure.is_some() {
        return 0;
    }
    let caps = queues.caps(entry.queue).filter(|(_, quota, _)| quota.nodes.is_none());
    let allowed = caps.filter_map(|(index, quota, cap)| {
        let left = u128::from(cap).saturating_sub(tabs.used.of(index)) as u64;
        left.checked_div(entry.class.shape.requests.get(&quota.resource))
    });
    allowed.fold(entry.cohort.count() as u64, u64::min)
}
