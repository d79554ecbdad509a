//! The leader's config and names, in a ConfigMap, so that `weir explain` plans as the leader does.

use std::convert::Infallible;
use std::time::Duration;

use model::{Policy, Text};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tracing::debug;

use crate::api::{Api, Failure};
use crate::home::Home;

pub const KEY: &str = "settings.json";
const VERSION: u64 = 1;
const RETRY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub scheduler_names: Vec<Text>,
    /// The text of the config file.
    pub config: Option<String>,
}

impl Settings {
    pub fn policy(&self) -> anyhow::Result<Policy> {
        self.config.as_deref().map_or(Ok(Policy::default()), crate::config::parse)
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        crate::home::decode(text, VERSION, Self::deserialize)
    }
}

pub async fn publish(
    api: &Api,
    home: &Home,
    mut settings: watch::Receiver<Settings>,
) -> Infallible {
    let (name, collection) = (home.name("settings"), home.config_maps());
    loop {
        let mut stored = json!(*settings.borrow_and_update());
        stored["version"] = VERSION.into();
        let object = json!({"metadata": {"name": name, "labels": {"weir/store": "settings"}}, "data": {KEY: stored.to_string()}});
        let written = match api.create(&collection, &object).await {
            Err(Failure::Refused { code: 409, .. }) => {
                api.patch(&format!("{collection}/{name}"), &object).await
            }
            created => created,
        };
        if let Err(failure) = written {
            debug!(%failure, "cannot publish the settings");
            tokio::time::sleep(RETRY_TIME).await;
        } else if settings.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have stored this format: the sample must open in every later release.
    #[test]
    fn version_1_opens() {
        let expected = Settings {
            scheduler_names: vec!["weir".into(), "volcano".into()],
            config: Some("version: 1\n".into()),
        };
        assert_eq!(
            Settings::decode(include_str!("../tests/formats/settings-v1.json")),
            Ok(expected)
        );
    }
}
