//! Objects from files: what `kubectl get -o yaml|json` writes, and what people write by hand.
//!
//! Hand-written objects get what the API server would have given them, as far as a plan needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use indexmap::IndexMap;
use model::{Change, Resources, Text};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::decode::{self, Decoded, Decoder, Kind, KindVisitor, decode};

/// Well above the dump of a cluster of 5,000 nodes and 150,000 pods.
const MOST_BYTES: u64 = 4 << 30;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("it is not UTF-8 or UTF-16 text")]
    Encoding,
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is not valid YAML: {0}")]
    Yaml(String),
    #[error("object {number} {cause}")]
    Object { number: usize, cause: String },
}

/// Reads UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it.
pub fn read_text(input: impl Read, most_bytes: u64) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    if input.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(FileError::TooLarge(most_bytes));
    }
    let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(&bytes) else {
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        return text.ok_or(FileError::Encoding);
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(Into::into).ok_or(FileError::Encoding)
}

/// The cluster that some files describe.
#[derive(Debug)]
pub struct Reading {
    pub changes: Vec<Change>,
    /// What the user should know about the input, a line each.
    pub notes: Vec<String>,
}

/// Gathers objects from any number of files. A later object replaces an earlier one of its name.
pub struct Reader {
    decoder: Decoder,
    objects: IndexMap<Identity, Entry>,
    /// By class, with the empty name for the default one: the value, and whether it never preempts.
    priorities: BTreeMap<Text, (i32, bool)>,
    skipped: BTreeMap<Text, usize>,
    notes: Vec<String>,
}

/// The kind, and the name with its namespace.
type Identity = (Text, Text);

struct Entry {
    change: Change,
    /// Of a pod whose priority admission has not filled in. Empty for the default class.
    priority_class: Option<Text>,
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
struct Names {
    name: Option<Text>,
    namespace: Option<Text>,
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
    pub fn new(decoder: Decoder) -> Self {
        let built_in = [("system-cluster-critical", 0), ("system-node-critical", 1000)];
        Self {
            decoder,
            objects: IndexMap::new(),
            priorities: built_in
                .map(|(name, above)| (name.into(), (2_000_000_000 + above, false)))
                .into(),
            skipped: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    /// Reads YAML or JSON: objects or lists of them, in any number of documents.
    pub fn read(&mut self, source: &str, input: impl Read) -> Result<(), FileError> {
        let text = read_text(input, MOST_BYTES)?;
        let mut number = 0;
        let mut take = |document: &RawValue| {
            let taken = self.take(source, document, None, &mut number);
            taken.map_err(|cause| FileError::Object { number: number + 1, cause })
        };
        let json: Result<Vec<&RawValue>, _> =
            serde_json::Deserializer::from_str(&text).into_iter().collect();
        let taken = match json {
            Ok(documents) => documents.into_iter().try_for_each(take),
            Err(json_error) => match yaml_documents(&text) {
                Ok(documents) => documents.iter().try_for_each(|document| take(&document.0)),
                Err(_) if text.trim_start().starts_with('{') => Err(FileError::Json(json_error)),
                Err(error) => Err(error),
            },
        };
        if number == 0 {
            self.notes.push(format!("{source} holds no objects"));
        }
        taken
    }

    pub fn finish(mut self) -> Reading {
        let (mut changes, mut namespaces) = (Vec::new(), BTreeSet::new());
        let (mut foreign, mut unknown_classes) = (0, BTreeMap::new());
        for (position, entry) in self.objects.into_values().enumerate() {
            let Entry { mut change, priority_class } = entry;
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
                    let name = &node.name;
                    self.notes.push(format!("Node {name} has no status.allocatable.pods"));
                }
                _ => {}
            }
            changes.push(change);
        }
        for (class, pods) in unknown_classes {
            let note =
                format!("PriorityClass {class} is missing, so {pods} pod(s) have priority 0");
            self.notes.push(note);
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
        Reading { changes: implied.chain(changes).collect(), notes: self.notes }
    }

    /// The items of a typed list, such as a `PodList`, do not repeat their kind.
    fn take(
        &mut self,
        source: &str,
        object: &RawValue,
        implied_kind: Option<&str>,
        taken: &mut usize,
    ) -> Result<(), String> {
        let json = object.get();
        if json == "null" {
            return Ok(());
        }
        if json.starts_with('[') {
            let items: Vec<&RawValue> = parse(json)?;
            if items.iter().any(|item| item.get().starts_with('[')) {
                return Err("is a list inside a list".into());
            }
            return items.iter().try_for_each(|item| self.take(source, item, implied_kind, taken));
        }
        let header: Header<'_> = parse(json)?;
        let kind = header.kind.as_deref().or(implied_kind).filter(|kind| !kind.is_empty());
        let kind = kind.ok_or("has no kind")?;
        if let Some(item_kind) = kind.strip_suffix("List") {
            return match (header.items, implied_kind) {
                (Some(items), None) => self.take(source, items, Some(item_kind), taken),
                (Some(_), Some(_)) => Err("is a list inside a list".into()),
                (None, _) => Ok(()),
            };
        }

        let Names { name, namespace } = header.metadata.unwrap_or_default();
        let name = name.filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("(a {kind}) has no metadata.name"));
        let namespace = namespace.filter(|name| !name.is_empty()).unwrap_or("default".into());
        // Custom resources may reuse the name of a built-in kind.
        let group = header.api_version.as_deref();
        let group = group.map(|version| version.split_once('/').map_or("", |(group, _)| group));
        let mut lookup = Lookup { group, kind, found: None };
        decode::visit_kinds(&mut lookup);
        match (group, kind, lookup.found) {
            (None | Some(""), "Pod", _) => {
                let spec = parse::<PodPriority>(json).ok().map(|pod| pod.spec);
                let spec = spec.filter(|spec| spec.priority.is_none());
                let identity = format!("{namespace}/{}", name?).into();
                self.put(source, (kind.into(), identity), decode::<decode::Pod>(json))
                    .priority_class = spec.map(|spec| spec.priority_class_name.unwrap_or_default());
            }
            (_, _, Some((group, decode))) => {
                name?;
                let decoded = decode(json);
                if let Change::PriorityClass(name, _) = &decoded.change {
                    let class: decode::PriorityClass = parse(json)?;
                    let terms = (class.value, class.preemption_policy.as_deref() == Some("Never"));
                    self.priorities.insert(name.clone(), terms);
                    self.priorities.extend(
                        (class.global_default == Some(true)).then(|| (Text::default(), terms)),
                    );
                }
                self.put(source, (format!("{kind}.{group}").into(), decoded.key.clone()), decoded);
            }
            _ => *self.skipped.entry(kind.into()).or_default() += 1,
        }
        *taken += 1;
        Ok(())
    }

