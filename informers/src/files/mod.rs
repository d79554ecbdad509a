//! Objects from files: what `kubectl get -o yaml|json` writes, and what people write by hand.
//!
//! Hand-written objects get what the API server and its controllers would have given them, as far
//! as a plan needs it.

mod text;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use indexmap::IndexMap;
use model::{Change, Resources, Text};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
pub use text::{MOST_BYTES, line_at, open, read_text};
use workloads::Manifest;
pub use workloads::Workload;

use crate::decode::{self, Decode, Decoded, Decoder, Kind};

pub const SNAPSHOT_KIND: &str = "WeirSnapshot";
pub(crate) const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// Of all manifests together.
const MOST_MADE_UP_PODS: usize = 1_000_000;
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
    /// What the user should know about the input, a line each.
    pub notes: Vec<String>,
}

/// Gathers objects from any number of files. A later object replaces an earlier one of its name.
pub struct Reader {
    /// For the objects that name none.
    namespace: Text,
    decoder: Decoder,
    objects: IndexMap<Identity, Entry>,
    /// Each with how many objects came before it, and where it is.
    manifests: IndexMap<Identity, (usize, String, Manifest)>,
    /// The pods of those, and their bytes.
    made_up: (usize, u64),
    /// By class, with the empty name for the default one: the value, and whether it never preempts.
    priorities: BTreeMap<Text, (i32, bool)>,
    default_class: Option<Text>,
    snapshot: Option<String>,
    skipped: BTreeMap<Text, usize>,
    problems: usize,
    notes: Vec<String>,
}

/// The kind, and the name with its namespace.
type Identity = (Text, Text);

struct Entry {
    change: Change,
    /// Its place among the objects.
    position: usize,
    /// Of a pod whose priority admission has not filled in. Empty for the default class.
    priority_class: Option<Text>,
}

/// How far the reading of a file has come.
struct Cursor<'a> {
    source: &'a str,
    text: &'a str,
    /// Where the current object starts.
    offset: usize,
    objects: usize,
    /// An earlier offset, and its line.
    counted: (usize, usize),
}

/// The fields that say what an object is, and those that only files need.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Kubernetes object")]
struct Header<'a> {
    kind: Option<Text>,
    api_version: Option<Text>,
    metadata: Option<Names>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    name: Option<Text>,
    generate_name: Option<Text>,
    namespace: Option<Text>,
    uid: Option<Value>,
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

