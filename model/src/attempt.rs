//! Which finished members count towards a gang's minimum.
//!
//! An *attempt* is one run of a gang's pods. It is made of the members that wait or run, which are its
//! *live* members, and of those that have finished in the same run. A name can be used for run after run,
//! so nothing but the pods themselves says which run is which.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Pod, Text, Uid};

/// A gang member that has finished: it will not be replaced, and still counts towards the gang's minimum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finished {
    pub name: Text,
    pub role: Text,
    pub controller: Option<Uid>,
    pub created: i64,
    pub ended: Option<i64>,
}

impl Finished {
    pub fn of(pod: &Pod) -> Self {
        let (name, role, controller) =
            (pod.name.clone(), pod.role().clone(), pod.controller().cloned());
        Self { name, role, controller, created: pod.created, ended: pod.ended }
    }
}

/// What the live members of a gang say about their attempt.
pub struct Attempt<'a> {
    names: BTreeSet<&'a Text>,
    controllers: BTreeSet<Option<&'a Uid>>,
    /// When the oldest live member, or its Job, was created.
    began: i64,
    /// Whether a live member is bound, which means that the attempt is under way.
    is_running: bool,
}

impl<'a> Attempt<'a> {
    /// Each live member comes with when it or its Job was created.
    pub fn new(live: impl Iterator<Item = (&'a Pod, i64)>) -> Self {
        let (names, controllers) = Default::default();
        let mut attempt = Self { names, controllers, began: i64::MAX, is_running: false };
        for (pod, created) in live {
            attempt.names.insert(&pod.name);
            attempt.controllers.insert(pod.controller());
            attempt.began = attempt.began.min(created);
            attempt.is_running |= pod.node.is_some();
        }
        attempt
    }

    /// Selects the finished members that belong to this attempt, from the pods that still exist and from the stored
    /// memory. Without live members no new attempt has begun, so all of them count.
    pub fn select<'f>(
        &self,
        existing: impl Iterator<Item = &'f Finished>,
        remembered: impl Iterator<Item = &'f Finished>,
    ) -> Vec<&'f Finished> {
        let is_its = |one: &&Finished| {
            self.names.is_empty()
                || (one.controller.is_some() && self.controllers.contains(&one.controller.as_ref()))
                || one.created >= self.began
                || one.ended.is_some_and(|time| time > self.began)
        };
        // What is remembered of an earlier attempt is dropped before the next can run.
        let own =
            existing.filter(is_its).chain(remembered.filter(|one| self.is_running || is_its(one)));
        let mut seen = BTreeSet::new();
        own.filter(|one| !self.names.contains(&one.name) && seen.insert(&one.name)).collect()
    }
}
