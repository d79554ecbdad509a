//! One cache and one planner over many rounds, driven as the scheduler's loop drives them. Every
//! round is judged before it is committed.

use std::collections::BTreeMap;

use cache::Cache;
use model::*;
use planner::Planner;

use crate::build::P;
use crate::world::World;

/// A planner that is still due after so many rounds within the default budget is taken to spin.
pub const FEW_ROUNDS: usize = 12;

pub struct Live {
    pub cache: Cache,
    pub planner: Planner,
    pub policy: Policy,
    pub now: i64,
    namespaces: BTreeMap<Text, Labels>,
    created: usize,
}

impl Live {
    pub fn new(world: &World) -> Self {
        let (cache, policy, now) = (world.cache(), world.policy.clone(), world.now);
        let planner = Planner::new(&cache, &policy, now);
        Self { cache, planner, policy, now, namespaces: BTreeMap::new(), created: world.created }
    }

    /// Changes the cache, and tells the planner if that made any delta.
    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut Cache) -> T) -> T {
        let result = edit(&mut self.cache);
        let deltas = self.cache.take_deltas();
        if !deltas.is_empty() {
            self.planner.update(&self.cache, &deltas, self.now);
        }
        result
    }

    pub fn apply(&mut self, change: Change) {
        match &change {
            Change::Namespace(name, labels) => {
                _ = self.namespaces.insert(name.clone(), labels.clone())
            }
            Change::NamespaceGone(name) => _ = self.namespaces.remove(name),
            _ => {}
        }
        self.edit(|cache| cache.apply(change));
    }

    /// The pods are numbered on from those of the world.
    pub fn add(&mut self, pods: impl IntoIterator<Item = P>) {
        for pod in pods {
            self.created += 1;
            self.apply(Change::Pod(pod.created(self.created, self.now)));
        }
    }

    /// Deletes the pods with this name.
    pub fn delete(&mut self, name: &str) {
        for pod in self.world().scene.pods.into_iter().filter(|pod| pod.name == name) {
            self.apply(Change::PodGone(pod.uid));
        }
    }

    pub fn world(&self) -> World {
        let mut world = World::seen_in(&self.cache, &self.policy, self.now);
        world.scene.namespaces.clone_from(&self.namespaces);
        world
    }

    pub fn is_due(&self) -> bool {
        self.planner.is_due(self.now)
    }

    /// What a new planner with the default budget would do now.
    pub fn fresh_plan(&self) -> Plan {
        let policy = Policy { round_budget: Steps::default(), ..self.policy.clone() };
        planner::plan(&self.cache, &policy, self.now)
    }

    /// Makes one round, whether or not it is due.
    pub fn try_round(&mut self) -> Result<Plan, String> {
        let plan = self.planner.plan(&self.cache, self.now, &mut |_| {});
        self.commit(plan)
    }

    /// Makes rounds for as long as one is due. It never asks for reasons, because a round that
    /// explains would also serve a job whose wake was lost.
    pub fn try_settle(&mut self, most_rounds: usize) -> Result<Vec<Plan>, String> {
        let mut plans = Vec::new();
        while self.is_due() {
            if let Some(last) = plans.last().filter(|_| plans.len() == most_rounds) {
                return Err(format!(
                    "still due after {most_rounds} rounds{}",
                    self.world().show(last)
                ));
            }
            plans.push(self.try_round()?);
        }
        Ok(plans)
    }

    #[track_caller]
    pub fn round(&mut self) -> Plan {
        or_fail(self.try_round())
    }

    /// Returns all that the rounds placed and evicted, as one plan.
    #[track_caller]
    pub fn settle(&mut self) -> Plan {
        let mut all = Plan::default();
        for plan in or_fail(self.try_settle(FEW_ROUNDS)) {
            all.placements.extend(plan.placements);
            all.preemptions.extend(plan.preemptions);
        }
        all
    }

    /// Makes one round that also works out reasons.
    #[track_caller]
    pub fn explain(&mut self) -> Plan {
        let plan = self.planner.explain(&self.cache, self.now);
        or_fail(self.commit(plan))
    }

    fn commit(&mut self, plan: Plan) -> Result<Plan, String> {
        let world = self.world();
        world.check_rules(&self.cache, &plan).map_err(|fault| fault + &world.show(&plan))?;
        self.edit(|cache| cache.commit(&plan, &world.policy, world.now));
        if plan.is_unfinished && !self.is_due() {
            return Err("no round is due after an unfinished one".into());
        }
        Ok(plan)
    }
}

/// `unwrap` would print a fault's many lines as one.
#[track_caller]
fn or_fail<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(fault) => panic!("{fault}"),
    }
}