impl Cursor<'_> {
    fn line(&mut self) -> usize {
        let (offset, line) = self.counted;
        self.counted = (
            self.offset,
            line - 1 + line_at(&self.text.as_bytes()[offset..], self.offset - offset),
        );
        self.counted.1
    }

    fn place(&mut self) -> String {
        let line = self.line();
        format!("{}, line {line}", self.source)
    }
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
                .map(|(name, above)| (name.into(), (2_000_000_000 + above, false)))
                .into(),
            default_class: None,
            snapshot: None,
            skipped: BTreeMap::new(),
            problems: 0,
            notes: Vec::new(),
        }
    }

    /// Reads YAML or JSON: objects or lists of them, in any number of documents.
    pub fn read(&mut self, source: &str, input: impl Read) -> Result<(), FileError> {
        let text = &text::as_json(read_text(input, MOST_BYTES)?)?;
        let mut cursor = Cursor { source, text, offset: 0, objects: 0, counted: (0, 1) };
        for document in serde_json::Deserializer::from_str(text).into_iter() {
            let taken = self.take(&mut cursor, document.map_err(FileError::Json)?, None);
            taken.map_err(|cause| FileError::Object {
                line: cursor.line(),
                number: cursor.objects + 1,
                cause,
            })?;
        }
        if cursor.objects == 0 {
            self.notes.push(format!("{source} holds no objects"));
        }
        Ok(())
    }

    /// What the last snapshot has beside its objects, as JSON.
    pub fn snapshot(&self) -> Option<&str> {
        self.snapshot.as_deref()
    }

    pub fn finish(mut self, scheduler_names: &[Text]) -> Reading {
        let workloads = self.make_up_pods();
        let (mut changes, mut namespaces) = (Vec::new(), BTreeSet::new());
        let (mut foreign, mut unknown_classes) = (0, BTreeMap::new());
        for Entry { mut change, position, priority_class } in self.objects.into_values() {
            decode::attribute(&mut change, scheduler_names);
            match &mut change {
                Change::Pod(pod) => {
                    if let Some(class) = priority_class {
                        match self.priorities.get(&class) {
                            Some(&(priority, never_preempts)) => {
                                pod.priority = priority;
                                pod.never_preempts |= never_preempts;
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
        if !self.skipped.is_empty() {
            let kinds = self.skipped.iter().map(|(kind, count)| format!("{count} {kind}"));
            self.notes.push(format!("skipped {}", kinds.collect::<Vec<_>>().join(", ")));
        }
        // Namespaces that the files do describe come later, and replace these.
        let implied = namespaces.into_iter().map(|name| decode::Namespace::named(name).change());
        changes.splice(..0, implied);
        Reading { changes, workloads, notes: self.notes }
    }

    /// The items of a typed list, such as a `PodList`, do not repeat their kind.
    fn take(
        &mut self,
        cursor: &mut Cursor<'_>,
        object: &RawValue,
        implied_kind: Option<&str>,
    ) -> Result<(), String> {
        let json = object.get();
        cursor.offset = json.as_ptr().addr() - cursor.text.as_ptr().addr();
        if json == "null" {
            return Ok(());
        }
        if json.starts_with('[') {
            let items: Vec<&RawValue> = parse(json)?;
            if items.iter().any(|item| item.get().starts_with('[')) {
                return Err("is a list inside a list".into());
            }
            return items.iter().try_for_each(|item| self.take(cursor, item, implied_kind));
        }
        let header: Header<'_> = parse(json)?;
        let kind = header.kind.as_deref().or(implied_kind).filter(|kind| !kind.is_empty());
        let kind = kind.ok_or("has no kind")?;
        if kind == SNAPSHOT_KIND {
            let mut fields: BTreeMap<String, &RawValue> = parse(json)?;
            fields.remove("items");
            self.snapshot = serde_json::to_string(&fields).ok();
        }
        if let Some(item_kind) = kind.strip_suffix("List").or(kind.strip_suffix(SNAPSHOT_KIND)) {
            return match (header.items, implied_kind) {
                (Some(items), None) => self.take(cursor, items, Some(item_kind)),
                (Some(_), Some(_)) => Err("is a list inside a list".into()),
                (None, _) => Ok(()),
            };
        }

        // Custom resources may reuse the name of a built-in kind.
        let group = header
            .api_version
            .as_deref()
            .map(|version| version.split_once('/').map_or("", |(group, _)| group));
        let Names { name, generate_name, namespace, uid } = header.metadata.unwrap_or_default();
        let [name, generate_name, namespace] =
            [name, generate_name, namespace].map(|text| text.filter(|text| !text.is_empty()));
        let (is_manifest, decoder) =
            (uid.is_none() && workloads::is_workload(group, kind), decode::lookup(group, kind));
        if decoder.is_none() && !is_manifest {
            *self.skipped.entry(kind.into()).or_default() += 1;
            cursor.objects += 1;
            return Ok(());
        }
        let is_complete = name.is_some() && (namespace.is_some() || self.namespace == "default");
        let name = name.or(generate_name
            .map(|prefix| format!("{prefix}{}", self.objects.len() + self.manifests.len()).into()));
        let name = name.ok_or_else(|| format!("(a {kind}) has no metadata.name"))?;
        let namespace = namespace.unwrap_or(self.namespace.clone());
        let completed = (!is_complete).then(|| complete(json, &namespace, &name)).transpose()?;
        let json = completed.as_deref().unwrap_or(json);

        let key = Text::from(format!("{namespace}/{name}"));
        if let Some(manifest) = is_manifest
            .then(|| Manifest::new(kind, &namespace, &name, parse(json)?))
            .transpose()?
            .flatten()
        {
            let pods = manifest.workload.pods;
            self.made_up = (
                self.made_up.0.saturating_add(pods),
                self.made_up.1.saturating_add((json.len() as u64).saturating_mul(pods as u64)),
            );
            if self.made_up.0 > MOST_MADE_UP_PODS || self.made_up.1 > MOST_BYTES {
                return Err(format!(
                    "(a {kind}) takes the manifests past {MOST_MADE_UP_PODS} pods, or {} MiB of them",
                    MOST_BYTES >> 20
                ));
            }
            self.manifests
                .insert((kind.into(), key), (self.objects.len(), cursor.place(), manifest));
        } else if let Some(decoder) = decoder {
            let problem = self.put(kind, decoder, key, json, self.objects.len())?;
            self.note(problem, || cursor.place());
        } else {
            *self.skipped.entry(kind.into()).or_default() += 1;
        }
        cursor.objects += 1;
        Ok(())
    }

    /// Returns what is wrong with the object.
    fn put(
        &mut self,
        kind: &str,
        (group, decode): Decode,
        key: Text,
        json: &str,
        position: usize,
    ) -> Result<Option<String>, String> {
        let Decoded { key: own_key, change, problem, .. } = decode(json);
        let mut entry =
            Entry { change: self.decoder.share_shape(change), position, priority_class: None };
        match (&entry.change, kind) {
            (_, "Pod") => {
                let spec = parse::<PodPriority>(json)
                    .ok()
                    .map(|pod| pod.spec)
                    .filter(|spec| spec.priority.is_none());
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
        // A pod's own key is its UID.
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

/// Gives an object the name and the namespace that the API server would.
fn complete(json: &str, namespace: &str, name: &str) -> Result<String, String> {
    let mut object: Value = parse(json)?;
    let metadata =
        object.get_mut("metadata").and_then(Value::as_object_mut).ok_or("has no metadata")?;
    metadata.extend([("namespace".into(), namespace.into()), ("name".into(), name.into())]);
    Ok(object.to_string())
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
