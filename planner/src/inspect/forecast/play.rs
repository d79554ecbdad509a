//! One play: a simulation of the backlog. It knows resources, node rules, required domains, reservations, caps,
//! priorities and shares, and one hold at a time with its backfill. It leaves out rules between pods, volumes,
//! evictions, and the jobs that have yet to arrive.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use index_vec::IndexVec;
use model::{NodeId, Resources};

use super::line::{Line, Waiting};
use crate::collections::sorted;
use crate::index::queues::{Counted, QueueId, QuotaId};
use crate::index::room::{Need, covers};

/// A play stops after so many looks at a node or a job, which take about a second.
const MOST_STEPS: usize = 100_000_000;
/// How many jobs of a class are tried for backfill.
const MOST_BACKFILLED: usize = 8;

/// Sorts the classes by their first job: its priority, whether it lacks a hold, its queue's share and its age. The last
/// field is the class.
type Turn = (Reverse<i32>, bool, u64, i64, usize);

pub struct Starts {
    /// When each job starts in this play, if it does.
    pub starts: Vec<Option<i64>>,
    /// The simulated time at which the play ran out of steps. `None` if it finished.
    pub stopped: Option<i64>,
}

/// A pod that holds room on a node in this play.
struct Tenant<'a> {
    node: NodeId,
    queue: Option<QueueId>,
    requests: &'a Resources,
    needs: Vec<Need>,
    /// When the pod ends in this play, and by when the planner would expect it to.
    ends: i64,
    expected: i64,
}

struct Hold {
    job: usize,
    nodes: BTreeSet<NodeId>,
    due: i64,
}

pub struct Play<'l, 'a> {
    line: &'l Line<'a>,
    number: usize,
    now: i64,
    width: usize,
    free: Vec<u64>,
    /// By column, the free room of all nodes together.
    free_in_sum: Vec<u128>,
    tenants: Vec<Tenant<'a>>,
    on_node: IndexVec<NodeId, Vec<usize>>,
    ends: BinaryHeap<Reverse<(i64, usize)>>,
    quotas: IndexVec<QuotaId, i128>,
    /// What each queue uses, by column.
    usage: IndexVec<QueueId, Vec<f64>>,
    hold: Option<Hold>,
    /// No hold is looked for before this time.
    next_hold: i64,
    /// The waiting jobs of each class, in reverse order: the next to be served is last.
    classes: Vec<Vec<usize>>,
    starts: Vec<Option<i64>>,
    steps: usize,
}

impl<'l, 'a> Play<'l, 'a> {
    pub fn new(line: &'l Line<'a>, number: usize) -> Self {
        let (snapshot, nodes) = (line.snapshot, line.snapshot.nodes);
        let (free, width) = (nodes.room.table().to_vec(), nodes.resources.len());
        let in_sum = |column| {
            free.iter().skip(column).step_by(width).map(|&amount| u128::from(amount)).sum()
        };
        let usage = snapshot.queues.all.iter().map(|queue| {
            nodes.resources.iter().map(|one| queue.usage.get(&one.name) as f64).collect()
        });
        let mut play = Self {
            line,
            number,
            now: snapshot.now,
            width,
            free_in_sum: (0..width).map(in_sum).collect(),
            free,
            tenants: Vec::new(),
            on_node: nodes.facts.iter().map(|_| Vec::new()).collect(),
            ends: BinaryHeap::new(),
            quotas: snapshot
                .queues
                .quotas
                .iter()
                .map(|one| one.usage[Counted::All as usize])
                .collect(),
            usage: usage.collect(),
            hold: None,
            next_hold: if snapshot.policy.holds.enabled { i64::MIN } else { i64::MAX },
            classes: line
                .classes
                .iter()
                .map(|class| class.iter().rev().copied().collect())
                .collect(),
            starts: vec![None; line.jobs.len()],
            steps: 0,
        };
        for (one, runtime) in &line.running {
            let [ends, expected] = [runtime.in_play(number), runtime.cautious()]
                .map(|rest| play.now.saturating_add(rest));
            let requests = &one.pod.shape.requests;
            play.add(Tenant {
                node: one.node,
                queue: one.queue,
                requests,
                needs: nodes.needs(&one.pod.room()),
                ends,
                expected,
            });
        }
        play
    }

