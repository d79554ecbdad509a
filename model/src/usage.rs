//! Who has used what, as totals for each day. The days are those of UTC.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Resources, Text};

/// Whom usage is charged to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    /// A queue's path.
    pub queue: Text,
    pub namespace: Text,
    /// The pod's value of the label that the queue is split on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Totals {
    /// By resource: what bound pods requested, in cores, bytes or units, times seconds.
    pub seconds: BTreeMap<Text, f64>,
    /// The pods that were bound.
    pub started: u64,
    /// The total wait of the started pods, in seconds. `longest_wait` is the maximum.
    pub waited: u64,
    pub longest_wait: u64,
    /// The pods that were evicted for other jobs.
    pub preempted: u64,
}

pub type Day = BTreeMap<Account, Totals>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Usage is counted up to this second since the Unix epoch.
    pub until: i64,
    /// The totals of each day, by the number of days since the Unix epoch.
    pub days: BTreeMap<i64, Day>,
}

impl Account {
    /// The account that the smallest ones are merged into when a day has too many.
    pub fn others() -> Self {
        Self { queue: "(other)".into(), namespace: "(other)".into(), value: None }
    }
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        for (resource, seconds) in &other.seconds {
            *self.seconds.entry(resource.clone()).or_default() += seconds;
        }
        self.started = self.started.saturating_add(other.started);
        self.waited = self.waited.saturating_add(other.waited);
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.preempted = self.preempted.saturating_add(other.preempted);
    }

    pub fn hours(&self, resource: &str) -> f64 {
        self.seconds.get(resource).map_or(0.0, |seconds| seconds / 3600.0)
    }

    /// Sorts accounts by how much they matter: by their devices, then by their CPUs.
    pub fn size(&self) -> (u64, u64) {
        let devices = self.seconds.iter().filter(|(name, _)| Resources::is_extended(name));
        let cpus = self.seconds.get("cpu").copied().unwrap_or(0.0);
        (devices.map(|(_, seconds)| seconds).sum::<f64>() as u64, cpus as u64)
    }
}

impl Ledger {
    pub const DAY: i64 = 86_400;
    /// How many weeks are kept, with the current one.
    pub const WEEKS: i64 = 14;
    const MOST_ACCOUNTS_A_DAY: usize = 1000;

    pub fn day_of(time: i64) -> i64 {
        time.div_euclid(Self::DAY)
    }

    pub fn week_of(day: i64) -> i64 {
        day.div_euclid(7)
    }

    pub fn entry(&mut self, time: i64, account: &Account) -> &mut Totals {
        self.days.entry(Self::day_of(time)).or_default().entry(account.clone()).or_default()
    }

    /// Charges an account for requests from one second to another, day by day.
    pub fn charge(&mut self, account: &Account, requests: &Resources, (from, to): (i64, i64)) {
        let is_counted =
            |name: &str| matches!(name, "cpu" | "memory") || Resources::is_extended(name);
        let mut from = from.max(to.saturating_sub(Self::WEEKS * 7 * Self::DAY));
        while from < to && !requests.is_empty() {
            let end = to.min((Self::day_of(from) + 1).saturating_mul(Self::DAY));
            let totals = self.entry(from, account);
            for (name, amount) in requests.iter().filter(|(name, _)| is_counted(name)) {
                let units = amount as f64 / Resources::unit(name) as f64;
                *totals.seconds.entry(name.clone()).or_default() += units * (end - from) as f64;
            }
            from = end;
        }
    }

    /// Adds another ledger's totals, then drops expired weeks and merges the smallest accounts of crowded days.
    pub fn add(&mut self, other: &Self) {
        self.until = self.until.max(other.until);
        for (number, accounts) in &other.days {
            let day = self.days.entry(*number).or_default();
            for (account, totals) in accounts {
                day.entry(account.clone()).or_default().add(totals);
            }
            Self::merge_smallest(day, Self::MOST_ACCOUNTS_A_DAY);
        }
        let week = Self::week_of(Self::day_of(self.until));
        self.days.retain(|&day, _| Self::week_of(day) > week - Self::WEEKS);
    }

    /// Keeps a day's `kept` largest accounts, and merges the rest into [one](Account::others). The sums stay the same.
    pub fn merge_smallest(day: &mut Day, kept: usize) {
        if day.len() <= kept {
            return;
        }
        let mut others = day.remove(&Account::others()).unwrap_or_default();
        let mut accounts = Vec::from_iter(std::mem::take(day));
        accounts.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.size()));
        accounts.drain(kept.min(accounts.len())..).for_each(|(_, totals)| others.add(&totals));
        day.extend(accounts.into_iter().chain([(Account::others(), others)]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(number: usize) -> Account {
        Account { queue: number.to_string().into(), ..Account::default() }
    }

    #[test]
    fn usage_is_split_at_midnight_and_counted_in_whole_units() {
        let mut ledger = Ledger::default();
        let requests = [("cpu", 500), ("pods", 1)].into_iter().collect();
        ledger.charge(&account(0), &requests, (Ledger::DAY - 10, Ledger::DAY + 30));
        let of_day = |day| ledger.days[&day][&account(0)].seconds.clone();
        assert_eq!([0, 1].map(of_day), [5.0, 15.0].map(|seconds| [("cpu".into(), seconds)].into()));
    }

    #[test]
    fn a_ledger_is_bounded_in_days_and_accounts_and_keeps_the_sum_of_a_day() {
        let (mut ledger, mut more) = (Ledger::default(), Ledger::default());
        for number in 0..1500 {
            let requests = [("cpu", 1000)].into_iter().collect();
            more.charge(&account(number), &requests, (0, 1 + number as i64));
        }
        ledger.add(&more);
        let day = &ledger.days[&0];
        assert_eq!(day.len(), 1001);
        assert!(day.contains_key(&account(500)) && !day.contains_key(&account(499)));
        assert_eq!(day.values().map(|totals| totals.seconds["cpu"]).sum::<f64>(), 750.0 * 1501.0);

        let later = |days| Ledger { until: days * Ledger::DAY, ..Ledger::default() };
        ledger.add(&later(97));
        assert_eq!(ledger.days.len(), 1);
        ledger.add(&later(98));
        assert_eq!(ledger.days.len(), 0);
    }
}
