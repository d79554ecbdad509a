//! How a node or a queue stands.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cache::Devices;
use model::{Amount, DeviceId, Resources};
use serde_json::{Value, json};

use super::{Answer, Facts, Subject, time};
use crate::core::health::Episode;

impl Facts {
    pub(super) fn of_node(&self, subject: &Subject) -> Result<Answer> {
        let found = self
            .cache
            .node_state(&subject.name)
            .and_then(|state| Some((state.node.as_ref()?, state)));
        let (node, node_state) =
            found.with_context(|| format!("there is no node {}", subject.name))?;
        let exclusions = node_state.backoff.exclusions.iter().map(|exclusion| {
            format!("avoided for {}, after rejections with {}", exclusion.concern, exclusion.cause)
        });
        let limits: Vec<String> = planner::restrictions(node, node_state)
            .iter()
            .map(ToString::to_string)
            .chain(exclusions)
            .collect();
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
            let end = episode.ending.map_or("open", |ending| ending.name());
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
        let planner = self.planner();
        let queue_statuses = planner.queue_statuses(&self.cache);
        let by_name = || {
            queue_statuses.iter().find(|queue| queue.path.rsplit('/').next() == Some(&subject.name))
        };
        let queue = queue_statuses.iter().find(|queue| queue.path == subject.name).or_else(by_name);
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
        let quotas = queue
            .quotas
            .iter()
            .map(|(quota, used)| crate::observe::view::QuotaRow::new(quota, *used));
        let quotas: Vec<_> = quotas.collect();
        answer.add("quotas", &quotas, "Quotas", quotas.iter().map(ToString::to_string));

        let (committed, prefix) = (self.committed(), format!("{}/", queue.path));
        let mut reasons = BTreeMap::<String, usize>::new();
        for (_, set) in committed.backlog().sets() {
            if let Some((path, reason)) =
                planner.queue_path(&self.cache, &set.key).zip(set.reason.as_ref())
                && format!("{path}/").starts_with(&prefix)
            {
                *reasons.entry(reason.to_string()).or_default() += set.count();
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