    pub fn run(mut self) -> Starts {
        let snapshot = self.line.snapshot;
        let mut changed = None;
        while self.classes.iter().any(|class| !class.is_empty()) {
            if self.steps > MOST_STEPS {
                return Starts { starts: self.starts, stopped: Some(self.now) };
            }
            self.serve(changed.take());

            let reopens = snapshot
                .policy
                .reservations
                .iter()
                .map(|one| one.to)
                .filter(|&to| to > self.now)
                .min();
            let ends = self.ends.peek().map(|&Reverse((end, _))| end).filter(|&end| end < i64::MAX);
            let Some(next) = ends.into_iter().chain(reopens).min() else { break };
            let (mut freed, mut frees_quota) = (Vec::new(), false);
            while let Some(&Reverse((_, tenant))) =
                self.ends.peek().filter(|first| first.0.0 <= next)
            {
                self.ends.pop();
                self.count(tenant, -1);
                let Tenant { node, queue, .. } = self.tenants[tenant];
                self.on_node[node].retain(|&other| other != tenant);
                frees_quota |= queue.is_some_and(|queue| snapshot.queues.is_capped(queue));
                freed.push(node);
            }
            self.now = next;
            changed = (!frees_quota && reopens != Some(next)).then(|| sorted(freed));
        }
        Starts { starts: self.starts, stopped: None }
    }

    /// Starts what can start now. If only some nodes have `changed`, a job needs one of those.
    fn serve(&mut self, mut changed: Option<Vec<NodeId>>) {
        let mut turns = self.turns();
        while let Some(Reverse((.., class))) = turns.pop() {
            self.steps += 10;
            let tried = if self.hold.is_some() { MOST_BACKFILLED } else { 1 };
            let (mut places, first) = (None, self.classes[class].len().saturating_sub(tried));
            let mut shortest = i64::MAX;
            let found = (first..self.classes[class].len()).rev().find(|&at| {
                // A job behind the first of its class can only do better by being shorter.
                let job = self.classes[class][at];
                let known = self.line.jobs[job].runtime.known().unwrap_or(i64::MAX - 1);
                places =
                    (known < shortest).then(|| self.find_room(job, changed.as_deref())).flatten();
                shortest = shortest.min(known);
                places.is_some()
            });
            match found.zip(places) {
                Some((at, places)) => {
                    let job = self.classes[class].remove(at);
                    self.start(job, &places);
                    if self.hold.take_if(|hold| hold.job == job).is_some() {
                        (changed, turns) = (None, self.turns());
                    } else {
                        // The next job of the class has not been tried on the unchanged nodes.
                        changed = None;
                        turns.extend(self.turn(class));
                    }
                }
                None => self.classes[class]
                    .last()
                    .copied()
                    .into_iter()
                    .for_each(|job| self.try_hold(job)),
            }
        }
    }

    fn turns(&self) -> BinaryHeap<Reverse<Turn>> {
        (0..self.classes.len()).filter_map(|class| self.turn(class)).collect()
    }

    fn turn(&self, class: usize) -> Option<Reverse<Turn>> {
        let (snapshot, &first) = (self.line.snapshot, self.classes[class].last()?);
        let job = &self.line.jobs[first];
        let is_holder =
            !job.reserved.is_empty() || self.hold.as_ref().is_some_and(|hold| hold.job == first);
        let parts = self.usage[job.queue].iter().zip(&snapshot.nodes.resources);
        let share = parts
            .map(|(used, one)| used / snapshot.cache.capacity().get(&one.name).max(1) as f64)
            .fold(0.0, f64::max);
        // Shares are never negative, so their bits sort as they do.
        let share = (share / snapshot.queues.all[job.queue].weight).to_bits();
        Some(Reverse((Reverse(job.priority), !is_holder, share, job.since, class)))
    }

