//! How a node or a queue stands.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cache::Devices;
use model::{Amount, DeviceId, Resources};
use planner::Planner;
use serde_json::{Value, json};

use super::{Answer, Facts, Subject, time};
use crate::core::health::Episode;
use crate::observe::view::queues::{QueueRow, is_within};

impl Facts {
    pub(super) fn of_node(&self, subject: &Subject) -> Result<Answer> {
        let found = self
            .cache
            .node_state(&subject.name)
            .and_then(|state| Some((state.node.as_ref()?, state)));
        let (node, node_state) =
            found.with_context(|| format!("there is no node {}", subject.name))?;
        let limits =
            self.view.node(&node.name).map(|row| row.restrictions.clone()).unwrap_or_default();
        let (state, words) = if limits.is_empty() {
            ("open", "takes pods")
        } else {
            ("restricted", "does not take every pod")
        };
        let mut answer = Answer::new(subject, None, state, words);
        answer.add("restrictions", &limits, "It is", limits.clone());

        let names = node.allocatable.iter().map(|(name, _)| name);
        let free: Resources = names.map(|name| (name.clone(), node_state.free(name))).collect();
        let room = node.allocatable.iter().map(|(name, all)| {
            format!("{} of {} {name}", Amount(name, free.get(name)), Amount(name, all))
        });
        answer.add("allocatable", &node.allocatable, "", []);
        answer.add("free", &free, "Free", room);
        let holds =
            self.plan.holds.iter().filter(|hold| hold.nodes.contains(&node.name)).map(|hold| {
                let (kind, namespace, name) = hold.job.title();
                format!(
                    "{kind} {namespace}/{name}{}",
                    hold.expected_start
                        .map(|start| format!(", due by {}", time(start)))
                        .unwrap_or_default()
                )
            });
        let holds: Vec<_> = holds.collect();
        answer.add("heldFor", &holds, "Held for", holds.clone());

        let mut pods: Vec<_> = node_state.pods().collect();
        pods.sort_by_key(|pod| (&pod.namespace, &pod.name));
        let rows = pods.iter().map(|pod| json!({"namespace": pod.namespace, "pod": pod.name, "priority": pod.priority, "requests": pod.shape.requests}));
        let lines = pods.iter().map(|pod| {
            format!(
                "{}/{}: {}{}",
                pod.namespace,
                pod.name,
                pod.shape.requests,
                if pod.terminating { " (terminating)" } else { "" }
            )
        });
        answer.add("pods", Value::from_iter(rows), "Used by", lines);

        let Devices { inventory, claims, .. } = self.cache.devices();
        let holders =
            |id| Vec::from_iter(claims.holders(id).iter().map(|(claim, _)| claim.as_str()));
        let rows = inventory.devices(node).map(|device| {
            let (DeviceId { driver, pool, name }, taints) = (&device.id, inventory.taints(device).map(|taint| &*taint.key));
            json!({"driver": driver, "pool": pool, "device": name, "claims": holders(&device.id), "taints": Vec::from_iter(taints)})
        });
        let lines = inventory.devices(node).map(|device| {
            let taints =
                inventory.taints(device).map(|taint| format!(" (tainted with {})", taint.key));
            let users = Some(holders(&device.id).join(", ")).filter(|all| !all.is_empty());
            format!(
                "{}: {}{}",
                device.id,
                users.as_deref().unwrap_or("no claim"),
                String::from_iter(taints)
            )
        });
        answer.add("devices", Value::from_iter(rows), "Devices", lines);

        let episodes =
            self.context.history.get(&node.name).map_or(&[][..], |record| &record.episodes);
        let lines = episodes.iter().rev().map(|episode| {
            let end = episode.outcome();
            format!(
                "{:.0} {}, {} pod(s) lost, {end}. {}",
                episode.detected, episode.cause, episode.pods_lost, episode.evidence
            )
        });
        answer.add(
            "episodes",
            Value::from_iter(episodes.iter().map(Episode::to_json)),
            "History",
            lines,
        );
        Ok(answer)
    }

    pub(super) fn of_queue(&self, subject: &Subject) -> Result<Answer> {
        let statuses =
            Planner::new(&self.cache, &self.policy, self.context.time).queue_statuses(&self.cache);
        let queues = Vec::from_iter(statuses.iter().map(QueueRow::new));
        let by_name =
            || queues.iter().find(|queue| queue.path.ends_with(&format!("/{}", subject.name)));
        let queue = queues.iter().find(|queue| queue.path == subject.name).or_else(by_name);
        let queue = queue.with_context(|| {
            format!(
                "there is no queue {} in the config, and no such namespace has work",
                subject.name
            )
        })?;
        let words = format!(
            "has {:.0}% of the cluster, and its weight entitles it to {:.0}%",
            queue.share * 100.0,
            queue.fair_share * 100.0
        );
        let mut answer = Answer::new(
            subject,
            None,
            if queue.waiting.is_empty() { "served" } else { "waiting" },
            &words,
        );
        answer.json.extend(
            [
                ("path", json!(queue.path)),
                ("weight", json!(queue.weight)),
                ("share", json!(queue.share)),
                ("fairShare", json!(queue.fair_share)),
            ]
            .map(|(key, value)| (key.into(), value)),
        );
        for (key, label, resources) in
            [("used", "Uses", &queue.used), ("waiting", "Waits for", &queue.waiting)]
        {
            answer.add(
                key,
                resources,
                label,
                (!resources.is_empty()).then(|| resources.to_string()),
            );
        }
        answer.add("quotas", &queue.quotas, "Quotas", queue.quotas.iter().map(ToString::to_string));
        answer.add("paused", queue.paused, "It is", queue.paused.then(|| "paused".into()));

        let mut reasons = BTreeMap::<String, usize>::new();
        for set in &self.view.waiting {
            if let Some((path, reason)) = set.queue.as_ref().zip(set.reason.as_ref())
                && is_within(path, &queue.path)
            {
                *reasons.entry(reason.to_string()).or_default() += set.pods.len();
            }
        }
        let mut reasons: Vec<_> = reasons.into_iter().collect();
        reasons.sort_by_key(|&(_, pods)| std::cmp::Reverse(pods));
        reasons.truncate(10);
        let rows = reasons.iter().map(|(message, pods)| json!({"message": message, "pods": pods}));
        answer.add(
            "reasons",
            Value::from_iter(rows),
            "Because",
            reasons.iter().map(|(message, pods)| format!("{pods} pod(s): {message}")),
        );
        Ok(answer)
    }
}
