//! Values that are checked as they are read, so that an error has its line.

use model::Text;
use serde::Deserialize;

/// Defines a type that is parsed from text and validated. YAML numbers are read as text too, and need no quotes.
macro_rules! value {
    ($name:ident($inner:ty), $expected:literal, $parse:expr) => {
        #[derive(Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                parse(&text).map(Self).ok_or_else(|| format!("{text:?} is not {}", $expected))
            }
        }
    };
}

value!(Seconds(i64), "a duration such as 0s, 90s or 1h30m", informers::parse_duration);
value!(PositiveSeconds(i64), "a duration above zero, such as 90s or 1h30m", |text| {
    informers::parse_duration(text).filter(|&seconds| seconds > 0)
});
value!(Whole(u32), "a whole number", |text| serde_saphyr::from_str(text).ok());
value!(Positive(u32), "a whole number above zero", |text| serde_saphyr::from_str(text)
    .ok()
    .filter(|&number| number > 0));
value!(Percent(u8), "a whole number from 0 to 100", |text| text
    .parse()
    .ok()
    .filter(|&percent| percent <= 100));
value!(Weight(f64), "a weight from 0.001 to 1000000", |text| {
    text.parse().ok().filter(|weight| (1e-3..=1e6).contains(weight))
});
value!(
    QueueLabel(model::Text),
    "kueue.x-k8s.io/queue-name, yunikorn.apache.org/queue or runai/queue",
    |text| { model::QueueName::OPTIONAL_LABELS.contains(&text).then(|| text.into()) }
);
value!(Moment(i64), "a time with its zone, such as 2027-01-31T18:00:00Z", |text| {
    text.parse().ok().map(jiff::Timestamp::as_second)
});
value!(NodeLabel((Text, Text)), "a node label as KEY=VALUE", |text| {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
    Some((key.trim().into(), value.trim().into()))
});
value!(LabelKey(Text), "the key of a label, such as user or example.com/team", |text| {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    (!text.is_empty() && text.chars().all(is_allowed)).then(|| text.into())
});