    /// The part and the node of each pod of a job, if it fits now.
    fn find_room(&mut self, id: usize, changed: Option<&[NodeId]>) -> Option<Vec<(usize, NodeId)>> {
        let (snapshot, job) = (self.line.snapshot, &self.line.jobs[id]);
        let is_there = |&(column, amount): &Need, pods| {
            u128::from(amount) * u128::from(pods) <= self.free_in_sum[column]
        };
        let fits = |&node: &NodeId| job.parts.iter().any(|part| part.class().fits(self.row(node)));
        if !job
            .parts
            .iter()
            .all(|part| part.class().needs.iter().all(|need| is_there(need, part.pods)))
            || changed.is_some_and(|nodes| !nodes.iter().any(fits))
        {
            return None;
        }
        let ends = job.runtime.known().map_or(i64::MAX, |rest| self.now.saturating_add(rest));
        let is_open = |&node: &NodeId| {
            let is_held =
                |hold: &Hold| hold.job != id && hold.due <= ends && hold.nodes.contains(&node);
            !self.hold.as_ref().is_some_and(is_held)
                && snapshot
                    .reservations_against(job.queue, node)
                    .all(|one| one.to <= self.now || ends <= one.from)
        };
        let mut nodes = Vec::from_iter(snapshot.nodes.ids().filter(fits).filter(is_open));
        let column = job
            .parts
            .first()?
            .class()
            .needs
            .iter()
            .max_by(|a, b| {
                let part = |&&(column, amount): &&Need| {
                    amount as f64 / snapshot.nodes.resources[column].largest
                };
                part(a).total_cmp(&part(b))
            })?
            .0;
        nodes.sort_by_key(|&node| self.row(node)[column]);
        let places = domains(job, nodes)
            .into_iter()
            .find_map(|nodes| fill(job, &nodes, |node| self.row(node).to_vec()));
        self.steps += snapshot.nodes.node_count;

        let is_within = |places: &Vec<(usize, NodeId)>| {
            snapshot.queues.caps(job.queue).all(|(id, quota, cap)| {
                let asked = places.iter().map(|&(part, node)| {
                    quota.asked(&job.parts[part].key.shape.requests, snapshot.node(node))
                });
                let asked: i128 = asked.map(i128::from).sum();
                asked == 0 || self.quotas[id] + asked <= cap.into()
            })
        };
        places.filter(is_within)
    }

    /// Holds the nodes that are expected to be empty first, once the job has waited as long as that takes.
    fn try_hold(&mut self, id: usize) {
        let (snapshot, job) = (self.line.snapshot, &self.line.jobs[id]);
        let is_small = job.parts.iter().all(|part| {
            part.pods == 1
                && part.class().needs.iter().all(|&(column, amount)| {
                    2.0 * (amount as f64) <= snapshot.nodes.resources[column].largest
                })
        });
        if self.hold.is_some()
            || (job.reserved.is_empty() && (is_small || self.now < self.next_hold))
        {
            return;
        }
        let tenants = |node: NodeId| self.on_node[node].iter().map(|&tenant| &self.tenants[tenant]);
        let empty = |node: NodeId| {
            tenants(node).map(|one| one.expected.max(one.ends)).fold(self.now, i64::max)
        };
        let mut nodes = if job.reserved.is_empty() {
            snapshot.nodes.ids().collect()
        } else {
            job.reserved.clone()
        };
        nodes.sort_by_cached_key(|&node| empty(node));
        let drained = |node| {
            let mut row = self.row(node).to_vec();
            tenants(node)
                .flat_map(|one| &one.needs)
                .for_each(|&(column, amount)| row[column] = row[column].saturating_add(amount));
            row
        };
        let found = domains(job, nodes).into_iter().filter_map(|nodes| fill(job, &nodes, drained));
        let found = found
            .map(|places| {
                (places.iter().map(|&(_, node)| empty(node)).fold(self.now, i64::max), places)
            })
            .min();
        self.steps += 10 * snapshot.nodes.node_count;

        let (waited, policy) = (self.now.saturating_sub(job.since), &snapshot.policy.holds);
        let pays = |due: i64| {
            waited >= policy.after.unwrap_or((due - self.now) / 2).max(policy.least_wait())
        };
        if let Some((_, places)) = found.filter(|&(due, _)| !job.reserved.is_empty() || pays(due)) {
            let nodes = BTreeSet::from_iter(places.into_iter().map(|(_, node)| node));
            let due = nodes.iter().flat_map(|&node| tenants(node)).map(|one| one.ends).max();
            self.hold = Some(Hold {
                job: id,
                nodes,
                due: due.filter(|_| policy.backfill).unwrap_or(i64::MIN),
            });
        } else {
            self.next_hold = self.next_hold.max(self.now.saturating_add((waited / 16).max(1)));
        }
    }

