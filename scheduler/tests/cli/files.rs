//! Files as people save them.

use crate::*;

#[test]
fn every_way_of_saving_a_file_gives_the_same_plan() {
    let objects: Vec<Value> = serde_saphyr::from_str_multiple(EXAMPLE).unwrap();
    let typed_list = |kind: &str| {
        let mut items: Vec<_> =
            objects.iter().filter(|item| item["kind"] == kind).cloned().collect();
        items.iter_mut().for_each(|item| item["kind"] = Value::Null);
        json!({"kind": format!("{kind}List"), "items": items}).to_string()
    };
    let utf16 = format!("\u{feff}{EXAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 9] = [
        format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")).into(),
        utf16,
        EXAMPLE.replace('"', "").replace("busybox", "12e4567").into(),
        format!("---\n# nothing\n---\n{EXAMPLE}---\n{EXAMPLE}---\n").into(),
        EXAMPLE
            .replace("  schedulerName", "  affinity:\n  tolerations: null\n  schedulerName")
            .into(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into(),
        json!(objects).to_string().into(),
        objects.iter().map(|object| format!("{object}\n")).collect::<String>().into(),
        (typed_list("Pod") + &typed_list("Node")).into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(plan(variant), plan(EXAMPLE), "variant {index}");
    }
}

#[test]
fn a_folder_is_read_like_its_files() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("nodes.yml", NODE), ("pods.yaml", &pod("a", "1", "")), ("notes.txt", "[")]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let (_, table, _) = weir(&["plan", "-f", folder.path().to_str().unwrap()], "");
    assert!(table.ends_with("1 placed, 0 pending\n"), "{table}");
}

#[test]
fn a_priority_class_in_the_files_is_applied() {
    let class = "{kind: PriorityClass, metadata: {name: high}, value: 5}";
    let (first, second) = (pod("a", "2", ""), pod("b", "2", "priorityClassName: high"));
    assert_eq!(placed(&plan(documents(&[NODE, &first, &second, class])).0), ["b"]);
    let (without, messages) = plan(documents(&[NODE, &first, &second]));
    assert_eq!(placed(&without), ["a"]);
    assert!(messages.contains("PriorityClass high is missing"), "{messages}");
}

#[test]
fn what_is_left_out_is_said() {
    let foreign = pod("theirs", "1", "").replace("schedulerName: weir, ", "");
    let other_node = "{apiVersion: longhorn.io/v1, kind: Node, metadata: {name: n}}";
    let (plan, messages) = plan(documents(&[NODE, &foreign, "kind: Service", other_node]));
    assert_eq!(
        plan,
        json!({"placements": [], "pending": [], "evictions": [], "moves": [], "workloads": [], "displaced": []})
    );
    assert_eq!(
        messages,
        "weir: left 1 pending pod(s) to other schedulers\n\
         weir: to plan those of the files too, change their schedulerName or add --scheduler-name weir --scheduler-name default-scheduler\n\
         weir: skipped 1 Node, 1 Service\n"
    );
    assert_eq!(self::plan("").1, "weir: standard input holds no objects\n");
}

#[test]
fn pods_that_cannot_be_checked_wait_and_stop_no_other() {
    let cases = [
        (
            pod("odd", "2 cores", ""),
            "spec.containers[0].resources.limits.cpu: \"2 cores\" is not a quantity",
        ),
        (
            pod("odd", "1", "resourceClaims: [{name: gpu, resourceClaimName: gpu}]"),
            "ResourceClaim gpu does not exist",
        ),
        (pod("odd", "1", "schedulingGates: [{name: quota}]"), "scheduling gates: quota"),
        (pod("odd", "1", "volumes: [{name: v, ephemeral: {}}]"), "Claim odd-v does not exist"),
        (pod("odd", "1", "nodeSelector: {role: }"), "node affinity or selector"),
        (pod("odd", "'1e400'", ""), "insufficient cpu"),
    ];
    for (odd, expected) in cases {
        let (plan, _) = plan(documents(&[NODE, &odd, &pod("plain", "1", "")]));
        assert_eq!(placed(&plan), ["plain"]);
        assert!(plan["pending"][0]["reason"].as_str().unwrap().contains(expected), "{plan}");
    }
}

