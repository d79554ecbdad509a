//! Answers to "why?", in words and as JSON. Programs read the JSON: fields may be added, and never changed.

mod notes;
mod places;
mod pods;
mod subjects;
mod times;

use std::io::{self, Write};
use std::str::FromStr;

use anyhow::Result;
use cache::Cache;
use model::{Plan, Policy, Text};
pub use pods::hearsay;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::apiserver::snapshot::Context;
use crate::observe::search::is_kind;
use crate::observe::view::View;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pod,
    /// A Job, or any other controller or workload with that name.
    Job,
    CronJob,
    /// Any other kind of workload, which owns its pods directly or through other controllers.
    Workload,
    Gang,
    Node,
    Queue,
}

/// The known kinds, each with its name and kubectl's short names for it.
const KINDS: [(Kind, &str, &[&str]); 14] = [
    (Kind::Pod, "pod", &["po"]),
    (Kind::Job, "job", &["vcjob"]),
    (Kind::Gang, "gang", &["podgroup", "pg"]),
    (Kind::Node, "node", &["no"]),
    (Kind::Queue, "queue", &[]),
    (Kind::CronJob, "cronjob", &["cj"]),
    (Kind::Workload, "deployment", &["deploy"]),
    (Kind::Workload, "statefulset", &["sts"]),
    (Kind::Workload, "replicaset", &["rs"]),
    (Kind::Workload, "replicationcontroller", &["rc"]),
    (Kind::Workload, "daemonset", &["ds"]),
    (Kind::Workload, "jobset", &[]),
    (Kind::Workload, "leaderworkerset", &["lws"]),
    (Kind::Workload, "sparkapplication", &["sparkapp"]),
];

#[derive(Clone)]
pub struct Subject {
    kind: Kind,
    /// The name of the kind, in lower case.
    title: Text,
    name: Text,
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (typed, name) = text.split_once('/').unwrap_or(("pod", text));
        let known = KINDS
            .iter()
            .find(|(_, title, others)| is_kind(&[title], typed) || is_kind(others, typed));
        // Operators can define any kind, so an unknown one is taken for a workload and looked up in the pods' owners.
        let other = typed.split('.').next().unwrap_or_default().to_lowercase();
        let (kind, title) =
            known.map_or((Kind::Workload, &*other), |&(kind, title, _)| (kind, title));
        if title.is_empty() || name.is_empty() {
            return Err("expected a kind and a name, such as job/train");
        }
        Ok(Self { kind, title: title.into(), name: name.into() })
    }
}

impl Subject {
    pub fn is_namespaced(&self) -> bool {
        !matches!(self.kind, Kind::Node | Kind::Queue)
    }
}

pub struct Facts {
    /// The cache before the plan is committed.
    pub cache: Cache,
    /// The cache as the plan leaves it, with the reasons of the pods that still wait, and its view.
    pub committed: Cache,
    pub view: View,
    pub policy: Policy,
    pub plan: Plan,
    pub context: Context,
}

impl Facts {
    pub fn answer(self, subject: &Subject, namespace: &Text) -> Result<Answer> {
        match subject.kind {
            Kind::Node => self.of_node(subject),
            Kind::Queue => self.of_queue(subject),
            _ => self.of_pods(subject, namespace),
        }
    }
}

/// An answer in words and as JSON. Each fact is added once, for both forms.
pub struct Answer {
    pub json: Map<String, Value>,
    headline: String,
    sections: Vec<(&'static str, Vec<String>)>,
}

impl Answer {
    fn new(subject: &Subject, namespace: Option<&Text>, state: &str, words: &str) -> Self {
        let path = namespace
            .map_or(subject.name.to_string(), |namespace| format!("{namespace}/{}", subject.name));
        let headline = format!("{} {path} {words}", subject.title);
        let fields = [
            ("kind", json!(subject.title)),
            ("namespace", json!(namespace)),
            ("name", json!(subject.name)),
            ("state", json!(state)),
        ];
        Self {
            json: fields.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            headline,
            sections: Vec::new(),
        }
    }

    fn add(
        &mut self,
        key: &str,
        value: impl Serialize,
        label: &'static str,
        lines: impl IntoIterator<Item = String>,
    ) {
        self.json.insert(key.into(), json!(value));
        self.sections.push((label, lines.into_iter().collect()));
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.headline))?;
        for (label, lines) in &self.sections {
            for (index, line) in lines.iter().enumerate() {
                writeln!(out, "  {:16}{}", if index == 0 { label } else { "" }, printable(line))?;
            }
        }
        Ok(())
    }
}

fn time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).map_or("never".into(), |time| time.to_string())
}
