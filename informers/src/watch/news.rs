//! The watch of `Evicted` events. They are news and not state, so they are never listed.
//!
//! The API server keeps no cache of events and sends no bookmarks for them. A watch that sees none would fall
//! behind etcd's compaction, so each watch fetches a fresh version for the next one to start from.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use tokio::sync::mpsc;
use tracing::warn;

use super::object::Object;
use super::{Batch, WATCH_SECONDS};
use crate::decode::{Event, KindSpec};

pub const EVENTS: KindSpec = KindSpec::of::<Event>();
const FIELDS: &str = "reason=Evicted,involvedObject.kind=Pod";
const DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const PAUSE: Duration = Duration::from_secs(1);

/// Ends only when nobody listens any more.
pub async fn follow(client: Client, sender: mpsc::Sender<Batch>) {
    let (api, mut from, mut last_warning) =
        (Api::all_with(client, &(EVENTS, "v1")), None, String::new());
    while !sender.is_closed() {
        match tokio::time::timeout(DEADLINE, watch(&api, &mut from, &sender)).await {
            Ok(Err(error)) if error.root_cause().to_string() != last_warning => {
                last_warning = error.root_cause().to_string();
                warn!("cannot watch events: {last_warning}");
            }
            Ok(Ok(())) => last_warning.clear(),
            _ => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Leaves in `from` the version at which to go on.
async fn watch(
    api: &Api<Object>,
    from: &mut Option<String>,
    sender: &mpsc::Sender<Batch>,
) -> Result<()> {
    let latest = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version;
    let (start, opened) = (
        from.get_or_insert(latest.clone().context("the list has no version")?).clone(),
        tokio::time::Instant::now(),
    );
    let params = WatchParams::default().fields(FIELDS).timeout(WATCH_SECONDS);
    let mut events = pin!(api.watch(&params, &start).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(object) => {
                *from = Some(object.decoded.resource_version.into());
                sender
                    .send(Batch { changes: vec![object.decoded.change], is_awaited: false })
                    .await?;
            }
            WatchEvent::Error(status) if status.code == 410 => {
                *from = latest;
                return Ok(());
            }
            WatchEvent::Error(status) => bail!("{}", status.message),
            _ => {}
        }
    }
    // A watch that was cut short may not have got as far as that version.
    if *from == Some(start) && opened.elapsed() > DEADLINE / 2 {
        *from = latest;
    }
    Ok(())
}