#[test]
fn bad_files_get_one_line_that_names_the_cause() {
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    let nest = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let (deep_json, deep_yaml) =
        (format!(r#"{{"kind": "Pod", "x": {nest}}}"#), format!("x: {nest}"));
    let cases: [(&[u8], &str); 13] = [
        (b"kind: Pod\nmetadata: [\n", "not valid YAML"),
        (b"{\"kind\": \"Pod\",\n\n", "not valid JSON"),
        (b"kind: Service\n---\nmetadata: {name: a}", "line 3: object 2 has no kind"),
        (b"kind: Pod", "object 1 (a Pod) has no metadata.name"),
        (b"just words", "expected a Kubernetes object"),
        (b"a: b\n\xff\x00\x01", "line 2: it is not UTF-8 or UTF-16"),
        (b"kind: List\nitems:\n- kind: Service\n\n- kind: Pod\n", "line 5: object 2 (a Pod)"),
        (b"{\"kind\": \"List\", \"items\": [\n\n{}]}", "line 3: object 1 has no kind"),
        (
            b"kind: Job\nmetadata: {name: j}\nspec: {parallelism: 2000000, template: {spec: {}}}",
            "past 1000000 pods",
        ),
        (b"kind: Job\nmetadata: {name: j}\nspec: {parallelism: many}", "no whole number"),
        (deep_json.as_bytes(), "nested deeper than 64"),
        (deep_yaml.as_bytes(), "not valid YAML"),
        (laughs.as_bytes(), "not valid YAML"),
    ];
    for (input, expected) in cases {
        let message = error(&["plan", "-f", "-"], input);
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        error(&["plan", "-f", "absent.yaml"], "")
            .starts_with("weir: cannot read absent.yaml: No such file")
    );
}

#[test]
fn a_file_that_is_too_large_is_refused_unread() {
    let (huge, path) = file(".json", "");
    huge.as_file().set_len(5 << 30).unwrap();
    assert!(error(&["plan", "-f", &path], "").contains("larger than 4096 MiB"));
    assert!(error(&["plan", "-f", "-", "--config", &path], "").contains("larger than 4 MiB"));
}

#[test]
fn an_odd_object_is_named_with_its_line() {
    let (_, messages) = plan(documents(&[NODE, &pod("odd", "lots", "")]));
    assert!(
        messages.starts_with("weir: standard input, line 4: Pod odd: spec.containers[0]"),
        "{messages}"
    );
}

#[test]
fn every_way_of_saving_a_config_gives_the_same_plan() {
    let config =
        "version: 1\npreemption: {perMinute: 5}\nqueues:\n- name: default\n  cap: {cpu: 1}\n";
    let with = |text: &[u8]| {
        ask(&["plan", "--config", &file("", text).1], documents(&[NODE, &pod("a", "2", "")]))
    };
    let expected = with(config.as_bytes());
    assert!(expected.to_string().contains("capped at 1 cpu"));
    let variants: [Vec<u8>; 5] = [
        format!("\u{feff}{}", config.replace('\n', "\r\n")).into(),
        format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# nothing\n---\n{config}---\n").into(),
        config.replace('1', "\"1\"").replace('5', "'5'").into(),
        serde_saphyr::from_str::<Value>(config).unwrap().to_string().into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(with(variant), expected, "variant {index}");
    }
    let (_twice, path) = file("", format!("{config}---\n{config}"));
    assert!(
        error(&["plan", "-f", "-", "--config", &path], "")
            .contains("a second document begins at line 7")
    );
}

/// Users have stored this format: the sample must open, whole, in every later release.
#[test]
fn a_snapshot_of_version_1_opens_with_its_names_config_holds_and_history() {
    let snapshot = include_str!("../formats/snapshot-v1.json");
    let reason =
        |snapshot: &str, pod: &str| ask(&["explain", pod], snapshot)["message"].to_string();
    assert!(reason(snapshot, "capped").contains("capped at 1 cpu"));
    assert!(reason(snapshot, "large").contains("1 avoided after rejecting pods"));
    assert_eq!(ask(&["explain", "large"], snapshot)["expectedStart"], "2026-01-01T01:00:00Z");
    assert!(
        !reason(&snapshot.replace(r#""nodes": ["n1"]"#, r#""nodes": []"#), "large")
            .contains("Room is held")
    );
    let newer = snapshot.replace(r#""version": 1"#, r#""version": 2"#);
    assert!(error(&["plan", "-f", "-"], newer).contains("it has version 2"));
}
