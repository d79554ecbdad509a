//! The counters of usage. Their names and labels are public: docs/reference.md lists them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use hashlink::LruCache;
use model::{Account, Ledger, Text};
use prometheus::{CounterVec, Opts, Registry, Result};

/// Beyond this, the account that has been idle longest loses its series.
const MOST_ACCOUNTS: usize = 2000;
/// The namespace is called `pod_namespace`, because Prometheus puts that of the scraped pod into `namespace`.
const LABELS: [&str; 3] = ["queue", "pod_namespace", "value"];

pub struct UsageMetrics {
    seconds: CounterVec,
    /// Pods started, their waits, and pods preempted.
    counts: [CounterVec; 3],
    /// The accounts that have series, each with the resources that it has a series for.
    accounts: Mutex<LruCache<Account, BTreeSet<Text>>>,
}

impl UsageMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counters = |name, help, more: &[&str]| {
            let labels = [&LABELS, more].concat();
            let counter = CounterVec::new(Opts::new(name, help), &labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        Ok(Self {
            seconds: counters(
                "weir_usage_resource_seconds_total",
                "What bound pods have requested, in cores, bytes or units, times seconds.",
                &["resource"],
            )?,
            counts: [
                counters("weir_usage_pods_started_total", "Pods that were bound.", &[])?,
                counters(
                    "weir_usage_wait_seconds_total",
                    "How long the bound pods had waited.",
                    &[],
                )?,
                counters("weir_usage_pods_preempted_total", "Pods evicted for other jobs.", &[])?,
            ],
            accounts: Mutex::new(LruCache::new_unbounded()),
        })
    }

    pub fn add(&self, used: &Ledger) {
        let Ok(mut accounts) = self.accounts.lock() else { return };
        for (account, totals) in used.days.values().flatten() {
            let (mut resources, labels) =
                (accounts.remove(account).unwrap_or_default(), labels(account));
            for (resource, &seconds) in &totals.seconds {
                self.seconds
                    .with_label_values(&[&labels[..], &[resource]].concat())
                    .inc_by(seconds);
                resources.insert(resource.clone());
            }
            let counts = [totals.started, totals.waited, totals.preempted];
            for (counters, count) in self.counts.iter().zip(counts) {
                counters.with_label_values(&labels).inc_by(count as f64);
            }
            accounts.insert(account.clone(), resources);
        }
        while accounts.len() > MOST_ACCOUNTS
            && let Some((account, resources)) = accounts.remove_lru()
        {
            let labels = labels(&account);
            for resource in &resources {
                _ = self.seconds.remove_label_values(&[&labels[..], &[resource]].concat());
            }
            self.counts.iter().for_each(|counters| _ = counters.remove_label_values(&labels));
        }
    }
}

fn labels(account: &Account) -> [&str; 3] {
    [&account.queue, &account.namespace, account.value.as_deref().unwrap_or_default()]
}
