//! Counts what weir's bound pods request over time, how long they have waited, and which are preempted.
//!
//! Each account has a meter with the sum of its pods' requests, so the cost does not grow with the pods that run.

use std::collections::HashMap;
use std::sync::Arc;

use cache::{Cache, Delta};
use model::{Account, GangKey, Ledger, Pod, Totals, Uid, Usage};
use planner::Planner;

#[derive(Default)]
pub struct Accountant {
    /// The pods that the meters include, each in the version that was counted.
    metered: HashMap<Uid, (Arc<Pod>, Arc<Account>)>,
    meters: HashMap<Arc<Account>, Meter>,
    /// The pods whose requests or account may have changed since they were metered.
    touched: Vec<Uid>,
    /// What has been counted and not yet taken.
    ledger: Ledger,
}

#[derive(Default)]
struct Meter {
    usage: Usage,
    /// The second up to which the account has been charged.
    since: i64,
}

impl Accountant {
    pub fn touch_all(&mut self, cache: &Cache) {
        self.touched.extend(cache.pods().filter(|pod| is_metered(pod)).map(|pod| pod.uid.clone()));
    }

    pub fn review(&mut self, cache: &Cache, deltas: &[Delta]) {
        for delta in deltas {
            match delta {
                Delta::PodAdded { pod, .. }
                | Delta::PodRemoved { pod, .. }
                | Delta::PodUpdated { new: pod, .. }
                    if is_metered(pod) =>
                {
                    self.touched.push(pod.uid.clone())
                }
                Delta::GroupQueue(group) => {
                    let key = GangKey::of(group.clone());
                    let members = cache.gangs().get(&key).placed();
                    self.touched.extend(members.map(|(pod, _)| pod.uid.clone()));
                }
                _ => {}
            }
        }
    }

    /// Counts the touched pods anew. The planner must be up to date.
    pub fn update(&mut self, cache: &Cache, planner: &Planner, now: i64) {
        for uid in std::mem::take(&mut self.touched) {
            if let Some((old, account)) = self.metered.remove(&uid) {
                self.meter(&account, now).subtract(&old.room());
            }
            let pod = cache.pod(&uid).map(|(pod, _)| pod);
            if let Some(pod) = pod.filter(|pod| is_metered(pod) && !pod.is_stuck(now)) {
                let account = account(cache, planner, pod);
                let known = self.meters.get_key_value(&account).map(|(known, _)| known.clone());
                let account = known.unwrap_or_else(|| Arc::new(account));
                self.meter(&account, now).add(&pod.room());
                self.metered.insert(uid, (pod.clone(), account));
            }
        }
    }

    /// Today's totals of a pod's account.
    pub fn totals(&mut self, cache: &Cache, planner: &Planner, pod: &Pod, now: i64) -> &mut Totals {
        self.ledger.entry(now, &account(cache, planner, pod))
    }

    pub fn metered(&self) -> impl Iterator<Item = &(Arc<Pod>, Arc<Account>)> {
        self.metered.values()
    }

    /// Returns the usage since the last call.
    pub fn take(&mut self, cache: &Cache, now: i64) -> Ledger {
        let stuck = cache.leaving().filter(|(pod, _)| pod.is_stuck(now));
        self.touched.extend(stuck.map(|(pod, _)| pod.uid.clone()));
        for account in Vec::from_iter(self.meters.keys().cloned()) {
            self.meter(&account, now);
        }
        self.meters.retain(|_, meter| !meter.usage.is_empty());
        Ledger { until: now, ..std::mem::take(&mut self.ledger) }
    }

    /// Charges an account up to now, so that its usage may change.
    fn meter(&mut self, account: &Arc<Account>, now: i64) -> &mut Usage {
        let meter = self.meters.entry(account.clone()).or_default();
        if meter.since < now {
            self.ledger.charge(account, &meter.usage.resources(), (meter.since, now));
            meter.since = now;
        }
        &mut meter.usage
    }
}

fn is_metered(pod: &Pod) -> bool {
    pod.scheduler.is_some() && pod.node.is_some()
}

fn account(cache: &Cache, planner: &Planner, pod: &Pod) -> Account {
    let path = planner.queue_of_pod(cache, pod).unwrap_or_default();
    let (queue, value) = path.parts();
    Account { queue: queue.into(), namespace: pod.namespace.clone(), value: value.map(Into::into) }
}
