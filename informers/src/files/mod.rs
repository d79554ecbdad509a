//! Objects from files: what `kubectl get -o yaml|json` writes, and what people write by hand.
//!
//! Hand-written objects get what the API server and its controllers would have given them, as far
//! as a plan needs it.

mod admission;
mod claims;
mod documents;
mod text;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use admission::Admission;
use indexmap::IndexMap;
use model::{Change, NodeRules, Resources, Text, WorkloadKey};
use serde::Deserialize;
use serde_json::Value;
pub use text::{MOST_BYTES, line_at, open, read_text, yaml_problem};
use workloads::Manifest;
pub use workloads::Workload;

use crate::decode::{self, Decode, Decoded, Decoder, Kind};

pub const SNAPSHOT_KIND: &str = "WeirSnapshot";
pub(crate) const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const MOST_PROBLEMS: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("line {line}: it is nested deeper than {} levels", text::MOST_LEVELS)]
    TooDeep { line: usize },
    #[error("line {line}: it is not UTF-8 or UTF-16 text")]
    Encoding { line: usize },
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is not valid YAML: {0}")]
    Yaml(String),
    #[error("line {line}: object {number} {cause}")]
    Object { line: usize, number: usize, cause: String },
}

/// The cluster that some files describe.
#[derive(Debug)]
pub struct Reading {
    pub changes: Vec<Change>,
    pub workloads: Vec<Workload>,
    /// The pods that have finished, as they were submitted. Empty unless [`Reader::with_history`] made the reader.
    pub history: Vec<model::Pod>,
    /// What the user should know about the input, a line each.
    pub notes: Vec<String>,
}

/// Gathers objects from any number of files. A later object replaces an earlier one of its name.
pub struct Reader {
    /// The namespace of objects that name none.
    namespace: Text,
    decoder: Decoder,
    objects: IndexMap<Identity, Entry>,
    /// The workload manifests, by API group and name, each with the number of objects before it, and its file and line.
    manifests: IndexMap<(&'static str, WorkloadKey), (usize, String, Manifest)>,
    /// How many pods the manifests expand to, and their size in bytes.
    made_up: (usize, u64),
    /// Each PriorityClass's value, and whether it never preempts. The default class is also under the empty name.
    priorities: BTreeMap<Text, (i32, bool)>,
    default_class: Option<Text>,
    admission: Admission,
    snapshot: Option<String>,
    /// The finished pods, by UID. `None` unless the reader keeps them.
    history: Option<IndexMap<Text, model::Pod>>,
    skipped: BTreeMap<Text, usize>,
    problems: usize,
    notes: Vec<String>,
}

/// The kind, and the name with its namespace.
type Identity = (Text, Text);

struct Entry {
    change: Change,
    /// The object's position among all that were read.
    position: usize,
    /// The PriorityClass of a pod that has no `spec.priority` yet. Empty for the default class.
    priority_class: Option<Text>,
    /// The JSON of a hand-written pending pod, kept until admission has run on it.
    unadmitted: Option<Box<str>>,
}

#[derive(Deserialize)]
struct PodPriority {
    spec: PrioritySpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PrioritySpec {
    priority: Option<i32>,
    priority_class_name: Option<Text>,
}

impl Reader {
    pub fn new(namespace: &str) -> Self {
        let built_in = [("system-cluster-critical", 0), ("system-node-critical", 1000)];
        Self {
            namespace: namespace.into(),
            decoder: Decoder::new(&[]),
            objects: IndexMap::new(),
            manifests: IndexMap::new(),
            made_up: (0, 0),
            priorities: built_in
                .map(|(name, above)| (name.into(), (NodeRules::CRITICAL_PRIORITY + above, false)))
                .into(),
            default_class: None,
            admission: Admission::default(),
            snapshot: None,
            history: None,
            skipped: BTreeMap::new(),
            problems: 0,
            notes: Vec::new(),
        }
    }

    /// A reader that also keeps the pods that have finished.
    pub fn with_history(namespace: &str) -> Self {
        Self { history: Some(IndexMap::new()), ..Self::new(namespace) }
    }

    /// The fields of the last snapshot read, other than its `items`, as JSON.
    pub fn snapshot(&self) -> Option<&str> {
        self.snapshot.as_deref()
    }

