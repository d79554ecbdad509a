//! What each operation does to the room, the counters, the quotas and the disruption budgets, and how that is undone.

use model::{NodeId, Resources, Usage};

use super::{Operation, Transaction};
use crate::index::nodes::UNOFFERED;
use crate::index::queues::Counted;
use crate::index::room::Need;
use crate::index::running::RunningPod;
use crate::state::class::Candidate;
use crate::state::disruptions::Disruptions;
use crate::timeline::{AFTER_EVICTIONS, ALWAYS, END, NOW, Sign, Stages};

pub(super) const NEW_POD: &[Counted] = &[Counted::All, Counted::Staying];

impl<'a> Transaction<'a> {
    pub(super) fn count(
        &mut self,
        operation: &Operation<'a>,
        stages: Stages,
        direction: Direction,
    ) {
        match *operation {
            Operation::Assume(candidate, node) => {
                self.count_assumed(candidate, node, stages, Sign::Plus, direction)
            }
            Operation::Release(candidate, node) => {
                self.count_assumed(candidate, node, stages, Sign::Minus, direction)
            }
            Operation::Withhold(queue, node, ref amounts) => {
                let sign = direction.of(Sign::Plus);
                self.count_room(
                    node,
                    &self.columns(amounts),
                    stages.clone(),
                    Sign::Plus,
                    direction,
                );
                if stages.start == NOW {
                    let count = if sign == Sign::Plus { Usage::add } else { Usage::subtract };
                    count(self.withheld.entry(node).or_default(), amounts);
                }
                self.quotas.charge(
                    (queue, amounts, self.snapshot.node(node)),
                    NEW_POD,
                    stages,
                    sign,
                );
            }
            Operation::Charge(queue, ref amounts) => {
                self.quotas.charge(
                    (queue, amounts, None),
                    NEW_POD,
                    stages,
                    direction.of(Sign::Plus),
                );
            }
            Operation::Vacate(running) => {
                self.count_departure(running, stages, Sign::Minus, direction)
            }
            Operation::Spare(running) => {
                self.count_departure(running, stages, Sign::Plus, direction)
            }
        }
    }

    fn count_assumed(
        &mut self,
        candidate: Candidate<'a>,
        node: NodeId,
        stages: Stages,
        sign: Sign,
        direction: Direction,
    ) {
        let (class, net) = (candidate.class, direction.of(sign));
        if stages == ALWAYS {
            self.room.change_always(node, &class.needs, net.opposite());
        } else {
            self.count_room(node, &class.needs, stages.clone(), sign, direction);
        }
        self.counters.count(&class.subjects, node, stages.clone(), net);
        self.quotas.charge(
            (candidate.queue, &class.shape.requests, self.snapshot.node(node)),
            NEW_POD,
            stages,
            net,
        );
        if self.would_probe(class, node) {
            self.probed.tally(&node, net == Sign::Plus);
        }
    }

    fn count_departure(
        &mut self,
        running: RunningPod<'a>,
        stages: Stages,
        sign: Sign,
        direction: Direction,
    ) {
        let (pod, is_leaving) = (running.pod, direction.of(sign) == Sign::Minus);
        self.count_running(running, stages.clone(), sign, direction);
        match if is_leaving { stages.start } else { stages.end } {
            END => self.gone.remove(&pod.uid),
            stage => self.gone.insert(&pod.uid, stage),
        };
        if let Some(controller) =
            pod.controller().filter(|_| !pod.terminating && stages.start == AFTER_EVICTIONS)
        {
            self.lost_pods.tally(&controller, is_leaving);
        }
        if pod.is_leaving() || stages.start > AFTER_EVICTIONS {
            return;
        }
        // A pod that a look-ahead supposes gone is already missing from the look-ahead's copy of its gang.
        if let Some(gang) = pod.gang_key().filter(|_| stages.start == AFTER_EVICTIONS) {
            self.lost_members.entry(gang).or_default().tally(pod.role(), is_leaving);
        }
        for budget in self.disruptions.get_or_init(|| Disruptions::new(self.snapshot)).guarding(pod)
        {
            self.disrupted.tally(&budget, is_leaving);
        }
    }

    /// Counts a running pod in or out. Its volumes stay counted, since detaching them takes time.
    pub(super) fn count_running(
        &mut self,
        RunningPod { pod, node, queue }: RunningPod<'a>,
        stages: Stages,
        sign: Sign,
        direction: Direction,
    ) {
        let (snapshot, requests, net) = (self.snapshot, &pod.shape.requests, direction.of(sign));
        if snapshot.nodes.exists(node) {
            self.count_room(node, &self.columns(&pod.room()), stages.clone(), sign, direction);
            self.counters.count(
                &snapshot.cache.affinity().subjects_of(pod),
                node,
                stages.clone(),
                net,
            );
        }
        if let Some(queue) = queue {
            self.quotas.charge(
                (queue, requests, snapshot.node(node)),
                Counted::of(pod),
                stages,
                net,
            );
        }
    }

    /// Counts something that takes room in or out.
    fn count_room(
        &mut self,
        node: NodeId,
        needs: &[Need],
        stages: Stages,
        sign: Sign,
        direction: Direction,
    ) {
        match direction {
            Direction::Do => self.room.change(node, needs, stages, sign.opposite()),
            Direction::Undo => self.room.undo(node, needs, stages, sign.opposite()),
        }
    }

    /// The requests that have a column.
    pub(super) fn columns(&self, requests: &Resources) -> Vec<Need> {
        let mut needs = self.snapshot.nodes.needs(requests);
        needs.retain(|&(column, _)| column != UNOFFERED);
        needs
    }
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Do,
    Undo,
}

impl Direction {
    fn of(self, sign: Sign) -> Sign {
        match self {
            Self::Do => sign,
            Self::Undo => sign.opposite(),
        }
    }
}
