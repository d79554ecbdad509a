//! Sums of a ledger, as `weir usage`, the page and the API show them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::Offset;
use model::{Account, Ledger, Resources, Text, Totals};
use serde::{Deserialize, Serialize};

const EPOCH: Date = Date::constant(1970, 1, 1);
const GIBIBYTE: f64 = (1_u64 << 30) as f64;

/// What tells the rows of a report apart.
#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Queue,
    Namespace,
    /// The value of the label that a queue is split on, such as the user
    Value,
    Day,
}

/// The usage of a period. Programs read this as JSON: fields may be added, and never changed.
#[derive(Serialize)]
pub struct Report {
    /// The first day that the report covers.
    pub since: Date,
    /// The second up to which usage is counted.
    pub until: i64,
    /// The rows, by day if days are told apart, and then the largest first.
    pub items: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub names: BTreeMap<&'static str, Text>,
    /// The hours of each resource. Memory is in GiB-hours.
    pub hours: BTreeMap<Text, f64>,
    pub pods_started: u64,
    pub mean_wait: Option<u64>,
    pub longest_wait: Option<u64>,
    pub pods_preempted: u64,
}

impl By {
    pub fn name(self) -> &'static str {
        ["queue", "namespace", "value", "day"][self as usize]
    }

    fn of(self, day: i64, account: &Account) -> Text {
        match self {
            Self::Queue => account.queue.clone(),
            Self::Namespace => account.namespace.clone(),
            Self::Value => account.value.clone().unwrap_or_default(),
            Self::Day => date_of(day).to_string().into(),
        }
    }
}

impl Report {
    pub fn new(ledger: &Ledger, since: Date, by: &[By], counts: impl Fn(&Account) -> bool) -> Self {
        let mut sums = BTreeMap::<BTreeMap<_, _>, Totals>::new();
        for (&day, accounts) in ledger.days.range(day_of(since)..) {
            for (account, totals) in accounts.iter().filter(|(account, _)| counts(account)) {
                let names = by.iter().map(|by| (by.name(), by.of(day, account))).collect();
                sums.entry(names).or_default().add(totals);
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_cached_key(|(names, totals)| {
            (names.get(By::Day.name()).cloned(), std::cmp::Reverse(totals.size()))
        });
        let items = sums.into_iter().map(|(names, totals)| Row::new(names, &totals)).collect();
        Self { since, until: ledger.until, items }
    }

    /// The devices that anyone has used, then cpu and memory.
    pub fn resources(&self) -> Vec<&str> {
        let used = BTreeSet::from_iter(self.items.iter().flat_map(|row| row.hours.keys()));
        let devices =
            used.into_iter().map(Text::as_str).filter(|name| Resources::is_extended(name));
        devices.chain(["cpu", "memory"]).collect()
    }
}

impl Row {
    fn new(names: BTreeMap<&'static str, Text>, totals: &Totals) -> Self {
        let hours =
            |name: &Text| totals.hours(name) / if name == "memory" { GIBIBYTE } else { 1.0 };
        Self {
            names,
            hours: totals.seconds.keys().map(|name| (name.clone(), hours(name))).collect(),
            pods_started: totals.started,
            mean_wait: totals.waited.checked_div(totals.started),
            longest_wait: (totals.started > 0).then_some(totals.longest_wait),
            pods_preempted: totals.preempted,
        }
    }

    pub fn hours(&self, resource: &str) -> f64 {
        self.hours.get(resource).copied().unwrap_or(0.0)
    }
}

/// What the hours of a resource are called.
pub fn heading(resource: &str) -> String {
    format!("{resource} {}hours", if resource == "memory" { "GiB-" } else { "" })
}

/// The first day of a report: a date, or the day on which it was some time ago.
pub fn since(text: &str, now: i64) -> Result<Date, &'static str> {
    let ago =
        || Some(date_of(Ledger::day_of(now.saturating_sub(informers::parse_duration(text)?))));
    text.parse().ok().or_else(ago).ok_or("expected a time such as 7d, or a date such as 2027-01-31")
}

/// The date of a ledger's day, which is counted from the Unix epoch.
pub fn date_of(day: i64) -> Date {
    let time = jiff::Timestamp::from_second(day.max(0).saturating_mul(Ledger::DAY));
    time.map_or(Date::MAX, |time| Offset::UTC.to_datetime(time).date())
}

pub fn day_of(date: Date) -> i64 {
    Ledger::day_of(date.duration_since(EPOCH).as_secs())
}
