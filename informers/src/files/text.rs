//! From a file's bytes to JSON text in which each object starts on the line that it has in the file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;
use serde_saphyr::budget::BudgetBreach;

use super::FileError;

/// Well above the dump of a cluster of 5,000 nodes and 150,000 pods.
pub const MOST_BYTES: u64 = 4 << 30;
/// A pod with its managed fields has about 15 levels.
pub const MOST_LEVELS: usize = 64;

/// Opens a file, and refuses one that is too large before any of it is read.
pub fn open(path: &Path, most_bytes: u64) -> Result<File, FileError> {
    let file = File::open(path)?;
    if file.metadata()?.len() > most_bytes {
        Err(FileError::TooLarge(most_bytes))
    } else {
        Ok(file)
    }
}

/// Reads UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it.
pub fn read_text(input: impl Read, most_bytes: u64) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    if input.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(FileError::TooLarge(most_bytes));
    }
    let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(&bytes) else {
        let end = std::str::from_utf8(&bytes)
            .map_or_else(|error| error.valid_up_to(), |text| text.find('\0').unwrap_or(text.len()));
        let is_whole = end == bytes.len();
        let line = if is_whole { 0 } else { line_at(&bytes, end) };
        return String::from_utf8(bytes)
            .ok()
            .filter(|_| is_whole)
            .ok_or(FileError::Encoding { line });
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(Into::into).ok_or_else(|| {
        let lossy = encoding.decode_without_bom_handling(&bytes[mark..]).0;
        FileError::Encoding { line: line_at(lossy.as_bytes(), lossy.find('\u{fffd}').unwrap_or(0)) }
    })
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text[..offset].iter().filter(|&&byte| byte == b'\n').count()
}

/// Converts YAML or JSON text to a sequence of JSON values.
pub fn as_json(text: String) -> Result<String, FileError> {
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>();
    let Some(json_error) = values.find_map(Result::err) else {
        return too_deep(text.as_bytes()).map_or(Ok(text), |line| Err(FileError::TooDeep { line }));
    };
    from_yaml(&text).map_err(|error| {
        if text.trim_start().starts_with('{') { FileError::Json(json_error) } else { error }
    })
}

/// The line on which valid JSON first nests deeper than [`MOST_LEVELS`], if it does.
fn too_deep(json: &[u8]) -> Option<usize> {
    let (mut bytes, mut levels) = (json.iter().enumerate(), 0);
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'"' => loop {
                match bytes.next()?.1 {
                    b'"' => break,
                    b'\\' => _ = bytes.next(),
                    _ => {}
                }
            },
            b'{' | b'[' if levels == MOST_LEVELS => return Some(line_at(json, offset)),
            b'{' | b'[' => levels += 1,
            b'}' | b']' => levels -= 1,
            _ => {}
        }
    }
    None
}

fn from_yaml(text: &str) -> Result<String, FileError> {
    // The size of the file bounds its plain content, so only what aliases add needs a limit.
    let size = text.len() + (16 << 20);
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // kubectl leaves a hash such as 12e4567 unquoted.
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: MOST_LEVELS,
            max_events: size,
            max_nodes: size,
            max_documents: size,
            max_aliases: size,
            max_merge_keys: size,
            max_total_scalar_bytes: 4 * size,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Spanned<Document>> =
        serde_saphyr::from_str_multiple_with_options(text, options)
            .map_err(|error| FileError::Yaml(yaml_problem(&error)))?;
    let mut json = Lines { text: String::new(), line: 1 };
    for document in documents {
        json.go_to(document.referenced.line());
        json.write(document.value);
        json.text.push(' ');
    }
    Ok(json.text)
}

/// Describes a YAML error. The parser names its limits in terms that mean nothing to a user, so those are reworded.
pub fn yaml_problem(error: &serde_saphyr::Error) -> String {
    let cause = match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => "it is nested too deeply",
        Some(_) => "it is too large, with what its anchors and aliases repeat",
        None => return error.to_string(),
    };
    error.location().map_or(cause.into(), |place| format!("line {}: {cause}", place.line()))
}

/// A YAML document. The items of a list become text one by one, so that no large tree is built.
enum Document {
    Text(String),
    Items(Vec<(u64, String)>),
    /// A list object: its other fields, and its `items`.
    List(Map<String, Value>, Box<Document>),
}

struct Lines {
    text: String,
    line: u64,
}

impl Lines {
    fn go_to(&mut self, line: u64) {
        self.text.extend((self.line..line).map(|_| '\n'));
        self.line = self.line.max(line);
    }

    fn write(&mut self, document: Document) {
        match document {
            Document::Text(text) => self.text += &text,
            Document::Items(items) => {
                self.text.push('[');
                for (index, (line, item)) in items.into_iter().enumerate() {
                    self.text.extend((index > 0).then_some(','));
                    self.go_to(line);
                    self.text += &item;
                }
                self.text.push(']');
            }
            Document::List(fields, items) => {
                self.text.push('{');
                for (name, value) in fields {
                    self.text += &format!("{}:{value},", Value::from(name));
                }
                self.text += r#""items":"#;
                self.write(*items);
                self.text.push('}');
            }
        }
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object, or a list of them")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Document, E> {
        Ok(Document::Text("null".into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Document, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element::<Spanned<Value>>()? {
            items.push((item.referenced.line(), item.value.to_string()));
        }
        Ok(Document::Items(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let (mut fields, mut items) = (Map::new(), None);
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                "items" => items = Some(map.next_value()?),
                _ => _ = fields.insert(name, map.next_value()?),
            }
        }
        Ok(match items {
            Some(items) => Document::List(fields, items),
            None => Document::Text(Value::from(fields).to_string()),
        })
    }
}
