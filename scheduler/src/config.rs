//! The config file. docs/reference.md describes its keys.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use model::{Policy, Strategy, Text};
use serde::Deserialize;

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    #[serde(rename = "version")]
    _version: u32,
    strategy: Option<Strategy>,
    resource_weights: Option<BTreeMap<Text, u32>>,
}

pub fn load(path: &Path) -> Result<Policy> {
    let policy = || parse(&informers::read_text(File::open(path)?)?);
    policy().with_context(|| format!("cannot use the config {}", path.display()))
}

fn parse(text: &str) -> Result<Policy> {
    // The version comes first, so that a newer file is not blamed for its newer keys.
    match yaml::<Option<Versioned>>(text)?.and_then(|file| file.version) {
        Some(VERSION) => {}
        Some(other) => bail!("it has version {other}, and this weir reads version {VERSION}"),
        None => bail!("it needs the line `version: {VERSION}`"),
    }
    let config: Config = yaml(text)?;
    Ok(Policy {
        strategy: config.strategy.unwrap_or_default(),
        weights: config.resource_weights.unwrap_or_default(),
    })
}

fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| anyhow::anyhow!("{error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have stored this format: the sample must open in every later release.
    #[test]
    fn version_1_opens() {
        let weights = [("cpu".into(), 1), ("nvidia.com/gpu".into(), 3)].into();
        let policy = parse(include_str!("../tests/formats/config-v1.yaml")).unwrap();
        assert_eq!(policy, Policy { strategy: Strategy::Spread, weights });
        assert_eq!(parse("version: 1").unwrap(), Policy::default());
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("", "needs the line `version: 1`"),
            ("version: 2\nnewer: key", "has version 2"),
            ("version: 1\nstratgy: pack", "unknown field `stratgy`"),
            ("version: 1\n\nstrategy: tight", "line 3"),
            ("version: 1\nresourceWeights: {cpu: -1}", "line 2"),
        ];
        for (text, expected) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?} gave {error:?}");
        }
    }
}
