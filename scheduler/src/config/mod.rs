//! The config file. docs/reference.md describes its keys.

mod queues;
mod reservations;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use model::{GangPolicy, HoldPolicy, Policy, PreemptionPolicy, Release, Strategy, Text};
use serde::Deserialize;
use serde_saphyr::Spanned;
use values::{Percent, Positive, PositiveSeconds, QueueLabel, Seconds, Whole};

const VERSION: u32 = 1;
/// As much as a ConfigMap holds, and some more.
const MOST_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: Option<Whole>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    #[serde(rename = "version")]
    _version: Whole,
    strategy: Option<Strategy>,
    resource_weights: Option<BTreeMap<Text, Whole>>,
    gangs: Option<Gangs>,
    holds: Option<Holds>,
    queues: Option<Vec<queues::Queue>>,
    queue_labels: Option<Vec<QueueLabel>>,
    usage_half_life: Option<PositiveSeconds>,
    preemption: Option<Preemption>,
    reservations: Option<Vec<reservations::Reservation>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Gangs {
    mend_timeout: Option<PositiveSeconds>,
    release: Option<Release>,
    topology_levels: Option<Vec<Text>>,
    all_volcano_groups: Option<bool>,
    provisioning_requests: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Holds {
    enabled: Option<bool>,
    after: Option<Seconds>,
    lapse_after: Option<PositiveSeconds>,
    further_percent: Option<Percent>,
    backfill: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Preemption {
    enabled: Option<bool>,
    foreign_pods: Option<bool>,
    minimum_runtime: Option<Seconds>,
    per_minute: Option<Positive>,
}

/// The text of a file that is a valid config.
pub fn load(path: &Path) -> Result<String> {
    let text = read(path).and_then(|text| parse(&text).map(|_| text));
    text.with_context(|| format!("cannot use the config {}", path.display()))
}

pub fn read(path: &Path) -> Result<String> {
    Ok(informers::read_text(informers::open(path, MOST_BYTES)?, MOST_BYTES)?)
}

pub fn parse(text: &str) -> Result<Policy> {
    // The version comes first, so that a newer file is not blamed for its newer keys.
    match yaml::<Versioned>(text)?.and_then(|file| file.version) {
        Some(Whole(VERSION)) => {}
        Some(Whole(other)) => {
            bail!("it has version {other}, and this weir reads version {VERSION}")
        }
        None => bail!("it needs the line `version: {VERSION}`"),
    }
    let config: Config = yaml(text)?.context("it is empty")?;
    let queues = queues::flatten(config.queues.unwrap_or_default())?;
    let reservations = config.reservations.into_iter().flatten().map(|one| one.check(&queues));
    Ok(Policy {
        strategy: config.strategy.unwrap_or_default(),
        weights: config
            .resource_weights
            .into_iter()
            .flatten()
            .map(|(name, weight)| (name, weight.0))
            .collect(),
        gangs: config.gangs.unwrap_or_default().over(GangPolicy::default()),
        holds: config.holds.unwrap_or_default().over(HoldPolicy::default()),
        reservations: reservations.collect::<Result<_>>()?,
        queues,
        queue_labels: config.queue_labels.into_iter().flatten().map(|label| label.0).collect(),
        usage_half_life: config.usage_half_life.map(|time| time.0),
        preemption: config.preemption.unwrap_or_default().over(PreemptionPolicy::default()),
        ..Policy::default()
    })
}

impl Gangs {
    fn over(self, usual: GangPolicy) -> GangPolicy {
        GangPolicy {
            mend_timeout: self.mend_timeout.map_or(usual.mend_timeout, |time| time.0),
            release: self.release.unwrap_or(usual.release),
            requests_nodes: self.provisioning_requests.unwrap_or(usual.requests_nodes),
            topology_levels: self.topology_levels.unwrap_or(usual.topology_levels),
            takes_all_volcano_groups: self
                .all_volcano_groups
                .unwrap_or(usual.takes_all_volcano_groups),
        }
    }
}

impl Holds {
    fn over(self, usual: HoldPolicy) -> HoldPolicy {
        HoldPolicy {
            enabled: self.enabled.unwrap_or(usual.enabled),
            after: self.after.map(|time| time.0),
            lapse_after: self.lapse_after.map_or(usual.lapse_after, |time| time.0),
            further_percent: self
                .further_percent
                .map_or(usual.further_percent, |percent| percent.0),
            backfill: self.backfill.unwrap_or(usual.backfill),
        }
    }
}

impl Preemption {
    fn over(self, usual: PreemptionPolicy) -> PreemptionPolicy {
        PreemptionPolicy {
            enabled: self.enabled.unwrap_or(usual.enabled),
            foreign_pods: self.foreign_pods.unwrap_or(usual.foreign_pods),
            minimum_runtime: self.minimum_runtime.map_or(usual.minimum_runtime, |time| time.0),
            per_minute: self.per_minute.map_or(usual.per_minute, |rate| rate.0),
        }
    }
}

/// Parses the file's only YAML document. `None` if it has none.
fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<Option<T>> {
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Spanned<T>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| {
            let message = informers::yaml_problem(&error);
            match suggestion(&message) {
                Some(name) => anyhow!("{message}; did you mean `{name}`?"),
                None => anyhow!("{message}"),
            }
        })?;
    if let Some(second) = documents.get(1) {
        bail!("a second document begins at line {}", second.referenced.line());
    }
    Ok(documents.into_iter().next().map(|document| document.value))
}

/// The known key or value that is closest to the unknown one in an error message of serde's.
fn suggestion(message: &str) -> Option<&str> {
    let (_, rest) =
        message.split_once("unknown field `").or(message.split_once("unknown variant `"))?;
    let (unknown, rest) = rest.split_once("`, expected ")?;
    let known =
        rest.trim_start_matches("one of ").split(" at line ").next()?.split([',', '`', ' ']);
    let likeness = |name: &str| strsim::jaro(&unknown.to_lowercase(), &name.to_lowercase());
    known.filter(|name| likeness(name) > 0.7).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have stored this format: the samples must open in every later release.
    #[test]
    fn version_1_opens() {
        let weights = [("cpu".into(), 1), ("nvidia.com/gpu".into(), 3)].into();
        let policy = parse(include_str!("../../tests/formats/config-v1.yaml")).unwrap();
        assert_eq!(policy, Policy { strategy: Strategy::Spread, weights, ..Policy::default() });
        assert_eq!(parse("version: 1").unwrap(), Policy::default());

        let policy = parse(include_str!("../../tests/formats/config-v1-sharing.yaml")).unwrap();
        let gangs = GangPolicy {
            mend_timeout: 300,
            release: Release::All,
            topology_levels: vec!["example.com/block".into()],
            takes_all_volcano_groups: true,
            requests_nodes: false,
        };
        let holds = HoldPolicy {
            enabled: false,
            after: Some(90),
            lapse_after: 3600,
            further_percent: 10,
            backfill: false,
        };
        let preemption = PreemptionPolicy {
            enabled: false,
            foreign_pods: true,
            minimum_runtime: 600,
            per_minute: 6,
        };
        assert_eq!((policy.gangs, policy.holds, policy.preemption), (gangs, holds, preemption));
        assert_eq!(policy.usage_half_life, Some(7 * 86_400));
        let tree = policy.queues.iter().map(|queue| (&*queue.name, queue.parent, queue.weight));
        assert!(tree.eq([("research", None, 2.5), ("vision", Some(0), 1.0), ("etl", None, 1.0)]));
        assert_eq!(policy.queues[0].namespaces, Some(vec!["vision".into(), "speech".into()]));
        let quotas = policy.queues[0]
            .quotas
            .iter()
            .map(|quota| (&*quota.resource, quota.nodes.is_some(), quota.guarantee, quota.cap));
        let expected = [
            ("cpu", false, 0, Some(500)),
            ("nvidia.com/gpu", false, 16, Some(32)),
            ("nvidia.com/gpu", true, 8, Some(8)),
        ];
        assert!(quotas.eq(expected));
    }

    #[test]
    fn version_1_opens_with_limits_and_reservations() {
        let policy = parse(include_str!("../../tests/formats/config-v1-limits.yaml")).unwrap();
        let (queue, reservation) = (&policy.queues[0], &policy.reservations[0]);
        assert_eq!(
            (queue.default_runtime, queue.max_runtime, queue.is_restartable),
            (Some(3600), Some(172_800), Some(true))
        );
        assert_eq!(
            (reservation.from, reservation.to, reservation.queue.as_deref()),
            (1_799_481_600, 1_799_496_000, Some("batch"))
        );
        assert!(reservation.nodes.matches(&[("rack", "r7")].into_iter().collect()));
    }

    #[test]
    fn version_1_opens_with_queue_labels_and_provisioning_requests() {
        let policy = parse(include_str!("../../tests/formats/config-v1-neighbours.yaml")).unwrap();
        assert_eq!(policy.queue_labels, ["kueue.x-k8s.io/queue-name"]);
        assert!(policy.gangs.requests_nodes);
    }

    #[test]
    fn version_1_opens_with_paused_split_and_exempt_queues() {
        let policy = parse(include_str!("../../tests/formats/config-v1-queues.yaml")).unwrap();
        let (research, serving) = (&policy.queues[0], &policy.queues[1]);
        let split = research.split.as_ref().unwrap();
        assert_eq!(
            (research.is_paused, &*split.label, split.caps[0].cap),
            (true, "example.com/user", Some(8))
        );
        assert_eq!(
            (serving.is_paused, serving.strategy, serving.is_reclaimable),
            (false, Some(Strategy::Spread), Some(false))
        );
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let cases: &[(&str, &[&str])] = &[
            ("stratgy: pack", &["unknown field `stratgy`", "line 2", "did you mean `strategy`?"]),
            ("strategy: spraed", &["line 2", "did you mean `spread`?"]),
            ("resourceWeights: {cpu: -1}", &["line 2"]),
            ("holds:\n  lapse_after: 1m", &["line 3", "did you mean `lapseAfter`?"]),
            ("holds:\n  after: soon", &["line 3", "duration"]),
            ("holds:\n  furtherPercent: 101", &["line 3", "0 to 100"]),
            ("queues:\n- name: a\n  garantee: {cpu: 1}", &["line 4", "did you mean `guarantee`?"]),
            ("queues:\n- name: a\n  cap: {cpu: lots}", &["line 4", "not a quantity"]),
            ("queues:\n- name: a\n  cap: {gpu: 1}", &["line 3", "no resource"]),
            ("queues:\n- name: a\n  weight: 0", &["line 4", "weight"]),
            ("queues:\n- name: a\n  splitBy: user", &["line 4"]),
            ("queues:\n- name: a\n  splitBy: {label: user=ann}", &["line 4", "key of a label"]),
            ("queues:\n- {name: a, splitBy: {label: u}, queues: [{name: b}]}", &["line 3", "both"]),
            ("queues:\n- name: a\n  pause: true", &["line 4", "did you mean `paused`?"]),
            ("queues:\n- name: a/b", &["line 3", "label value"]),
            ("queues:\n- {name: a, defaultRuntime: 2h, maxRuntime: 1h}", &["line 3", "maxRuntime"]),
            ("queues:\n- {name: a, maxRuntime: 0s}", &["line 3"]),
            (
                "reservations:\n- {name: a, nodeSelector: {}, from: 2027-01-09 08:00, to: x}",
                &["line 3", "zone"],
            ),
            (
                "reservations:\n- {name: a, nodeSelector: {}, from: 2027-01-09T08:00Z, to: 2027-01-09T08:00Z}",
                &["line 3", "must end after"],
            ),
            (
                "reservations:\n- {name: a, nodeSelector: {}, from: 2027-01-09T08:00Z, to: 2027-01-09T09:00Z, queue: b}",
                &["line 3", "lacks"],
            ),
            ("queues:\n- name: a\n- name: a", &["line 4", "twice"]),
            (
                "queues:\n- name: a\n  guarantee: {cpu: 2}\n  cap: {cpu: 1}",
                &["line 3", "above the cap"],
            ),
            ("queues:\n- name: a\n  models: [{nodeLabel: A100}]", &["line 4", "KEY=VALUE"]),
            (
                "queues:\n- {name: a, guarantee: {cpu: 1}, queues: [{name: b, guarantee: {cpu: 2}}]}",
                &["line 3", "below it"],
            ),
            (
                "queues:\n- {name: a, namespaces: [x], queues: [{name: b, namespaces: [z]}]}",
                &["line 3", "does not admit"],
            ),
        ];
        for (text, expected) in cases {
            let error = parse(&format!("version: 1\n{text}")).unwrap_err().to_string();
            assert!(expected.iter().all(|part| error.contains(part)), "{text:?} gave {error:?}");
        }
        assert!(parse("").unwrap_err().to_string().contains("needs the line `version: 1`"));
        assert!(parse("version: 2\nnewer: key").unwrap_err().to_string().contains("has version 2"));
    }
}
