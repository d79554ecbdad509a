//! Where weir keeps objects of its own, and what it calls them.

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
