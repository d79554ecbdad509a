//! Kubernetes quantities, exactly.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use model::{Resources, Text};
use serde::de::{self, Deserialize, Deserializer, Visitor};

/// Thousandths of a unit, rounded up as the API server stores them. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(u128);

pub type ResourceList = BTreeMap<Text, Quantity>;

impl Quantity {
    pub const ONE: Self = Self(1000);

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn thousandths(self) -> u128 {
        self.0
    }

    /// The quantity in the model's unit for a resource, rounded up.
    pub fn amount(self, resource: &str) -> u64 {
        let amount = self.0.div_ceil((1000 / Resources::unit(resource)).into());
        amount.try_into().unwrap_or(u64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a quantity such as 500m, 2 or 1.5Gi");
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(malformed());
        }
        let (tens, kibis) = scale(suffix).ok_or_else(malformed)?;

        let digits = whole.bytes().chain(fraction.bytes()).rev();
        let mut digits: Vec<u8> = digits.map(|digit| digit - b'0').collect();
        for _ in 0..kibis {
            multiply_by_1024(&mut digits);
        }
        let mut thousandths = round_up(&digits, i64::from(tens) + 3 - fraction.len() as i64);
        if kibis > 0 {
            // Kubernetes caps binary quantities, and only those.
            thousandths = thousandths.min(i64::MAX as u128 * 1000);
        }
        if trimmed.starts_with('-') && thousandths > 0 {
            return Err(format!("{text:?} is negative"));
        }
        Ok(Self(thousandths))
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of 10 and of 1024 that a suffix stands for.
fn scale(suffix: &str) -> Option<(i32, usize)> {
    let among = |suffixes: &[&str]| suffixes.iter().position(|&other| other == suffix);
    if let Some(index) = among(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        Some((3 * index as i32 - 9, 0))
    } else if let Some(index) = among(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        Some((0, index + 1))
    } else {
        Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0))
    }
}

/// Digits are decimal, the least significant first: a quantity may have any number of them.
fn multiply_by_1024(digits: &mut Vec<u8>) {
    digits.extend([0; 4]);
    let mut carry = 0;
    for digit in digits {
        carry += u32::from(*digit) * 1024;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
}

/// `digits` times ten to the `exponent`, rounded up.
fn round_up(digits: &[u8], exponent: i64) -> u128 {
    let (fraction, whole) = digits.split_at((-exponent).clamp(0, digits.len() as i64) as usize);
    let whole = whole
        .iter()
        .rev()
        .fold(0_u128, |number, &digit| number.saturating_mul(10).saturating_add(digit.into()));
    let scaled = whole.saturating_mul(10_u128.saturating_pow(exponent.clamp(0, 40) as u32));
    scaled.saturating_add(fraction.iter().any(|&digit| digit > 0).into())
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 500m, 2 or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        // The shortest spelling that reads back as this number is the one that was typed.
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_exact() {
        let cases = [
            ("0", 0),
            ("-0", 0),
            ("+1", 1000),
            ("007", 7000),
            ("1.", 1000),
            (".5", 500),
            ("100m", 100),
            ("1n", 1),
            ("1500u", 2),
            ("0.0010000000000000000000000000000000000000000001", 2),
            ("2k", 2_000_000),
            ("1.5M", 1_500_000_000),
            ("1G", 10_u128.pow(12)),
            ("1T", 10_u128.pow(15)),
            ("1P", 10_u128.pow(18)),
            ("1E", 10_u128.pow(21)),
            ("1E3", 1_000_000),
            ("12e+2", 1_200_000),
            ("12e-2", 120),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
            ("1Ki", 1_024_000),
            ("0.001Ki", 1024),
            ("1.1Mi", 1_153_433_600),
            ("1.5Gi", 1500 << 30),
            ("1Ti", 1000 << 40),
            ("1Pi", 1000 << 50),
            ("7Ei", 7000 << 60),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("100Ei", i64::MAX as u128 * 1000),
            ("1e400", u128::MAX),
        ];
        for (text, thousandths) in cases {
            assert_eq!(text.parse(), Ok(Quantity(thousandths)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Gi", "1K", "1gi", "1GB", "1 Gi", "1,5", "1e", "1e1.5", "--1", "-1m"]
        {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn amounts_round_up_and_saturate() {
        assert_eq!(Quantity(100).amount("cpu"), 100);
        assert_eq!(Quantity(100).amount("memory"), 1);
        assert_eq!(Quantity(u128::MAX).plus(Quantity::ONE).amount("memory"), u64::MAX);
    }

    #[test]
    fn random_quantities_agree_with_plain_arithmetic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (whole, fraction) = (rng.u128(..8000), rng.u128(..100_000));
            let suffixes = [("", 1), ("k", 1000), ("Ki", 1 << 10), ("Pi", 1 << 50)];
            let (suffix, factor) = rng.choice(suffixes).unwrap();
            let expected = ((whole * 100_000 + fraction) * factor).div_ceil(100);
            assert_eq!(format!("{whole}.{fraction:05}{suffix}").parse(), Ok(Quantity(expected)));
        }
    }

    #[test]
    fn no_text_panics() {
        let mut rng = fastrand::Rng::with_seed(2);
        let alphabet: Vec<char> = "0199999..+-eEKiMm é".chars().collect();
        let texts = (0..20_000).map(|_| {
            (0..rng.usize(..14)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<String>()
        });
        assert!(texts.filter(|text| text.parse::<Quantity>().is_ok()).count() > 1000);
    }
}
