//! Walks through a file's documents and lists, and hands each object to the reader.

use std::collections::BTreeMap;
use std::io::Read;

use model::{Text, WorkloadKey};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::admission::Admission;
use super::text::{self, MOST_BYTES, line_at, read_text};
use super::workloads::{self, Manifest};
use super::{FileError, Reader, SNAPSHOT_KIND, parse};
use crate::decode;

/// How far the reading of a file has come.
struct Cursor<'a> {
    source: &'a str,
    text: &'a str,
    /// Where the current object starts.
    offset: usize,
    objects: usize,
    /// The last offset whose line was counted, and that line, so that counting need not start over.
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

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    name: Option<Text>,
    generate_name: Option<Text>,
    namespace: Option<Text>,
    uid: Option<Value>,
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

    /// Reads an object or a list. `implied_kind` is for the items of a typed list, such as a `PodList`, which omit it.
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
        self.take_object(cursor, kind, &header, json)?;
        cursor.objects += 1;
        Ok(())
    }

    fn take_object(
        &mut self,
        cursor: &mut Cursor<'_>,
        kind: &str,
        header: &Header<'_>,
        json: &str,
    ) -> Result<(), String> {
        // Custom resources may reuse the name of a built-in kind.
        let group = header
            .api_version
            .as_deref()
            .map(|version| version.split_once('/').map_or("", |(group, _)| group));
        let Names { name, generate_name, namespace, uid } =
            header.metadata.clone().unwrap_or_default();
        let [name, generate_name, namespace] =
            [name, generate_name, namespace].map(|text| text.filter(|text| !text.is_empty()));
        let expansion = workloads::lookup(group, kind).filter(|_| uid.is_none());
        let (decoder, is_for_admission) =
            (decode::lookup(group, kind), Admission::reads(group, kind));
        if decoder.is_none() && expansion.is_none() && !is_for_admission {
            *self.skipped.entry(kind.into()).or_default() += 1;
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
        let workload =
            WorkloadKey { namespace: namespace.clone(), name: name.clone(), kind: kind.into() };
        let expand = |expansion @ (group, _)| {
            let manifest =
                Manifest::new(workload.clone(), expansion, &parse(json)?, &mut self.made_up)?;
            Ok::<_, String>(manifest.map(|manifest| (group, manifest)))
        };
        if is_for_admission {
            self.admission.put(kind, namespace, name, parse(json)?);
        } else if let Some((group, manifest)) = expansion.map(expand).transpose()?.flatten() {
            self.manifests
                .insert((group, workload), (self.objects.len(), cursor.place(), manifest));
        } else if let Some(decoder) = decoder {
            let problem = self.put(kind, decoder, key, json, self.objects.len())?;
            self.note(problem, || cursor.place());
        } else {
            *self.skipped.entry(kind.into()).or_default() += 1;
        }
        Ok(())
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
