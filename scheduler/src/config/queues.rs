//! The tree of queues.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};
use informers::Quantity;
use model::{Quota, Resources, Strategy, Text};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::values::{LabelKey, NodeLabel, PositiveSeconds, Weight};

type Amounts = Option<BTreeMap<Text, Quantity>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Queue {
    name: Spanned<String>,
    weight: Option<Weight>,
    namespaces: Option<Vec<String>>,
    guarantee: Amounts,
    cap: Amounts,
    models: Option<Vec<Model>>,
    default_runtime: Option<PositiveSeconds>,
    max_runtime: Option<PositiveSeconds>,
    restartable: Option<bool>,
    paused: Option<bool>,
    strategy: Option<Strategy>,
    reclaimable: Option<bool>,
    split_by: Option<Split>,
    queues: Option<Vec<Queue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Model {
    node_label: NodeLabel,
    guarantee: Amounts,
    cap: Amounts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `label` and perhaps a `cap`, as in {label: user}")]
struct Split {
    label: LabelKey,
    cap: Amounts,
}

/// Validates the tree of queues and flattens it, with parents before their children.
pub fn flatten(tree: Vec<Queue>) -> Result<Vec<model::Queue>> {
    let (mut queues, mut lines, mut names) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = tree.into_iter().rev().map(|queue| (None, queue)).collect();
    let blame = |name: &str, line: u64, error| anyhow!("queue {name:?} at line {line} {error}");
    while let Some((parent, mut queue)) = stack.pop() {
        let (name, line) = (queue.name.value.clone(), queue.name.referenced.line());
        stack.extend(
            queue
                .queues
                .take()
                .into_iter()
                .flatten()
                .rev()
                .map(|child| (Some(queues.len()), child)),
        );
        let flat = if names.insert(name.clone()) {
            flat(queue, parent)
        } else {
            Err(anyhow!("is defined twice"))
        };
        queues.push(flat.map_err(|error| blame(&name, line, error))?);
        lines.push(line);
    }
    for (index, (queue, line)) in queues.iter().zip(lines).enumerate() {
        check_children(&queues, index).map_err(|error| blame(&queue.name, line, error))?;
    }
    Ok(queues)
}

fn flat(queue: Queue, parent: Option<usize>) -> Result<model::Queue> {
    let name = queue.name.value;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    ensure!(
        (1..=63).contains(&name.len()) && name.chars().all(is_allowed),
        "needs a name that can be a label value: 1 to 63 letters, digits, '-', '_' or '.'"
    );
    let mut quotas = quotas(None, queue.guarantee, queue.cap)?;
    for Model { node_label, guarantee, cap } in queue.models.into_iter().flatten() {
        let nodes = Some(node_label.0);
        ensure!(quotas.iter().all(|quota| quota.nodes != nodes), "has the same model twice");
        quotas.extend(self::quotas(nodes, guarantee, cap)?);
    }
    let [default_runtime, max_runtime] =
        [queue.default_runtime, queue.max_runtime].map(|time| Some(time?.0));
    ensure!(
        default_runtime.zip(max_runtime).is_none_or(|(default, max)| default <= max),
        "has a defaultRuntime above its maxRuntime"
    );
    let split = queue.split_by.map(|Split { label, cap }| {
        self::quotas(None, None, cap).map(|caps| model::Split { label: label.0, caps })
    });
    Ok(model::Queue {
        split: split.transpose()?,
        is_paused: queue.paused.unwrap_or(false),
        strategy: queue.strategy,
        is_reclaimable: queue.reclaimable,
        name: name.into(),
        parent,
        weight: queue.weight.map_or(1.0, |weight| weight.0),
        namespaces: queue.namespaces.map(|names| names.into_iter().map(Into::into).collect()),
        quotas,
        default_runtime,
        max_runtime,
        is_restartable: queue.restartable,
    })
}

fn quotas(nodes: Option<(Text, Text)>, guarantee: Amounts, cap: Amounts) -> Result<Vec<Quota>> {
    let (guarantee, cap) = (guarantee.unwrap_or_default(), cap.unwrap_or_default());
    let resources: BTreeSet<&Text> = guarantee.keys().chain(cap.keys()).collect();
    let quota = |resource: &Text| {
        let is_built_in =
            matches!(resource.as_str(), "cpu" | "memory" | "ephemeral-storage" | Resources::PODS);
        let is_real =
            is_built_in || resource.starts_with("hugepages-") || Resources::is_extended(resource);
        ensure!(
            is_real && !resource.starts_with("requests.") && !resource.starts_with("limits."),
            "names {resource:?}, which is no resource of a node; those are like cpu, memory or nvidia.com/gpu"
        );
        let amount = |amounts: &BTreeMap<Text, Quantity>| {
            amounts.get(resource).map(|quantity| quantity.amount(resource))
        };
        let (guarantee, cap) = (amount(&guarantee).unwrap_or(0), amount(&cap));
        ensure!(
            cap.is_none_or(|cap| guarantee <= cap),
            "has a guarantee of {resource} above the cap"
        );
        Ok(Quota { resource: resource.clone(), nodes: nodes.clone(), guarantee, cap })
    };
    resources.into_iter().map(quota).collect()
}

fn check_children(queues: &[model::Queue], parent: usize) -> Result<()> {
    let queue = &queues[parent];
    let children: Vec<_> = queues.iter().filter(|child| child.parent == Some(parent)).collect();
    ensure!(
        queue.split.is_none() || children.is_empty(),
        "has both splitBy and queues; split the queues below it instead"
    );
    for quota in &queue.quotas {
        let theirs = children.iter().flat_map(|child| &child.quotas);
        let theirs = theirs
            .filter(|other| (&other.resource, &other.nodes) == (&quota.resource, &quota.nodes));
        let promised: u128 = theirs.map(|other| u128::from(other.guarantee)).sum();
        let own = Some(quota.guarantee).filter(|&amount| amount > 0).or(quota.cap);
        ensure!(
            own.is_none_or(|own| promised <= own.into()),
            "has less {} than the queues below it are guaranteed",
            quota.resource
        );
    }
    let mut listed = children.iter().flat_map(|child| child.namespaces.iter().flatten());
    match listed.find(|name| queue.namespaces.as_ref().is_some_and(|own| !own.contains(name))) {
        Some(name) => bail!("does not admit the namespace {name:?}, which a queue below it lists"),
        None => Ok(()),
    }
}
