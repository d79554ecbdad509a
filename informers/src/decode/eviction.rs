//! Evictions under node pressure, as a kubelet tells of them: in an event's annotations, and in the
//! message of both the event and the pod. Any of these may be missing or malformed.

use model::{Change, Eviction, Starvation, Text, Uid};
use serde::Deserialize;

use super::quantity::Quantity;
use super::{Kind, Metadata, Presence, Reference};

const RESOURCES: [&str; 4] = ["memory", "ephemeral-storage", "inodes", "pids"];
const MOST_OFFENDERS: usize = 4;
const LONGEST_CONTAINER_NAME: usize = 63;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    metadata: Metadata,
    involved_object: Reference,
    message: Text,
    source: Source,
}

#[derive(Debug, Default, Deserialize)]
struct Source {
    host: Option<Text>,
}

impl Kind for Event {
    const KIND: &str = "Event";
    const PLURAL: &str = "events";
    const PRESENCE: Presence = Presence::Optional;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.uid.clone()
    }

    fn change(self) -> Change {
        let annotation = |key| self.metadata.annotations.get(key).map_or("", Text::as_str);
        let said = from_message(&self.message);
        let resource = known(annotation("starved_resource"));
        // An admission rejection has the reason `Evicted` too, and so has a pod that outgrew its own limit.
        if said.is_none() && resource.is_none() {
            return Change::Nothing;
        }
        let said = said.unwrap_or_default();
        let names: Vec<&str> = annotation("offending_containers").split(',').collect();
        let mut usages: Vec<&str> = annotation("offending_containers_usage").split(',').collect();
        if usages.len() != names.len() {
            // There is no telling whose figure is missing.
            usages = vec![""; names.len()];
        }
        let listed = offenders(names.into_iter().zip(usages));
        let figures =
            |list: &[(Text, Option<u64>)]| (list.iter().flat_map(|one| one.1).count(), list.len());
        let offenders =
            if figures(&listed) >= figures(&said.offenders) { listed } else { said.offenders };
        let Reference { uid, namespace, name, .. } = self.involved_object;
        let starvation = Starvation { resource: resource.or(said.resource), offenders };
        Change::Evicted(Eviction {
            uid: Uid(uid),
            namespace,
            pod: name,
            node: self.source.host,
            starvation,
        })
    }

    fn gone(_: Text) -> Change {
        Change::Nothing
    }
}

/// `None` unless the message is that of an eviction under node pressure.
pub fn from_message(message: &str) -> Option<Starvation> {
    let rest = message.strip_prefix("The node was low on resource: ")?;
    let containers = rest.split(" Container ").skip(1).filter_map(|sentence| {
        let (name, rest) = sentence.split_once(" was using ")?;
        Some((name, rest.split(',').next()?))
    });
    Some(Starvation { resource: known(rest.split('.').next()?), offenders: offenders(containers) })
}

fn known(resource: &str) -> Option<Text> {
    RESOURCES.contains(&resource.trim()).then(|| resource.trim().into())
}

fn offenders<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<(Text, Option<u64>)> {
    let named = pairs.filter(|(name, _)| (1..=LONGEST_CONTAINER_NAME).contains(&name.trim().len()));
    let bytes = |usage: &str| usage.parse::<Quantity>().ok().map(|usage| usage.amount("memory"));
    named.take(MOST_OFFENDERS).map(|(name, usage)| (name.trim().into(), bytes(usage))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const LOW: &str =
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 3Mi. ";

    fn read(message: &str, annotations: Value) -> Option<String> {
        let event = json!({"metadata": {"annotations": annotations}, "message": message});
        let Change::Evicted(Eviction { starvation, .. }) =
            Event::deserialize(event).unwrap().change()
        else {
            return None;
        };
        Some(format!("{:?} {:?}", starvation.resource, starvation.offenders))
    }

    #[test]
    fn annotations_are_read_as_far_as_they_make_sense() {
        let cases = [
            ("pids", "a,b", "1Ki,2", r#"Some("pids") [("a", Some(1024)), ("b", Some(2))]"#),
            ("memory", "", "", r#"Some("memory") []"#),
            ("memory", "a,b", "1Ki", r#"Some("memory") [("a", None), ("b", None)]"#),
            ("", "a,,c", "lots,1,-1", r#"Some("memory") [("a", None), ("c", None)]"#),
            ("<b>", " a ", "1", r#"Some("memory") [("a", Some(1))]"#),
        ];
        for (resource, names, usages, expected) in cases {
            let annotations = json!({"starved_resource": resource, "offending_containers": names, "offending_containers_usage": usages});
            assert_eq!(read(LOW, annotations).unwrap(), expected);
        }
    }

    #[test]
    fn the_message_stands_in_for_absent_annotations() {
        let message = format!(
            "{LOW}Container main was using 2Ki, request is 1Ki, has larger consumption of memory. "
        );
        assert_eq!(read(&message, json!({})).unwrap(), r#"Some("memory") [("main", Some(2048))]"#);
        assert_eq!(read(LOW, json!({})).unwrap(), r#"Some("memory") []"#);
    }

    #[test]
    fn other_events_with_this_reason_say_nothing() {
        assert_eq!(read("The node had condition: [DiskPressure]. ", json!({})), None);
        assert_eq!(
            read("Usage of EmptyDir volume \"tmp\" exceeds the limit \"1Gi\". ", json!({})),
            None
        );
    }
}
