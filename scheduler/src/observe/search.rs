//! What someone has typed to find a thing by its name.

/// Up to three parts with `/` between them, such as `whisper`, `speech/whisper` or `job/whisper`. Case and
/// outer spaces do not matter.
#[derive(Default)]
pub struct Search {
    text: String,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self { text: text.split('/').map(str::trim).collect::<Vec<_>>().join("/").to_lowercase() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether the search matches a namespaced object, which goes by any of `kinds`.
    pub fn finds(&self, kinds: &[&str], namespace: &str, name: &str) -> bool {
        let Some((scope, own)) = self.text.rsplit_once('/') else {
            return contains(namespace, &self.text) || contains(name, &self.text);
        };
        let is_scope = |part| contains(namespace, part) || is_kind(kinds, part);
        contains(name, own) && scope.split('/').all(is_scope)
    }

    /// Whether the search matches a node or a queue. A queue's path has slashes of its own.
    pub fn finds_path(&self, kind: &str, path: &str) -> bool {
        let rest = self.text.split_once('/').filter(|(first, _)| is_kind(&[kind], first));
        contains(path, &self.text) || rest.is_some_and(|(_, rest)| contains(path, rest))
    }
}

/// Whether `typed` names one of the kinds, in any of kubectl's forms, such as `job`, `jobs` and `job.batch`.
pub fn is_kind(kinds: &[&str], typed: &str) -> bool {
    let typed = typed.split('.').next().unwrap_or_default();
    let forms = [typed, typed.strip_suffix('s').unwrap_or(typed)];
    kinds.iter().any(|kind| forms.iter().any(|form| form.eq_ignore_ascii_case(kind)))
}

/// Whether `text` contains `part`, ignoring case. ASCII case is enough for the names of Kubernetes objects.
fn contains(text: &str, part: &str) -> bool {
    let mut windows = text.as_bytes().windows(part.len().max(1));
    part.is_empty() || windows.any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_found_as_people_type_it() {
        let finds = |text| Search::new(text).finds(&["Job"], "speech", "whisper-7");
        let found =
            ["", "Whisper", "whisper ", "job/whisper", "job.batch/whisper-7", "speech / whi"];
        assert_eq!(found.map(finds), [true; 6]);
        assert_eq!(
            ["jobs/speech/whisper", "vision/whisper", "job/x"].map(finds),
            [true, false, false]
        );
        let finds = |text| Search::new(text).finds_path("queue", "Research/vision");
        assert_eq!(["research/vis", "queue/vision", "node/vision"].map(finds), [true, true, false]);
    }
}
