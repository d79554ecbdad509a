//! A snapshot: the cluster's objects, and all else that a plan depends on. This is a stored format.

use std::io::Write;

use anyhow::{Context as _, Result, bail};
use model::{Ledger, Memory, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::apiserver::api::Api;
use crate::apiserver::store::history::{self, Stored};
use crate::apiserver::store::memory;
use crate::apiserver::store::settings::{self, Settings};
use crate::apiserver::store::{self, Home, usage};
use crate::core::Failure;

const VERSION: u64 = 1;
const PAGE_SIZE: usize = 500;

/// What a snapshot has beside the objects.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Context {
    /// In seconds since the Unix epoch.
    pub time: i64,
    #[serde(flatten)]
    pub settings: Settings,
    pub memory: Memory,
    pub history: Stored,
    /// It has a version of its own, and is read only when it is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

/// Whether to read the totals of usage too, which can be large and which no plan needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    ForPlan,
    WithUsage,
}

impl Context {
    pub fn decode(text: &str) -> Result<Self, String> {
        let context = store::decode(text, VERSION, Self::deserialize)?;
        jiff::Timestamp::from_second(context.time)
            .map(|_| context)
            .map_err(|_| "its time is out of range".into())
    }

    pub fn at(time: i64) -> Self {
        Self { time, ..Self::default() }
    }

    /// `None` if no weir's state was found.
    pub fn usage(&self) -> Option<Result<Ledger, String>> {
        self.usage.as_ref().map(|stored| usage::decode(&stored.to_string()))
    }

    /// What the running weir has stored. `home` has no namespace if that is not known.
    pub async fn read(api: &Api, home: &Home, extent: Extent, notes: &mut Vec<String>) -> Self {
        let mut context = Self::at(jiff::Timestamp::now().as_second());
        let collection = if home.namespace.is_empty() {
            "/api/v1/configmaps".into()
        } else {
            home.config_maps()
        };
        let mut maps = Vec::new();
        let without =
            (extent == Extent::ForPlan).then(|| format!(",weir/store!%3D{}", usage::KIND));
        let path = format!("{collection}?labelSelector=weir/store{}&", without.unwrap_or_default());
        let listed = list(api, &path, |map| {
            maps.push(map);
            Ok(())
        });
        let cause = listed.await.err().map(|error| format!(": {error}")).unwrap_or_default();
        let mut weirs = maps.iter().filter(|map| map["metadata"]["name"] == home.name("settings"));
        let Some(own) = weirs.next() else {
            notes.push(format!("found nothing that a running weir has stored, so its config, holds and avoided nodes are left out{cause}"));
            return context;
        };
        if weirs.next().is_some() {
            notes.push(format!("several namespaces have a weir's state, and this is that of {}; choose with --weir-namespace", own["metadata"]["namespace"]));
        }
        let maps =
            maps.iter().filter(|map| map["metadata"]["namespace"] == own["metadata"]["namespace"]);
        if extent == Extent::WithUsage {
            let (ledger, problems) = usage::gather(home, maps.clone());
            context.usage = Some(json!(usage::Stored::from(&ledger)));
            notes.extend(problems);
        }
        for map in maps {
            let name = map["metadata"]["name"].as_str().unwrap_or_default();
            let text = |key: &str| map["data"][key].as_str().unwrap_or_default();
            let read = if name == home.name("settings") {
                Settings::decode(text(settings::KEY)).map(|settings| context.settings = settings)
            } else if name == home.name("memory") {
                memory::decode(text(memory::KEY)).map(|memory| context.memory = memory)
            } else if name.starts_with(&home.name("node-history-")) {
                history::decode(text(history::KEY)).map(|records| context.history.extend(records))
            } else {
                Ok(())
            };
            notes.extend(read.err().map(|cause| format!("left out the ConfigMap {name}: {cause}")));
        }
        context
    }
}

/// Writes a snapshot as JSON with an object on each line. With a namespace, it has only what is in that.
pub async fn write(
    api: &Api,
    context: &Context,
    namespace: Option<&Text>,
    out: &mut dyn Write,
    notes: &mut Vec<String>,
) -> Result<()> {
    let fields = json!(context).to_string();
    write!(
        out,
        r#"{{"kind":"{}","version":{VERSION},{},"items":["#,
        informers::SNAPSHOT_KIND,
        &fields[1..fields.len() - 1]
    )?;
    let mut separator = "\n";
    for kind in informers::snapshot_kinds() {
        for version in kind.versions {
            let (root, api_version) = if kind.group.is_empty() {
                ("api", version.to_string())
            } else {
                ("apis", format!("{}/{version}", kind.group))
            };
            let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();

            let path = format!("/{root}/{api_version}/{scope}{}?", kind.plural);
            let listed = list(api, &path, |object| {
                write!(
                    out,
                    "{}{}",
                    std::mem::replace(&mut separator, ",\n"),
                    informers::redact(&api_version, kind.kind, object)
                )
            });
            let is_vital = kind.kind == "Pod" || (kind.is_required && namespace.is_none());
            match listed.await.map_err(anyhow::Error::downcast) {
                Ok(()) => break,
                Err(Ok(Failure::Refused { code: 404, .. })) if !is_vital => {}
                Err(Ok(Failure::Refused { code: 403, .. })) if !is_vital => {
                    // The server refuses before it looks whether it has the kind at all.
                    let is_served = namespace.is_none()
                        && api.get(&format!("/{root}/{api_version}")).await.is_ok();
                    notes.extend(is_served.then(|| {
                        format!("left out {} of {api_version}, which you may not list", kind.plural)
                    }));
                }
                Err(failure) => {
                    return Err(failure.map_or_else(|other| other, Into::into))
                        .context(format!("cannot list {}", kind.plural));
                }
            }
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}

/// `path` ends where a query parameter can follow.
async fn list(
    api: &Api,
    path: &str,
    mut take: impl FnMut(Value) -> std::io::Result<()>,
) -> Result<()> {
    let mut token = String::new();
    loop {
        let mut page = api.get(&format!("{path}limit={PAGE_SIZE}&continue={token}")).await?;
        match page["items"].take() {
            Value::Array(items) => items.into_iter().try_for_each(&mut take)?,
            Value::Null => {}
            _ => bail!("the reply is no list"),
        }
        match page["metadata"]["continue"].as_str() {
            Some(next) if !next.is_empty() => token = next.into(),
            _ => return Ok(()),
        }
    }
}
