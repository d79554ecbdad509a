//! Judges placements by arithmetic of its own, so that a mistake in weir cannot hide itself.
//!
//! It knows the rules that the tests and benchmarks use, in the forms that they use them.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::objects::{REQUIRED, REQUIRED_TOPOLOGY};
use crate::{items, text};

/// Thousandths of a unit, by resource.
pub type Amounts = BTreeMap<String, i128>;

pub fn amounts(list: &Value) -> Amounts {
    let entries = list.as_object().into_iter().flatten();
    entries.map(|(name, quantity)| (name.clone(), thousandths(text(quantity)))).collect()
}

/// Reads the forms that the API server writes: an integer and a suffix.
pub fn thousandths(quantity: &str) -> i128 {
    let suffix = quantity.trim_start_matches(|c: char| c.is_ascii_digit());
    let number: i128 = quantity[..quantity.len() - suffix.len()].parse().expect("a quantity");
    let power = |letter: &str| "KMGTPE".find(&letter.to_uppercase()).expect("a suffix") as u32 + 1;
    match (suffix, suffix.strip_suffix('i')) {
        ("m", _) => number,
        ("", _) => number * 1000,
        (_, Some(letter)) => number * 1000 * 1024_i128.pow(power(letter)),
        (letter, None) => number * 1000 * 1000_i128.pow(power(letter)),
    }
}

/// The most that a pod holds at any stage of its life.
pub fn footprint(pod: &Value) -> Amounts {
    let spec = &pod["spec"];
    let (init, main) = (items(&spec["initContainers"]), items(&spec["containers"]));
    let mut peak = Amounts::new();
    for stage in 0..=init.len() {
        let sidecars = init[..stage].iter().filter(|earlier| earlier["restartPolicy"] == "Always");
        let mut running = Amounts::new();
        for container in sidecars.chain(init.get(stage..=stage).unwrap_or(main)) {
            add(&mut running, &amounts(&container["resources"]["requests"]));
        }
        for (name, amount) in running {
            let most = peak.entry(name).or_default();
            *most = amount.max(*most);
        }
    }
    peak.extend(amounts(&spec["resources"]["requests"]));
    add(&mut peak, &amounts(&spec["overhead"]));
    // The kubelet leaves out what devices serve.
    for mapping in items(&pod["status"]["extendedResourceClaimStatus"]["requestMappings"]) {
        peak.remove(text(&mapping["resourceName"]));
    }
    peak.insert("pods".into(), 1000);
    peak
}