    fn put(&mut self, source: &str, identity: Identity, decoded: Decoded) -> &mut Entry {
        self.notes.extend(decoded.problem.map(|problem| format!("{source}: {problem}")));
        let entry = Entry { change: self.decoder.finish(decoded.change), priority_class: None };
        self.objects.entry(identity).insert_entry(entry).into_mut()
    }
}

type Decode = fn(&str) -> Decoded;

/// Finds the decoder of a kind.
struct Lookup<'a> {
    /// `None` if the object does not say.
    group: Option<&'a str>,
    kind: &'a str,
    found: Option<(&'static str, Decode)>,
}

impl KindVisitor for Lookup<'_> {
    fn visit<K: Kind>(&mut self) {
        if self.kind == K::KIND && self.group.is_none_or(|group| group == K::GROUP) {
            self.found = Some((K::GROUP, decode::<K>));
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            // The position is within the object as JSON, which means nothing to the user.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            format!("cannot be read: {cause}")
        },
    )
}

/// A YAML document as JSON text, which is what the decoder reads.
struct AsJson(Box<RawValue>);

impl<'de> Deserialize<'de> for AsJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        to_raw_value(&Value::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

fn yaml_documents(text: &str) -> Result<Vec<AsJson>, FileError> {
    // The size of the file bounds its plain content, so only what aliases add needs a limit.
    let size = text.len() + (16 << 20);
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // kubectl leaves a hash such as 12e4567 unquoted.
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_events: size,
            max_nodes: size,
            max_documents: size,
            max_aliases: size,
            max_merge_keys: size,
            max_total_scalar_bytes: 4 * size,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| FileError::Yaml(error.to_string()))
}
