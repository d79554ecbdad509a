//! What an eviction does to a Job.

use model::{Retries, Text};
use serde::Deserialize;

/// The exit codes of a container that is ended by SIGKILL or by SIGTERM.
const EXIT_CODES: [i32; 2] = [137, 143];
const DEFAULT_BACKOFF_LIMIT: u32 = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FailurePolicy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: Text,
    on_pod_conditions: Vec<Pattern>,
    on_exit_codes: Option<ExitCodes>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pattern {
    r#type: Text,
    status: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: Text,
    values: Vec<i32>,
}

impl FailurePolicy {
    /// How many more evictions the Job survives. The first rule that matches decides. A rule on exit codes may or may
    /// not match an evicted pod, so it is taken to match unless its action is `Ignore`.
    pub fn retries(&self, limit: Option<u32>, per_index: Option<u32>, failed: u32) -> Retries {
        let matches = |rule: &&Rule| {
            let is_disruption = |one: &Pattern| {
                one.r#type == "DisruptionTarget" && matches!(&*one.status, "" | "True")
            };
            let may_match = |codes: &ExitCodes| {
                EXIT_CODES
                    .iter()
                    .any(|code| codes.values.contains(code) == (codes.operator == "In"))
            };
            rule.on_pod_conditions.iter().any(is_disruption)
                || (rule.action != "Ignore" && rule.on_exit_codes.as_ref().is_some_and(may_match))
        };
        match (self.rules.iter().find(matches).map(|rule| &*rule.action), per_index) {
            (Some("Ignore"), _) => Retries::Unlimited,
            (Some("FailJob" | "FailIndex"), _) => Retries::InAll(0),
            // The status does not say which index the failures belong to.
            (_, Some(each)) => {
                Retries::OfEachPod(each.min(limit.unwrap_or(each)).saturating_sub(failed))
            }
            (_, None) => {
                Retries::InAll(limit.unwrap_or(DEFAULT_BACKOFF_LIMIT).saturating_sub(failed))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_first_rule_that_could_match_an_eviction_decides() {
        let retries = |rules: Value| {
            FailurePolicy::deserialize(json!({"rules": rules})).unwrap().retries(None, None, 2)
        };
        let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        let fail = |operator| json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [42]}});
        assert_eq!(retries(json!([])), Retries::InAll(4));
        assert_eq!(retries(json!([fail("In"), ignore])), Retries::Unlimited);
        assert_eq!(retries(json!([fail("NotIn"), ignore])), Retries::InAll(0));
        assert_eq!(retries(json!([ignore, fail("NotIn")])), Retries::Unlimited);
        assert_eq!(FailurePolicy::default().retries(None, Some(3), 1), Retries::OfEachPod(2));
    }
}
