//! The leader's config and names, in a ConfigMap, so that `weir explain` plans as the leader does.

use std::convert::Infallible;

use model::{Policy, Text};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use super::{Home, RETRY_TIME, Slot};
use crate::apiserver::api::Api;

pub const KEY: &str = "settings.json";
const VERSION: u64 = 1;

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
        super::decode(text, VERSION, Self::deserialize)
    }
}

pub async fn publish(
    api: &Api,
    home: &Home,
    mut settings: watch::Receiver<Settings>,
) -> Infallible {
    let (slot, mut has_warned) = (Slot::new(home, "settings", "settings", KEY), false);
    loop {
        let mut stored = json!(*settings.borrow_and_update());
        stored["version"] = VERSION.into();
        if let Err(failure) = slot.write(api, stored.to_string(), |_| None).await {
            if !std::mem::replace(&mut has_warned, true) {
                warn!(%failure, "cannot publish the settings, so `weir explain` may not know the config");
            }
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
            Settings::decode(include_str!("../../../tests/formats/settings-v1.json")),
            Ok(expected)
        );
    }
}