    pub fn finish(mut self, scheduler_names: &[Text]) -> Reading {
        self.admit_written_pods();
        let workloads = self.make_up_pods();
        self.notes.extend(std::mem::take(&mut self.admission.notes));
        self.make_up_claims();
        let (mut changes, mut namespaces) = (Vec::new(), BTreeSet::new());
        let (mut foreign, mut unknown_classes) = (0, BTreeMap::new());
        let mut other_schedulers = BTreeSet::new();
        for Entry { mut change, position, priority_class, .. } in self.objects.into_values() {
            if let Change::Pod(pod) = &change
                && pod.node.is_none()
                && decode::is_unapplied(&pod.uid.0)
            {
                other_schedulers
                    .extend(pod.scheduler.clone().filter(|name| !scheduler_names.contains(name)));
            }
            decode::attribute(&mut change, scheduler_names);
            match &mut change {
                Change::Pod(pod) => {
                    if let Some(class) = priority_class {
                        match self.priorities.get(&class) {
                            Some(&(priority, never_preempts)) => {
                                pod.priority = priority;
                                pod.never_preempts |= never_preempts;
                                if priority >= NodeRules::CRITICAL_PRIORITY {
                                    Arc::make_mut(&mut pod.shape).node_rules.is_critical = true;
                                }
                            }
                            None if class.is_empty() => {}
                            None => *unknown_classes.entry(class).or_insert(0) += 1,
                        }
                    }
                    // Pods without a creation time are created in the order of the files.
                    pod.created = pod.created.min(i64::MAX / 2 + position as i64);
                    foreign += usize::from(pod.scheduler.is_none() && pod.node.is_none());
                    namespaces.insert(pod.namespace.clone());
                }
                Change::Node(node)
                    if !node.unreadable && node.allocatable.get(Resources::PODS) == 0 =>
                {
                    self.notes.push(format!("Node {} has no status.allocatable.pods", node.name));
                }
                _ => {}
            }
            changes.push(change);
        }
        if self.problems > MOST_PROBLEMS {
            self.notes
                .push(format!("{} more objects cannot be read", self.problems - MOST_PROBLEMS));
        }
        for (class, pods) in unknown_classes {
            self.notes.push(format!(
                "PriorityClass {class} is missing, so {pods} pod(s) have priority 0"
            ));
        }
        if foreign > 0 {
            self.notes.push(format!("left {foreign} pending pod(s) to other schedulers"));
        }
        if !other_schedulers.is_empty() {
            let flags = scheduler_names
                .iter()
                .chain(&other_schedulers)
                .map(|name| format!(" --scheduler-name {name}"));
            self.notes.push(format!(
                "to plan those of the files too, change their schedulerName or add{}",
                String::from_iter(flags)
            ));
        }
        if !self.skipped.is_empty() {
            let kinds = self.skipped.iter().map(|(kind, count)| format!("{count} {kind}"));
            self.notes.push(format!("skipped {}", kinds.collect::<Vec<_>>().join(", ")));
        }
        // Namespaces that the files do describe come later, and replace these.
        let implied = namespaces.into_iter().map(|name| decode::Namespace::named(name).change());
        changes.splice(..0, implied);
        let history = self.history.unwrap_or_default().into_values().collect();
        Reading { changes, workloads, history, notes: self.notes }
    }

    /// Decodes and stores an object. `Ok(Some(_))` says what is wrong with an object that was stored as unreadable.
    fn put(
        &mut self,
        kind: &str,
        (group, decode): Decode,
        key: Text,
        json: &str,
        position: usize,
    ) -> Result<Option<String>, String> {
        let Decoded { key: own_key, change, problem, .. } = decode(json);
        let mut entry = Entry {
            change: self.decoder.share_shape(change),
            position,
            priority_class: None,
            unadmitted: None,
        };
        match (&entry.change, kind) {
            (change, "Pod") => {
                if let Some(history) =
                    self.history.as_mut().filter(|_| !matches!(change, Change::Pod(_)))
                {
                    history.extend(
                        decode::Pod::as_submitted(parse(json)?).map(|pod| (own_key.clone(), pod)),
                    );
                }
                let spec = parse::<PodPriority>(json)
                    .ok()
                    .map(|pod| pod.spec)
                    .filter(|spec| spec.priority.is_none());
                let is_written =
                    matches!(change, Change::Pod(pod) if pod.node.is_none() && pod.uid.0 == key);
                entry.unadmitted = is_written.then(|| json.into());
                entry.priority_class =
                    spec.map(|spec| spec.priority_class_name.unwrap_or_default());
            }
            (Change::PriorityClass(name, _), _) => {
                let class: decode::PriorityClass = parse(json)?;
                let terms = (class.value, class.preemption_policy.as_deref() == Some("Never"));
                self.priorities.insert(name.clone(), terms);
                self.priorities
                    .extend((class.global_default == Some(true)).then(|| (Text::default(), terms)));
            }
            (_, "StorageClass")
                if parse::<Value>(json)?["metadata"]["annotations"][DEFAULT_CLASS] == "true" =>
            {
                self.default_class = Some(own_key.clone());
            }
            _ => {}
        }
        // A pod's own key is its UID, so pods are stored by name to let a later one replace an earlier one.
        self.objects.insert(
            (format!("{kind}.{group}").into(), if kind == "Pod" { key } else { own_key }),
            entry,
        );
        Ok(problem)
    }

    fn note(&mut self, problem: Option<String>, place: impl FnOnce() -> String) {
        self.problems += usize::from(problem.is_some());
        self.notes.extend(
            problem
                .filter(|_| self.problems <= MOST_PROBLEMS)
                .map(|problem| format!("{}: {problem}", place())),
        );
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    // Tracking the path is slow, and only an error needs it.
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
            |error| {
                // The position is within the object as JSON, which means nothing to the user.
                let message = error.to_string();
                format!(
                    "cannot be read: {}",
                    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause)
                )
            },
        )
    })
}
