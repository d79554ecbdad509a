//! The `PodScheduled=False` condition, and the nominated node that is written with it.

use cache::Cache;
use model::{Condition, Pod, Reason, Text};

/// The most bytes that an event's note may have. The condition has the same message, and so the same limit.
const LONGEST_MESSAGE: usize = 1024;

pub fn of(reason: &Reason) -> Condition {
    Condition { reason: reason.code().into(), message: within_limit(reason.to_string()).into() }
}

/// The `nominatedNodeName` to write. Autoscalers keep a nominated node, and add none for its pod. So a pod gets none if
/// it only waits for pods that happen to be terminating, which kube-scheduler would not have preempted for it.
pub fn nomination(cache: &Cache, pod: &Pod, reason: &Reason) -> Option<Text> {
    if reason.is_preparation() {
        return cache.pod(&pod.uid)?.1.node().cloned();
    }
    let (node, preemptors) = (pod.nominated.as_ref()?, &cache.memory.preemptors);
    let has_evicted = preemptors.contains_key(&pod.uid.0)
        || pod.gang_key().is_some_and(|key| preemptors.contains_key(&key.id()));
    let is_victim =
        |other: &std::sync::Arc<Pod>| other.is_leaving() && other.priority < pod.priority;
    let is_earned = has_evicted
        || pod.nominated == pod.nominated_in_status
        || cache.node_state(node)?.pods().any(is_victim);
    is_earned.then(|| node.clone())
}

pub fn within_limit(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE - 3));
        message += "...";
    }
    message
}

/// Whether two conditions differ in their counts at most. In a busy cluster counts change all the
/// time, and each change would be a write for each waiting pod.
pub fn same_cause(a: &Condition, b: &Condition) -> bool {
    fn words(condition: &Condition) -> impl Iterator<Item = &str> {
        // A count is a number or a quantity. A time has colons, so a new time does count as a change.
        let is_count = |word: &str| {
            let number = word.trim_end_matches(['m', 'K', 'M', 'G', 'T', 'i']);
            !number.is_empty()
                && number.bytes().all(|byte| byte.is_ascii_digit() || b"/.".contains(&byte))
        };
        condition.message.split(' ').filter(move |word| !is_count(word))
    }
    a.reason == b.reason && words(a).eq(words(b))
}

#[cfg(test)]
mod tests {
    use model::Cause;

    use super::*;

    #[test]
    fn only_a_new_cause_is_news() {
        let short = |nodes, resource: &str| {
            let causes = [(Cause::Insufficient(resource.into()), nodes)].into();
            of(&Reason::NoNode { nodes, causes })
        };
        assert!(same_cause(&short(1, "cpu"), &short(20, "cpu")));
        assert!(!same_cause(&short(1, "hugepages-1Gi"), &short(1, "hugepages-2Gi")));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let message = of(&Reason::BindFailed("é".repeat(2000).into())).message;
        assert!((1020..=LONGEST_MESSAGE).contains(&message.len()) && message.ends_with("é..."));
    }
}
