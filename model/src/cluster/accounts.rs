//! What the placed pods use, summed by all that decides their queue. The queues themselves come
//! from the policy, which can change at any time.

use std::collections::BTreeMap;

use crate::{Multiset, Pod, QueueName, Text, Usage};

#[derive(Debug, Default)]
pub struct Accounts {
    /// Of weir's own pods, by namespace and queue name.
    own: BTreeMap<(Text, QueueName), Account>,
    /// How many pods have each priority, by whether they are weir's.
    priorities: [Multiset<i32>; 2],
    /// How often each node label is [selected on](Pod::selected_keys).
    selected_keys: Multiset<Text>,
    /// Of all pods.
    pub total: Usage,
}

#[derive(Debug, Default)]
pub struct Account {
    pub used: Usage,
    /// The part of that which is not leaving.
    pub staying: Usage,
    /// The part of that in turn which asks not to be preempted.
    pub protected: Usage,
}

impl Accounts {
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &QueueName, &Account)> {
        self.own.iter().map(|((namespace, name), account)| (namespace, name, account))
    }

    pub fn lowest_priority(&self, with_foreign: bool) -> Option<i32> {
        let kinds = &self.priorities[usize::from(!with_foreign)..];
        kinds.iter().filter_map(|pods| pods.keys().next().copied()).min()
    }

    pub fn selected_keys(&self) -> impl Iterator<Item = &Text> {
        self.selected_keys.keys()
    }

    pub(super) fn count(&mut self, pod: &Pod, is_coming: bool) {
        let step = if is_coming { Usage::add } else { Usage::subtract };
        let requests = &pod.shape.requests;
        step(&mut self.total, requests);
        self.priorities[usize::from(pod.scheduler.is_some())].tally(&pod.priority, is_coming);
        pod.selected_keys().for_each(|key| self.selected_keys.tally(key, is_coming));
        if pod.scheduler.is_none() {
            return;
        }
        let key = (pod.namespace.clone(), pod.queue.clone());
        let account = self.own.entry(key.clone()).or_default();
        step(&mut account.used, requests);
        if !pod.is_leaving() {
            step(&mut account.staying, requests);
            if pod.is_protected {
                step(&mut account.protected, requests);
            }
        }
        if account.used.is_empty() {
            self.own.remove(&key);
        }
    }
}
