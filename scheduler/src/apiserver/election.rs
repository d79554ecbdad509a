//! Leader election on a Lease.
//!
//! A standby takes the lease once it has not seen it change for the lease's duration, by its own
//! clock. The leader counts that same duration from before it sent its last renewal, so its
//! [`Mandate`] always ends first. A leader that cannot renew stops writing and keeps trying; it exits
//! only when it finds that another has taken over.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tracing::{info, warn};

use super::mandate::Mandate;
use crate::apiserver::api::Api;
use crate::apiserver::store::Home;
use crate::core::Failure;

const STANDBY_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Undecided,
    Standby,
    Leader,
}

pub struct Election {
    /// A client with connections of its own, whose writes need no mandate.
    api: Api,
    collection: String,
    name: String,
    identity: String,
    duration: Duration,
    mandate: Mandate,
    /// The Lease's spec as last seen, and when it was first seen with that content.
    seen: Option<(Value, Instant)>,
}

impl Election {
    pub fn new(api: Api, home: &Home, duration: Duration, mandate: Mandate) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "weir".into());
        Self {
            api,
            collection: format!(
                "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
                home.namespace
            ),
            name: home.lease(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            duration,
            mandate,
            seen: None,
        }
    }

    /// Acquires and renews the lease until `resign` fires. Its value says whether the lease may be released at once.
    pub async fn run(
        mut self,
        role: watch::Sender<Role>,
        mut resign: oneshot::Receiver<bool>,
    ) -> Result<()> {
        let mut last_warning = String::new();
        loop {
            let (started, was_leader) = (Instant::now(), *role.borrow() == Role::Leader);
            let attempt = tokio::time::timeout(self.duration / 3, self.claim(was_leader)).await;
            let attempt =
                attempt.unwrap_or(Err(Failure::Unclear { words: "no reply in time".into() }));
            let mut pause = STANDBY_INTERVAL.min(self.duration / 8);
            match attempt {
                Ok(None) => {
                    self.mandate.set(Some((started, self.duration)));
                    pause = self.duration / 8;
                    last_warning.clear();
                    if role.send_replace(Role::Leader) != Role::Leader {
                        info!(identity = self.identity, "leading");
                    }
                }
                Ok(Some(holder)) if was_leader => {
                    self.mandate.set(None);
                    bail!("lost the lease {} to {holder}", self.name);
                }
                Ok(Some(holder)) if *role.borrow() == Role::Undecided => {
                    info!(leader = holder, "standing by");
                    role.send_replace(Role::Standby);
                }
                Ok(Some(_)) | Err(Failure::Refused { code: 409, .. }) => {}
                Err(failure) if failure.to_string() == last_warning => {}
                Err(failure) => {
                    warn!(%failure, "cannot {} the lease {}", if was_leader { "renew" } else { "get" }, self.name);
                    last_warning = failure.to_string();
                }
            }
            if *role.borrow() == Role::Undecided {
                role.send_replace(Role::Standby);
            }
            if let Ok(hands_over) = tokio::time::timeout(pause, &mut resign).await {
                self.mandate.set(None);
                if hands_over == Ok(true) && *role.borrow() == Role::Leader {
                    self.release().await;
                }
                return Ok(());
            }
        }
    }

    /// Takes or renews the lease, or returns who has it.
    async fn claim(&mut self, was_leader: bool) -> Result<Option<String>, Failure> {
        let lease = match self.api.get(&self.path()).await {
            Err(Failure::Refused { code: 404, .. }) => None,
            lease => Some(lease?),
        };
        // If the Lease was deleted, its last record still counts, since its holder may not know that yet.
        if let Some(spec) = lease.as_ref().map(|lease| &lease["spec"])
            && self.seen.as_ref().is_none_or(|(seen, _)| seen != spec)
        {
            self.seen = Some((spec.clone(), Instant::now()));
        }
        let (old, since) = self.seen.clone().unwrap_or((Value::Null, Instant::now()));
        let holder = old["holderIdentity"].as_str().unwrap_or_default();
        let duration =
            old["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
        let is_own = holder == self.identity;
        if !is_own && !holder.is_empty() && since.elapsed() < duration {
            return Ok(Some(holder.into()));
        }
        // A leader that finds another replica's record has missed that replica's binds, and so must not go on.
        if !is_own && lease.is_some() && was_leader {
            return Ok(Some(if holder.is_empty() { "another replica" } else { holder }.into()));
        }

        let now = json!(format!("{:.6}", Timestamp::now()));
        let transitions =
            old["leaseTransitions"].as_i64().map_or(0, |count| count + i64::from(!is_own));
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "acquireTime": if is_own { &old["acquireTime"] } else { &now },
            "renewTime": now,
            "leaseTransitions": transitions % i64::from(i32::MAX),
        });
        match lease {
            None => {
                self.api
                    .create(
                        &self.collection,
                        &json!({"metadata": {"name": self.name}, "spec": spec}),
                    )
                    .await?
            }
            Some(mut lease) => {
                lease["spec"] = spec;
                self.api.replace(&self.path(), &lease).await?;
            }
        }
        Ok(None)
    }

    async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(&self.path()).await?;
            if lease["spec"]["holderIdentity"] != *self.identity {
                return Ok(());
            }
            lease["spec"]["holderIdentity"] = "".into();
            self.api.replace(&self.path(), &lease).await
        };
        match tokio::time::timeout(self.duration / 3, release).await {
            Ok(Ok(())) => info!("handed the lease over"),
            _ => warn!("cannot hand the lease over, so it will expire"),
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }
}
