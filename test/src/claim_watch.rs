//! Judges every state that the resource claims pass through, since a list misses an overlap that is soon undone.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::api::Api;
use crate::devices::{ALL_CLAIMS, SLICES, overlaps_among};
use crate::{items, text};

const RETRY: Duration = Duration::from_millis(200);

pub struct ClaimWatch {
    task: JoinHandle<()>,
    overlaps: Arc<Mutex<BTreeSet<String>>>,
}

impl ClaimWatch {
    /// The slices must exist already, and not change. Once the API server has restarted, the watch begins anew from a list.
    pub async fn start(api: &Api) -> Result<Self> {
        let (slices, mut list) = (api.list(SLICES).await?, api.get(ALL_CLAIMS).await?);
        let overlaps = Arc::<Mutex<BTreeSet<String>>>::default();
        let (api, found) = (api.clone(), overlaps.clone());
        let judge = move |claims: &[Value]| {
            found.lock().unwrap().extend(overlaps_among(claims, &slices));
        };
        let task = tokio::spawn(async move {
            loop {
                _ = follow(&api, &list, &judge).await;
                list = loop {
                    tokio::time::sleep(RETRY).await;
                    if let Ok(list) = api.get(ALL_CLAIMS).await {
                        break list;
                    }
                };
            }
        });
        Ok(Self { task, overlaps })
    }

    /// The devices that have ever been allocated twice, or overdrawn.
    pub fn overlaps(&self) -> Vec<String> {
        self.overlaps.lock().unwrap().iter().cloned().collect()
    }
}

impl Drop for ClaimWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(api: &Api, list: &Value, judge: &impl Fn(&[Value])) -> Result<()> {
    let is_allocated = |claim: &Value| claim["status"]["allocation"].is_object();
    let mut allocated = items(&list["items"]).to_vec();
    allocated.retain(is_allocated);
    judge(&allocated);
    let version = text(&list["metadata"]["resourceVersion"]);
    let mut events = api.watch_from::<Value>(ALL_CLAIMS, version).await?;
    while let Some(mut event) = events.try_next().await? {
        let claim = event["object"].take();
        allocated.retain(|other| other["metadata"]["uid"] != claim["metadata"]["uid"]);
        if event["type"] != "DELETED" && is_allocated(&claim) {
            allocated.push(claim);
            judge(&allocated);
        }
    }
    Ok(())
}
