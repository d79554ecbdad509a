//! A suggested change, made for real, lets the pod start.

use std::sync::Arc;

use fastrand::Rng;
use model::*;

use crate::build::reason_of;
use crate::world::World;
use crate::world_properties::{random_jobs, random_world, seeds};

fn apply(world: &mut World, subject: &Pod, remedy: &Remedy) {
    let nodes = &mut world.scene.nodes;
    match remedy {
        Remedy::AddNodes { like, count } => {
            let like = nodes.iter().find(|node| node.name == *like).unwrap().clone();
            nodes.extend((1..=*count).map(|number| like.copy(number)));
        }
        Remedy::Uncordon(name) => {
            nodes.iter_mut().for_each(|node| node.unschedulable &= node.name != *name)
        }
        Remedy::RaiseCap { queue, quota, to } => {
            let quotas =
                &mut world.policy.queues.iter_mut().find(|one| one.name == *queue).unwrap().quotas;
            quotas.iter_mut().find(|one| one.resource == quota.resource).unwrap().cap = Some(*to);
        }
        _ => {}
    }
    let shape = world.scene.pods.iter().find(|pod| pod.uid == subject.uid).unwrap().shape.clone();
    let is_of_job = |pod: &&mut Pod| {
        pod.uid == subject.uid || (pod.gang.is_some() && pod.gang_key() == subject.gang_key())
    };
    for pod in world.scene.pods.iter_mut().filter(is_of_job) {
        let (mut other, is_alike) = (Shape::default(), pod.node.is_none() && pod.shape == shape);
        let shape = if is_alike { Arc::make_mut(&mut pod.shape) } else { &mut other };
        match remedy {
            Remedy::Request { resource, amount } => {
                shape.requests = shape
                    .requests
                    .iter()
                    .map(|(name, old)| (name.clone(), if name == resource { *amount } else { old }))
                    .collect();
            }
            Remedy::Tolerate(key) => shape.node_rules.tolerations.push(Toleration {
                key: key.clone(),
                values: Tolerates::Any,
                effect: None,
            }),
            Remedy::RemoveNodeRules => {
                (shape.node_rules.selector, shape.node_rules.affinity) = Default::default()
            }
            Remedy::RemovePodRules => {
                (shape.host_ports, shape.affinity, shape.anti_affinity, shape.spreads) =
                    Default::default()
            }
            Remedy::RaisePriority(priority) => pod.priority = *priority,
            Remedy::RemoveTopology => {
                Arc::make_mut(pod.gang.as_mut().unwrap()).topology.required = None
            }
            Remedy::LowerMinimum(pods) => {
                Arc::make_mut(pod.gang.as_mut().unwrap()).minimum = Minimum::Count(*pods)
            }
            _ => {}
        }
    }
}

#[test]
fn every_remedy_works_and_the_search_leaves_no_trace() {
    let (mut waiting, mut helped) = (0, 0);
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng, false);
        world.add(random_jobs(rng, 0, false));
        world.step();
        world.add(random_jobs(rng, 1, false));
        let (cache, plan) = (world.cache(), world.plan());
        let is_placed = |pod: &Pod| {
            pod.node.is_some() || plan.placements.iter().any(|one| one.pod.uid == pod.uid)
        };
        let Some(pod) = world.scene.pods.iter().rfind(|pod| !is_placed(pod)).cloned().map(Arc::new)
        else {
            continue;
        };
        let reason = reason_of(&cache, &plan, &pod).unwrap();
        let remedies =
            planner::diagnose(&cache, &world.policy, world.now, &plan, &pod, reason).remedies;
        assert_eq!(planner::plan(&cache, &world.policy, world.now), plan, "seed {seed}");
        waiting += 1;
        if !remedies.is_empty() {
            helped += 1;
            remedies.iter().for_each(|remedy| apply(&mut world, &pod, remedy));
            let plan = world.plan();
            let nominees =
                plan.preemptions.iter().flat_map(|one| &one.nominees).map(|(pod, _)| pod);
            let mut starting = plan.placements.iter().map(|one| &one.pod).chain(nominees);
            assert!(
                starting.any(|other| other.uid == pod.uid),
                "seed {seed}: {remedies:?}{}",
                world.show(&plan)
            );
        }
    }
    assert!(helped * 10 > waiting * 7 && waiting > 100, "{helped} of {waiting}");
}
