//! What weir keeps in ConfigMaps, where it keeps them, and what it calls them.

pub mod history;
pub mod memory;
pub mod settings;
pub mod usage;

use std::time::Duration;

use serde_json::{Value, json};

use crate::apiserver::api::Api;
use crate::core::Failure;

pub const LABEL: &str = "weir/store";
/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 900_000;
const RETRY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Home {
    pub namespace: String,
    /// The prefix of object names. It comes from the first scheduler name, so that different weirs can share a
    /// namespace.
    prefix: String,
}

impl Home {
    pub fn new(namespace: String, scheduler: &str) -> Self {
        let name = scheduler.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self { namespace, prefix: format!("{name:.200}-").trim_start_matches('-').to_owned() }
    }

    pub fn name(&self, what: &str) -> String {
        format!("{}{what}", self.prefix)
    }

    pub fn lease(&self) -> String {
        self.name("leader")
    }

    pub fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }
}

/// A ConfigMap that holds one text.
struct Slot {
    collection: String,
    name: String,
    /// The value of its [`LABEL`].
    kind: &'static str,
    key: &'static str,
}

impl Slot {
    fn new(home: &Home, name: &str, kind: &'static str, key: &'static str) -> Self {
        Self { collection: home.config_maps(), name: home.name(name), kind, key }
    }

    /// The ConfigMap's text and its resource version. `None` if it does not exist.
    async fn read(&self, api: &Api) -> Result<Option<(String, Value)>, Failure> {
        match api.get(&format!("{}/{}", self.collection, self.name)).await {
            Ok(mut object) => {
                let text = object["data"][self.key].as_str().unwrap_or_default().to_owned();
                Ok(Some((text, object["metadata"]["resourceVersion"].take())))
            }
            Err(Failure::Refused { code: 404, .. }) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Writes the text, unless `objection` gives a cause to keep the old one, which is then returned. The old text is
    /// read first, since a newer weir may have written meanwhile.
    async fn write(
        &self,
        api: &Api,
        text: String,
        objection: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<String>, Failure> {
        let Self { collection, name, kind, key } = self;
        let mut object =
            json!({"metadata": {"name": name, "labels": {LABEL: kind}}, "data": {*key: text}});
        let Some((old, version)) = self.read(api).await? else {
            return api.create(collection, &object).await.map(|()| None);
        };
        let cause = objection(&old);
        if cause.is_none() {
            object["metadata"]["resourceVersion"] = version;
            api.patch(&format!("{collection}/{name}"), &object).await?;
        }
        Ok(cause)
    }
}

/// Reads a stored format. The version comes first, so that newer data is not called damaged.
pub fn decode<T>(
    text: &str,
    version: u64,
    read: impl FnOnce(Value) -> serde_json::Result<T>,
) -> Result<T, String> {
    let object: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    match object["version"].as_u64() {
        Some(own) if own == version => read(object).map_err(|error| error.to_string()),
        Some(other) => {
            Err(format!("it has version {other}, and this weir reads version {version}"))
        }
        None => Err("it has no version".into()),
    }
}
