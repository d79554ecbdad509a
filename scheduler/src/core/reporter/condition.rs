//! The `PodScheduled=False` condition.

use model::{Condition, Reason};

/// An event's note may have no more bytes, and the condition says the same.
const LONGEST_MESSAGE: usize = 1024;

pub fn of(reason: &Reason) -> Condition {
    Condition { reason: reason.code().into(), message: within_limit(reason.to_string()).into() }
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
        // A number, or a quantity. A time has colons, and is news.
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
