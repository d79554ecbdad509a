//! Times binds, as a watch of its own sees them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use weir_test::api::Api;

use super::{Race, median};

const WARM_UP_PODS: usize = 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub struct Binds {
    events: Box<dyn Stream<Item = Result<Event>> + Unpin>,
    bound: HashSet<String>,
}

#[derive(Deserialize)]
struct Event {
    object: Sighting,
}

#[derive(Deserialize)]
struct Sighting {
    metadata: Fields,
    spec: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: Option<String>,
    node_name: Option<IgnoredAny>,
}

impl Binds {
    pub async fn watch(api: &Api, path: &str) -> Result<Self> {
        Ok(Self { events: Box::new(api.watch(path).await?), bound: HashSet::new() })
    }

    /// When so many pods have been bound.
    pub async fn reach(&mut self, count: usize) -> Result<Instant> {
        while self.bound.len() < count {
            let event = tokio::time::timeout(LONGEST_SILENCE, self.events.next()).await;
            let event = event.with_context(|| format!("stuck at {} binds", self.bound.len()))?;
            let Sighting { metadata, spec } = event.context("the watch ended")??.object;
            self.bound.extend(spec.node_name.and(metadata.name));
        }
        Ok(Instant::now())
    }
}

/// Creates one pod at a time, and waits for its bind.
pub struct Trickle {
    api: Api,
    binds: Binds,
    milliseconds: Vec<f64>,
}

impl Trickle {
    pub async fn new(api: &Api) -> Result<Self> {
        let binds = Binds::watch(api, "/api/v1/namespaces/default/pods").await?;
        Ok(Self { api: api.clone(), binds, milliseconds: Vec::new() })
    }

    pub async fn add_pod(&mut self) -> Result<()> {
        let (index, created) = (self.milliseconds.len(), Instant::now());
        self.api.create(Race::Idle.pod(index)).await?;
        let bound = self.binds.reach(index + 1).await?;
        self.milliseconds.push((bound - created).as_secs_f64() * 1000.0);
        Ok(())
    }

    /// The median in milliseconds, and the figures in words.
    pub fn figures(&self) -> Result<(f64, String)> {
        let mut times: Vec<_> = self.milliseconds.iter().copied().skip(WARM_UP_PODS).collect();
        let median = median(&mut times).context("too few pods")?;
        let p95 = times[times.len() * 95 / 100];
        Ok((median, format!("{median:.1} ms median and {p95:.1} ms p95 from create to bound")))
    }
}
