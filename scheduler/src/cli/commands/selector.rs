//! Label selectors as kubectl's `-l` takes them.

use model::{Operator, Requirement, Selector, Text};

const EXPECTED: &str =
    "expected terms such as a=b, a!=b, a, !a, a in (b,c) or a notin (b), with commas between";

pub fn parse(text: &str) -> Result<Selector, &'static str> {
    let mut is_in_list = false;
    let terms = text.split(|c| {
        is_in_list = c == '(' || (is_in_list && c != ')');
        c == ',' && !is_in_list
    });
    let terms = terms.filter(|_| !text.trim().is_empty());
    terms.map(|term| requirement(term.trim())).collect::<Option<_>>().map(Selector).ok_or(EXPECTED)
}

fn requirement(term: &str) -> Option<Requirement> {
    let signs = [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
        (">", Operator::Gt),
        ("<", Operator::Lt),
    ];
    let compared =
        signs.iter().find_map(|&(sign, operator)| Some((term.split_once(sign)?, operator)));
    let (key, operator, values) = if let Some(((key, value), operator)) = compared {
        (key, operator, vec![value])
    } else if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('('))
    {
        match head.trim().rsplit_once(' ')? {
            (key, "in") => (key, Operator::In, list.split(',').collect()),
            (key, "notin") => (key, Operator::NotIn, list.split(',').collect()),
            _ => return None,
        }
    } else {
        let absent = term.strip_prefix('!').map(|key| (key, Operator::DoesNotExist, Vec::new()));
        absent.unwrap_or((term, Operator::Exists, Vec::new()))
    };
    let values = values.into_iter().map(word).collect::<Option<_>>()?;
    Some(Requirement { key: word(key).filter(|key| !key.is_empty())?, operator, values })
}

fn word(text: &str) -> Option<Text> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    text.trim().chars().all(is_allowed).then(|| text.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_read_as_kubectl_reads_them() {
        let labels = [("app", "train"), ("size", "8")].into_iter().collect();
        let matches = |text| parse(text).unwrap().matches(&labels);
        let chosen =
            ["", "app=train", "app == train,size", "app in (a, train),!x", "x!=y", "size>4"];
        assert_eq!(chosen.map(matches), [true; 6]);
        assert_eq!(["app=", "app notin (train)", "app,x", "!app"].map(matches), [false; 4]);
        let wrong = ["=a", "a,", "a b", "a in b", "a is (b)", "a=b=c"];
        assert_eq!(wrong.map(|text| parse(text).is_err()), [true; 6]);
    }
}
