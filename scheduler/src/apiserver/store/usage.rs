//! Keeps the daily totals of usage in a ring of ConfigMaps, one for each week. This is a stored format.
//!
//! A week is written whole, with the second up to which it is counted, so a write that is repeated changes
//! nothing. A new leader goes on from that second, and so no time is counted twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::civil::Date;
use model::{Account, Day, Ledger, Pod, Totals};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use super::{Home, LABEL, MOST_BYTES, Slot};
use crate::apiserver::api::Api;
use crate::core::Failure;
use crate::observe::usage::{date_of, day_of};

const VERSION: u64 = 1;
pub const KIND: &str = "usage";
const KEY: &str = "usage.json";
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

/// What the loop tells the store.
pub enum Update {
    /// This leader counts usage from the given second on, and found these pods running then.
    Opening(i64, Vec<(Arc<Pod>, Arc<Account>)>),
    Used(Ledger),
}

/// Some days of a ledger, as they are stored.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stored {
    version: u64,
    until: i64,
    days: BTreeMap<Date, Vec<Entry>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    account: Account,
    #[serde(flatten)]
    totals: Totals,
}

impl From<&Ledger> for Stored {
    fn from(ledger: &Ledger) -> Self {
        let entries = |day: &Day| {
            day.clone().into_iter().map(|(account, totals)| Entry { account, totals }).collect()
        };
        let days = ledger.days.iter().map(|(&number, day)| (date_of(number), entries(day)));
        Self { version: VERSION, until: ledger.until, days: days.collect() }
    }
}

pub fn decode(text: &str) -> Result<Ledger, String> {
    let Stored { until, days, .. } = super::decode(text, VERSION, Stored::deserialize)?;
    let day = |entries: Vec<Entry>| entries.into_iter().map(|one| (one.account, one.totals));
    let days = days.into_iter().map(|(date, entries)| (day_of(date), day(entries).collect()));
    jiff::Timestamp::from_second(until).map_err(|_| "its time is out of range")?;
    Ok(Ledger { until, days: days.collect() })
}

/// Adds up the usage in those of `maps` that are this weir's. Also returns a line for each that cannot be read.
pub fn gather<'a>(home: &Home, maps: impl Iterator<Item = &'a Value>) -> (Ledger, Vec<String>) {
    let (mut ledger, mut problems) = (Ledger::default(), Vec::new());
    for map in maps {
        let name = map["metadata"]["name"].as_str().unwrap_or_default();
        let number = name.strip_prefix(&home.name("usage-"));
        if number.is_some_and(|number| number.parse::<u8>().is_ok()) {
            match decode(map["data"][KEY].as_str().unwrap_or_default()) {
                Ok(week) => ledger.add(&week),
                Err(cause) => problems.push(format!("left out the ConfigMap {name}: {cause}")),
            }
        }
    }
    (ledger, problems)
}

/// Adds the updates to what is stored, until their sender is dropped. `ledgers` always has the sum. Nothing is
/// written before the stored weeks have been read, and no week that cannot be read is written over.
pub async fn keep(
    api: Api,
    home: Home,
    mut updates: mpsc::Receiver<Update>,
    ledgers: watch::Sender<Arc<Ledger>>,
) {
    let add = |more: &Ledger| ledgers.send_modify(|ledger| Arc::make_mut(ledger).add(more));
    let (mut opening, mut first_unsaved_day) = (None, None);
    let (mut next_save, mut has_warned, mut is_last) = (Instant::now(), false, false);
    while !is_last {
        let mut added = Vec::new();
        match updates.recv().await {
            Some(Update::Opening(time, pods)) => opening = Some((time, pods)),
            Some(Update::Used(more)) => added.push(more),
            None => is_last = true,
        }
        let mut outcome = Ok(());
        if let Some((time, pods)) = &opening {
            outcome = read(&api, &home).await.map(|(stored, is_whole)| {
                // The gap since the last leader is left out if a week cannot be read, since that week may have counted
                // it already.
                added.extend(is_whole.then(|| since_last_leader(stored.until, *time, pods)));
                add(&stored);
            });
            opening.take_if(|_| outcome.is_ok());
        }
        for more in &added {
            first_unsaved_day = more.days.keys().copied().chain(first_unsaved_day).min();
            add(more);
        }
        let is_due = opening.is_none() && (is_last || next_save <= Instant::now());
        if let Some(day) = first_unsaved_day.filter(|_| is_due) {
            let ledger = ledgers.borrow().clone();
            outcome = write(&api, &home, &ledger, day).await;
            first_unsaved_day.take_if(|_| outcome.is_ok());
            next_save = Instant::now() + SAVE_INTERVAL;
        }
        if let Err(failure) = outcome
            && !std::mem::replace(&mut has_warned, true)
        {
            warn!(%failure, "cannot keep the totals of usage for now");
        }
    }
}

