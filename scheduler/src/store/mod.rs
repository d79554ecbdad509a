//! Where weir keeps objects of its own, and what it calls them.

use serde_json::Value;

#[derive(Clone)]
pub struct Home {
    pub namespace: String,
    /// From the first scheduler name, so that weirs with different names can share a namespace.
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
