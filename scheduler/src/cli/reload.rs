//! Follows the config file. It is read rather than watched, since a mounted ConfigMap changes by
//! way of symbolic links.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::Policy;
use tokio::sync::watch;
use tracing::{error, info};

use crate::apiserver::store::settings::Settings;
use crate::config;
use crate::observe::metrics::Metrics;
use crate::text::printable;

const INTERVAL: Duration = Duration::from_secs(1);
/// A change counts once it has stood for this long, so that half a file is not taken for the whole.
const SETTLING_TIME: Duration = Duration::from_millis(300);

pub async fn follow(
    path: Option<PathBuf>,
    policy: watch::Sender<Policy>,
    settings: watch::Sender<Settings>,
    metrics: Arc<Metrics>,
) -> Infallible {
    // A config that is no regular file is not reloaded, since a pipe can be read only once.
    let Some(path) = path.filter(|path| path.is_file()) else {
        return std::future::pending().await;
    };
    let read = || config::read(&path).map_err(|error| error.to_string());
    let mut known = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let text = read();
        if known.as_ref() == Some(&text) {
            continue;
        }
        tokio::time::sleep(SETTLING_TIME).await;
        if read() != text {
            continue;
        }
        let parsed = known
            .insert(text)
            .clone()
            .and_then(|text| Ok((config::parse(&text).map_err(|error| error.to_string())?, text)));
        metrics.config_valid.set(parsed.is_ok().into());
        match parsed {
            Ok((new, _)) if new == *policy.borrow() => {}
            Ok((new, text)) => {
                info!(path = %path.display(), "the config has changed");
                policy.send_replace(new);
                settings.send_modify(|settings| settings.config = Some(text));
            }
            Err(cause) => {
                error!(path = %path.display(), cause = printable(&cause), "keeping the last good config");
            }
        }
    }
}