/// What the pods that still run have used between the last leader's last save and this leader's start.
fn since_last_leader(saved: i64, start: i64, pods: &[(Arc<Pod>, Arc<Account>)]) -> Ledger {
    let mut ledger = Ledger::default();
    for (pod, account) in pods.iter().filter(|_| saved > 0) {
        ledger.charge(account, &pod.room(), (pod.started.unwrap_or(start).max(saved), start));
    }
    Ledger { until: start, ..ledger }
}

/// What is stored, and whether all of it could be read.
async fn read(api: &Api, home: &Home) -> Result<(Ledger, bool), Failure> {
    let list = api.get(&format!("{}?labelSelector={LABEL}%3D{KIND}", home.config_maps())).await?;
    let (ledger, problems) = gather(home, list["items"].as_array().into_iter().flatten());
    problems.iter().for_each(|problem| error!(problem, "some usage is missing, and is not saved"));
    Ok((ledger, problems.is_empty()))
}

/// Writes the weeks from `first_day` on. The oldest goes first, so that the stored usage never has a gap.
async fn write(api: &Api, home: &Home, ledger: &Ledger, first_day: i64) -> Result<(), Failure> {
    let last = Ledger::week_of(Ledger::day_of(ledger.until));
    for week in Ledger::week_of(first_day).max(last - Ledger::WEEKS + 1)..=last {
        let name = format!("usage-{}", week.rem_euclid(Ledger::WEEKS));
        let slot = Slot::new(home, &name, KIND, KEY);
        slot.write(api, encode(ledger, week), |old| decode(old).err()).await?;
    }
    Ok(())
}

/// Encodes one week. If it would be too large for a ConfigMap, its smallest accounts are merged.
fn encode(ledger: &Ledger, week: i64) -> String {
    let days = ledger.days.range(week * 7..(week + 1) * 7);
    let mut part = Ledger {
        until: ledger.until.min((week + 1) * 7 * Ledger::DAY),
        days: days.map(|(&number, day)| (number, day.clone())).collect(),
    };
    loop {
        let text = json!(Stored::from(&part)).to_string();
        match part.days.values_mut().max_by_key(|day| day.len()) {
            Some(day) if text.len() > MOST_BYTES && day.len() > 1 => {
                Ledger::merge_smallest(day, (day.len() - 1) * 3 / 4)
            }
            _ => return text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../../tests/formats/usage-v1.json");

    /// Users have stored this format: the sample must open, whole, in every later release.
    #[test]
    fn version_1_opens_whole() {
        let (ledger, json) = (decode(VERSION_1).unwrap(), serde_json::from_str::<Value>);
        let week = Ledger::week_of(Ledger::day_of(ledger.until));
        assert_eq!(json(&encode(&ledger, week)).unwrap(), json(VERSION_1).unwrap());
        let newer = VERSION_1.replace("\"version\": 1", "\"version\": 2");
        assert!(decode(&newer).unwrap_err().contains("version 2"));
    }

    #[test]
    fn a_week_fits_its_config_map_and_keeps_its_sum() {
        let mut ledger = Ledger { until: 7 * Ledger::DAY, ..Ledger::default() };
        for number in 0..1000 {
            let account = Account { queue: format!("{number:0200}").into(), ..Account::default() };
            ledger.charge(&account, &[("cpu", 1000)].into_iter().collect(), (0, ledger.until));
        }
        let text = encode(&ledger, 0);
        let days = decode(&text).unwrap().days;
        let hours: f64 = days.values().flatten().map(|(_, totals)| totals.hours("cpu")).sum();
        assert_eq!((text.len() <= MOST_BYTES, hours), (true, 7.0 * 24.0 * 1000.0));
    }

    #[test]
    fn a_new_leader_counts_only_what_the_last_one_has_not_saved() {
        let running = |started| {
            let requests = [("cpu", 1000)].into_iter().collect();
            let shape = Arc::new(model::Shape { requests, ..Default::default() });
            (Arc::new(Pod { started, shape, ..Pod::default() }), Arc::default())
        };
        let pods = [Some(10), Some(120), None].map(running);
        let seconds = |saved| {
            let days = since_last_leader(saved, 130, &pods).days;
            days.values().flatten().map(|(_, totals)| totals.seconds["cpu"]).sum::<f64>()
        };
        assert_eq!([100, 130, 140, 0].map(seconds), [40.0, 0.0, 0.0, 0.0]);
    }
}
