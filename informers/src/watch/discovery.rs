//! Which API versions the cluster serves. CRDs come and go, so it is asked again and again.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::Client;
use tokio::sync::watch;
use tracing::debug;

const INTERVAL: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(15);
/// After so many failures at the start, scheduling goes on without the optional kinds.
pub const PATIENCE: u32 = 3;

/// Each as `group/version`. `None` until that is known.
pub type Served = Option<BTreeSet<String>>;

/// Sends after every answer, changed or not: a version can gain a kind.
pub async fn discover(client: Client, served: watch::Sender<Served>) {
    for attempt in (1..=PATIENCE).chain(std::iter::repeat(PATIENCE)) {
        match tokio::time::timeout(DEADLINE, client.list_api_groups()).await {
            Ok(Ok(list)) => {
                let versions = list.groups.into_iter().flat_map(|group| group.versions);
                served.send_replace(Some(versions.map(|version| version.group_version).collect()));
            }
            failed => {
                debug!(failure = ?failed.map(|answer| answer.err()), "cannot list the API groups");
                if attempt == PATIENCE {
                    served.send_modify(|served| _ = served.get_or_insert_default());
                }
            }
        }
        let is_known = served.borrow().is_some();
        tokio::time::sleep(if is_known { INTERVAL } else { INTERVAL / 5 }).await;
    }
}
