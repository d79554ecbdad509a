//! Which pods and Jobs a kind and a name stand for.

use std::sync::Arc;

use anyhow::{Result, bail};
use cache::Cache;
use model::{Group, GroupKey, Pod, Text, WorkloadKey};

use super::{Answer, Kind, Subject};
use crate::observe::search::is_kind;
use crate::observe::view::jobs::SUSPENDED;

pub enum Found {
    /// The subject's pods, the oldest first.
    Pods(Vec<Arc<Pod>>),
    /// The subject is suspended or between runs, so the answer needs no planner.
    Answered(Answer),
}

impl Subject {
    pub(super) fn find(&self, cache: &Cache, namespace: &Text) -> Result<Found> {
        let pods =
            cache.pods().filter(|pod| pod.namespace == *namespace && self.has_pod(cache, pod));
        let mut pods: Vec<_> = pods.cloned().collect();
        pods.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
        let jobs = || {
            let jobs = cache.gangs().jobs();
            jobs.filter(|(key, job)| key.namespace == *namespace && self.has_job(key, job))
        };
        let suspended = jobs().filter(|(_, job)| job.suspended_for.is_some());
        let to_come = suspended.map(|(_, job)| u64::from(job.size)).reduce(|a, b| a + b);
        let (state, words, message) = match to_come {
            Some(_) if pods.iter().all(|pod| pod.is_leaving()) => {
                ("suspended", "is suspended", SUSPENDED)
            }
            _ if !pods.is_empty() => return Ok(Found::Pods(pods)),
            _ if self.kind == Kind::CronJob && jobs().next().is_some() => {
                ("idle", "is between runs", "None of its Jobs has a pod that runs or waits.")
            }
            _ => bail!(
                "{} {} has no pod in the namespace {namespace} that runs, or that waits for weir",
                self.title,
                self.name
            ),
        };
        let mut answer = Answer::new(self, Some(namespace), state, words);
        answer.add(
            "pods",
            serde_json::json!({"total": to_come.unwrap_or(0), "waiting": 0}),
            "",
            [],
        );
        answer.add("message", message, "Because", [message.into()]);
        Ok(Found::Answered(answer))
    }

    fn is(&self, kind: &str, name: &Text) -> bool {
        self.name == *name && (self.kind == Kind::Job || is_kind(&[kind], &self.title))
    }

    fn has_pod(&self, cache: &Cache, pod: &Pod) -> bool {
        let job = WorkloadKey::of(pod);
        let is_its_owner =
            || pod.owner.as_ref().is_some_and(|owner| self.is(&owner.kind, &owner.name));
        match self.kind {
            Kind::Pod => pod.name == self.name,
            Kind::Gang => pod.gang_key().is_some_and(|key| key.group.name == self.name),
            _ => {
                is_its_owner()
                    || self.is(&job.kind, &job.name)
                    || pod.controller_key().is_some_and(|key| {
                        cache.gangs().group(&key).is_some_and(|job| self.controls(job))
                    })
            }
        }
    }

    fn has_job(&self, key: &GroupKey, job: &Group) -> bool {
        !matches!(self.kind, Kind::Pod | Kind::Gang)
            && (self.is("Job", &key.name) || self.controls(job))
    }

    fn controls(&self, job: &Group) -> bool {
        job.controller.as_ref().is_some_and(|(kind, name)| self.is(kind, name))
    }
}