    fn start(&mut self, id: usize, places: &[(usize, NodeId)]) {
        let job = &self.line.jobs[id];
        let [ends, expected] = [job.runtime.in_play(self.number), job.runtime.cautious()]
            .map(|rest| self.now.saturating_add(rest));
        for &(part, node) in places {
            let class = job.parts[part].class();
            self.add(Tenant {
                node,
                queue: Some(job.queue),
                requests: &class.shape.requests,
                needs: class.needs.clone(),
                ends,
                expected,
            });
            self.count(self.tenants.len() - 1, 1);
        }
        self.starts[id] = Some(self.now);
    }

    fn add(&mut self, tenant: Tenant<'a>) {
        self.ends.push(Reverse((tenant.ends, self.tenants.len())));
        self.on_node[tenant.node].push(self.tenants.len());
        self.tenants.push(tenant);
    }

    /// Counts a tenant in with 1, and out with -1.
    fn count(&mut self, tenant: usize, sign: i128) {
        let (snapshot, Tenant { node, queue, requests, needs, .. }) =
            (self.line.snapshot, &self.tenants[tenant]);
        for &(column, amount) in needs {
            let allocatable =
                snapshot.state(*node).allocatable(&snapshot.nodes.resources[column].name);
            let free = &mut self.free[node.index() * self.width + column];
            self.free_in_sum[column] -= u128::from(*free);
            *free =
                (i128::from(*free) - sign * i128::from(amount)).clamp(0, allocatable.into()) as u64;
            self.free_in_sum[column] += u128::from(*free);
            queue
                .iter()
                .for_each(|&queue| self.usage[queue][column] += sign as f64 * amount as f64);
        }
        for (id, quota, _) in queue.iter().flat_map(|&queue| snapshot.queues.caps(queue)) {
            self.quotas[id] += sign * i128::from(quota.asked(requests, snapshot.node(*node)));
        }
    }

    fn row(&self, node: NodeId) -> &[u64] {
        &self.free[node.index() * self.width..][..self.width]
    }
}

/// Splits some nodes into the domains that a job may keep to. Their order stays.
fn domains(job: &Waiting<'_>, mut nodes: Vec<NodeId>) -> Vec<Vec<NodeId>> {
    let Some((topology, home)) = &job.within else { return vec![nodes] };
    nodes.retain(|&node| {
        topology.domain(node).is_some_and(|domain| home.is_none_or(|home| home == domain))
    });
    nodes.sort_by_key(|&node| topology.domain(node));
    nodes.chunk_by(|&a, &b| topology.domain(a) == topology.domain(b)).map(<[_]>::to_vec).collect()
}

/// Puts the pods of a job onto the first of some nodes that have the room.
fn fill(
    job: &Waiting<'_>,
    nodes: &[NodeId],
    room: impl Fn(NodeId) -> Vec<u64>,
) -> Option<Vec<(usize, NodeId)>> {
    let (mut left, mut places) =
        (Vec::from_iter(job.parts.iter().map(|part| part.pods)), Vec::new());
    for &node in nodes {
        let mut free = room(node);
        for (at, part) in
            job.parts.iter().enumerate().filter(|(_, part)| part.class().filter.admits(node))
        {
            let (class, most) = (part.class(), if job.is_one_per_node { 1 } else { u64::MAX });
            for _ in 0..left[at].min(most) {
                if !covers(&free, &class.needs) {
                    break;
                }
                class.needs.iter().for_each(|&(column, amount)| free[column] -= amount);
                left[at] -= 1;
                places.push((at, node));
            }
        }
        if left.iter().all(|&pods| pods == 0) {
            return Some(places);
        }
    }
    None
}
