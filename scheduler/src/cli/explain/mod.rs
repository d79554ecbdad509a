//! Answers to "why?", in words and as JSON. Programs read the JSON: fields may be added, and never changed.

mod notes;
mod places;
mod pods;
mod times;

use std::io::{self, Write};
use std::str::FromStr;

use anyhow::Result;
use cache::Cache;
use model::{Plan, Policy, Text};
use planner::Planner;
pub use pods::hearsay;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::apiserver::snapshot::Context;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pod,
    Job,
    Gang,
    Node,
    Queue,
}

#[derive(Clone)]
pub struct Subject {
    kind: Kind,
    name: Text,
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        let kind = match kind.to_lowercase().split('.').next() {
            Some("pod" | "pods" | "po") => Kind::Pod,
            Some("job" | "jobs") => Kind::Job,
            Some("gang" | "gangs" | "podgroup" | "podgroups" | "pg") => Kind::Gang,
            Some("node" | "nodes" | "no") => Kind::Node,
            Some("queue" | "queues") => Kind::Queue,
            _ => return Err("the kind must be pod, job, gang, node or queue"),
        };
        Ok(Self { kind, name: name.into() })
    }
}

impl Subject {
    pub fn is_namespaced(&self) -> bool {
        matches!(self.kind, Kind::Pod | Kind::Job | Kind::Gang)
    }

    fn kind(&self) -> &'static str {
        ["pod", "job", "gang", "node", "queue"][self.kind as usize]
    }
}

pub struct Facts {
    /// The plan has not been committed to it.
    pub cache: Cache,
    pub policy: Policy,
    pub plan: Plan,
    pub context: Context,
}

impl Facts {
    pub fn answer(self, subject: &Subject, namespace: &Text) -> Result<Answer> {
        match subject.kind {
            Kind::Pod | Kind::Job | Kind::Gang => self.of_pods(subject, namespace),
            Kind::Node => self.of_node(subject),
            Kind::Queue => self.of_queue(subject),
        }
    }

    /// The cache as the plan leaves it, with the reasons of the pods that still wait.
    fn committed(&self) -> Cache {
        let mut cache = self.cache.clone();
        cache.commit(&self.plan, &self.policy, self.context.time);
        cache
    }

    fn planner(&self) -> Planner {
        Planner::new(&self.cache, &self.policy, self.context.time)
    }
}

/// Each fact is added once, for both forms.
pub struct Answer {
    pub json: Map<String, Value>,
    headline: String,
    sections: Vec<(&'static str, Vec<String>)>,
}

impl Answer {
    fn new(subject: &Subject, namespace: Option<&Text>, state: &str, words: &str) -> Self {
        let path = namespace
            .map_or(subject.name.to_string(), |namespace| format!("{namespace}/{}", subject.name));
        let headline = format!("{} {path} {words}", subject.kind());
        let fields = [
            ("kind", json!(subject.kind())),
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