pub fn add(sum: &mut Amounts, other: &Amounts) {
    for (name, amount) in other {
        *sum.entry(name.clone()).or_default() += amount;
    }
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

pub fn matches_node_affinity(pod: &Value, node: &Value) -> bool {
    let labels = &node["metadata"]["labels"];
    let holds = |term: &Value| {
        let on_label = |expression: &Value| meets(expression, &labels[text(&expression["key"])]);
        items(&term["matchExpressions"]).iter().all(on_label)
            && items(&term["matchFields"])
                .iter()
                .all(|field| meets(field, &node["metadata"]["name"]))
    };
    let terms = &pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"];
    has_all(labels, &pod["spec"]["nodeSelector"])
        && (terms.is_null() || items(terms).iter().any(holds))
}

fn meets(expression: &Value, value: &Value) -> bool {
    let values = items(&expression["values"]);
    let number = |string: &Value| text(string).parse::<i64>().ok();
    let numbers = number(value).zip(values.first().and_then(number));
    match text(&expression["operator"]) {
        "In" => values.contains(value),
        "NotIn" => !values.contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        "Gt" => numbers.is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers.is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

/// What is wrong with where these pods are, a line each.
pub fn violations(nodes: &[Value], pods: &[Value]) -> Vec<String> {
    let nodes: HashMap<&str, &Value> = nodes.iter().map(|node| (name(node), node)).collect();
    let mut found = Vec::new();
    let mut placed = Vec::new();
    let mut used = BTreeMap::<&str, Amounts>::new();
    for pod in pods.iter().filter(|pod| !is_finished(pod)) {
        let Some(node_name) = pod["spec"]["nodeName"].as_str() else { continue };
        let Some(&node) = nodes.get(node_name) else {
            found.push(format!("{} is on the unknown node {node_name}", name(pod)));
            continue;
        };
        add(used.entry(node_name).or_default(), &footprint(pod));
        if !matches_node_affinity(pod, node) {
            found.push(format!("{} does not match the labels of {node_name}", name(pod)));
        }
        placed.push((pod, node));
    }
    for (node, used) in used {
        let allocatable = amounts(&nodes[node]["status"]["allocatable"]);
        let over = used.iter().filter(|&(name, used)| used > allocatable.get(name).unwrap_or(&0));
        found.extend(over.map(|(resource, _)| format!("{node} is overcommitted in {resource}")));
    }
    found.extend(crowding(&nodes, &placed));
    found
}

/// Anti-affinity and spread, for jobs whose terms select their own pods.
fn crowding(nodes: &HashMap<&str, &Value>, placed: &[(&Value, &Value)]) -> Vec<String> {
    let mut terms = BTreeMap::new();
    for (pod, _) in placed {
        let apart = items(&pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED]).iter();
        let spreads = items(&pod["spec"]["topologySpreadConstraints"]).iter();
        for term in apart.chain(spreads.filter(|term| term["whenUnsatisfiable"] == "DoNotSchedule"))
        {
            if selects(term, pod) {
                terms.insert(term.to_string(), term);
            }
        }
    }
    terms.retain(|_, term| {
        let domain =
            |node: &Value| node["metadata"]["labels"][text(&term["topologyKey"])].to_string();
        let mut counts: HashMap<_, u64> = nodes.values().map(|node| (domain(node), 0)).collect();
        for (_, node) in placed.iter().filter(|(pod, _)| selects(term, pod)) {
            *counts.entry(domain(node)).or_default() += 1;
        }
        counts.remove("null");
        let (least, most) =
            (counts.values().min().unwrap_or(&0), counts.values().max().unwrap_or(&0));
        term["maxSkew"].as_u64().map_or(*most > 1, |skew| most - least > skew)
    });
    terms.into_keys().map(|term| format!("the pods break {term}")).collect()
}

/// The gangs in weir's own form that are bound in part, or across their required topology.
pub fn gang_violations(nodes: &[Value], pods: &[Value]) -> Vec<String> {
    let nodes: HashMap<&str, &Value> = nodes.iter().map(|node| (name(node), node)).collect();
    let mut gangs = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        let metadata = &pod["metadata"];
        if let Some(gang) = metadata["labels"]["weir/gang"].as_str()
            && let Some(node) = nodes.get(text(&pod["spec"]["nodeName"]))
        {
            let members = gangs.entry((text(&metadata["namespace"]), gang)).or_default();
            members.push((&metadata["annotations"], &node["metadata"]["labels"]));
        }
    }
    let mut found = Vec::new();
    for ((_, gang), members) in gangs {
        let (annotations, first_labels) = members[0];
        if members.len() < text(&annotations["weir/gang-minimum"]).parse().unwrap_or(0) {
            found.push(format!("{gang} is partial"));
        }
        if let Some(key) = annotations[REQUIRED_TOPOLOGY].as_str()
            && members.iter().any(|(_, labels)| labels[key] != first_labels[key])
        {
            found.push(format!("{gang} spans more than one {key}"));
        }
    }
    found
}

fn selects(term: &Value, pod: &Value) -> bool {
    let (labels, selector) = (&pod["metadata"]["labels"], &term["labelSelector"]);
    has_all(labels, &selector["matchLabels"])
        && items(&selector["matchExpressions"])
            .iter()
            .all(|one| meets(one, &labels[text(&one["key"])]))
}

fn has_all(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::*;

    #[test]
    fn every_node_operator_is_judged() {
        let node = node("n1", 1).label("size", "5");
        let cases = [
            ("matchExpressions", "size", "NotIn", "4", true),
            ("matchExpressions", "size", "NotIn", "5", false),
            ("matchExpressions", "size", "Exists", "", true),
            ("matchExpressions", "size", "DoesNotExist", "", false),
            ("matchExpressions", "size", "Gt", "4", true),
            ("matchExpressions", "size", "Lt", "5", false),
            ("matchFields", "metadata.name", "In", "n1", true),
            ("matchFields", "metadata.name", "In", "n2", false),
        ];
        for (kind, key, operator, value, expected) in cases {
            let term =
                serde_json::json!({kind: [{"key": key, "operator": operator, "values": [value]}]});
            let pod = pod("p", 1).requires_nodes(term);
            assert_eq!(matches_node_affinity(&pod.0, &node.0), expected, "{operator} {value}");
        }
    }

    #[test]
    fn partial_and_scattered_gangs_are_found() {
        let nodes = [node("n1", 2).label(ZONE, "a").0, node("n2", 2).label(ZONE, "b").0];
        let member = pod("p", 1).gang("g", 2).annotation(REQUIRED_TOPOLOGY, ZONE);
        let check = |places: [&str; 2]| {
            gang_violations(&nodes, &places.map(|node| member.clone().foreign_on(node).0))
        };
        assert_eq!([check(["", ""]), check(["n1", "n1"])].concat(), [""; 0]);
        assert_eq!(check(["n1", ""]), ["g is partial"]);
        assert_eq!(check(["n1", "n2"]), [format!("g spans more than one {ZONE}")]);
    }

    #[test]
    fn each_kind_of_violation_is_found() {
        let nodes =
            [node("n1", 2).offers("pods", 2).label(ZONE, "a").0, node("n2", 2).label(ZONE, "b").0];
        let check = |copies, pod: Object, expected: &str| {
            let pods = vec![pod.label("app", "x").foreign_on("n1").0; copies];
            assert_eq!(violations(&nodes, &pods[1..]), [""; 0]);
            let found = violations(&nodes, &pods);
            assert!(found.len() == 1 && found[0].contains(expected), "{found:?}");
        };
        check(2, pod("p", "1001m"), "overcommitted in cpu");
        check(2, pod("p", 0).asks("memory", "100G"), "overcommitted in memory");
        check(3, pod("p", 0), "overcommitted in pods");
        check(1, pod("p", 0).asks(GPU, 1), "overcommitted in nvidia.com/gpu");
        check(1, pod("p", 0).selects(ZONE, "b"), "does not match");
        check(1, pod("p", 0).requires_nodes(node_term(ZONE, "b")), "does not match");
        check(2, pod("p", 0).requires("podAntiAffinity", term("x", HOSTNAME)), "break");
        check(2, pod("p", 0).spreads(term("x", ZONE), 1, "DoNotSchedule"), "break");
    }
}
