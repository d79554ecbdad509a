//! A pod that asks for a gang, a topology, a queue or a kind of node gets it, or is told why not.

use crate::*;

/// A Job of three pods of one CPU, with more metadata for itself and for its pods.
fn job(own: &str, of_pods: &str) -> String {
    let spec = "{schedulerName: weir, containers: [{resources: {limits: {cpu: 1}}}]}";
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: j, {own}}}, spec: {{parallelism: 3, template: {{metadata: {{{of_pods}}}, spec: {spec}}}}}}}"
    )
}

#[track_caller]
fn assert_waits(objects: &[&str], words: &str) {
    let (plan, _) = plan(documents(objects));
    assert!(
        placed(&plan).is_empty() && plan["pending"][0]["reason"].to_string().contains(words),
        "{plan}"
    );
}

#[test]
fn a_minimum_counts_on_the_job_and_on_its_pods_as_a_label_or_an_annotation() {
    assert_eq!(placed(&plan(documents(&[NODE, &job("", "")])).0).len(), 2);
    for key in [
        "weir/gang-minimum",
        "scheduling.volcano.sh/group-min-member",
        "kai.scheduler/batch-min-member",
    ] {
        for (field, value, words) in [
            ("annotations", "3", "2 of 3 fit"),
            ("labels", "3", "2 of 3 fit"),
            ("annotations", "most", key),
        ] {
            let stated = format!("{field}: {{{key}: '{value}'}}");
            assert_waits(&[NODE, &job(&stated, "")], words);
            assert_waits(&[NODE, &job("", &stated)], words);
        }
    }
}

#[test]
fn the_gangs_of_other_schedulers_count_or_are_refused() {
    let cases = [
        (
            "labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: '3'}",
            "2 of 3 fit",
        ),
        (
            "annotations: {gang.scheduling.koordinator.sh/name: g, gang.scheduling.koordinator.sh/min-available: '3'}",
            "2 of 3 fit",
        ),
        (
            "annotations: {armadaproject.io/gangId: g, armadaproject.io/gangCardinality: '3'}",
            "2 of 3 fit",
        ),
        ("labels: {pod-group.scheduling.sigs.k8s.io/name: g}", "must be a number"),
        ("labels: {pod-group.scheduling.sigs.k8s.io/min-available: '3'}", "in no gang"),
        ("annotations: {scheduling.volcano.sh/group-name: g}", "waits for its PodGroup"),
        ("annotations: {scheduling.x-k8s.io/pod-group: g}", "waits for its PodGroup"),
        ("annotations: {pod-group-name: g}", "a PodGroup of KAI"),
        ("annotations: {yunikorn.apache.org/task-group-name: g}", "YuniKorn"),
        ("annotations: {kueue.x-k8s.io/podset-slice-required-topology: rack}", "slices"),
        ("annotations: {volcano.sh/network-topology-mode: hard}", "network topology"),
    ];
    for (metadata, words) in cases {
        assert_waits(&[NODE, &job("", metadata)], words);
    }
}

#[test]
fn a_basic_upstream_group_hides_no_other_gang() {
    let group = "{apiVersion: scheduling.k8s.io/v1, kind: PodGroup, metadata: {name: basic}, spec: {schedulingPolicy: {basic: {}}}}";
    let in_group = |job: String| {
        job.replace("schedulerName", "schedulingGroup: {podGroupName: basic}, schedulerName")
    };
    let labels = "labels: {pod-group.scheduling.sigs.k8s.io/name: g, pod-group.scheduling.sigs.k8s.io/min-available: '3'}";
    for job in [job("", labels), job("annotations: {weir/gang-minimum: all}", "")].map(in_group) {
        assert_waits(&[NODE, &job, group], "2 of 3 fit");
    }
    assert_eq!(placed(&plan(documents(&[NODE, &in_group(job("", "")), group])).0).len(), 2);
}

#[test]
fn a_required_topology_holds_without_a_gang() {
    let racked = |name, cpu| {
        node(name, cpu, "").replace("}, spec", &format!(", labels: {{rack: {name}}}}}, spec"))
    };
    for key in [
        "weir/required-topology",
        "kueue.x-k8s.io/podset-required-topology",
        "kai.scheduler/topology-required-placement",
    ] {
        let stated = format!("annotations: {{{key}: rack}}");
        for job in [job(&stated, ""), job("", &stated)] {
            let (plan, _) = plan(documents(&[&racked("a", 2), &racked("b", 3), &job]));
            assert_eq!(
                (placed(&plan).len(), &plan["workloads"][0]["nodes"]),
                (3, &json!(["b"])),
                "{key}"
            );
        }
    }
}

#[test]
fn kueues_queue_counts_only_if_the_config_lists_its_label() {
    let objects = documents(&[NODE, &job("", "labels: {kueue.x-k8s.io/queue-name: small}")]);
    let answer = |more: &str| {
        let (_file, config) =
            file("", format!("version: 1\nqueues: [{{name: small, cap: {{cpu: 1}}}}]\n{more}"));
        ask(&["explain", "job/j", "--config", &config], &objects)
    };
    let (ignored, counted) = (answer(""), answer("queueLabels: [kueue.x-k8s.io/queue-name]"));
    assert_eq!([&ignored["reason"], &counted["reason"]], ["Unschedulable", "OverQuota"]);
    assert!(
        ignored["notes"].to_string().contains("queueLabels") && counted["notes"] == json!([]),
        "{ignored}"
    );
}

#[test]
fn a_pod_gets_only_a_node_that_declares_its_features() {
    let cases = [
        (
            "RestartAllContainersOnContainerExits",
            "initContainers: [{restartPolicyRules: [{action: RestartAllContainers}]}]",
        ),
        ("UserNamespacesHostNetworkSupport", "hostNetwork: true, hostUsers: false"),
        (
            "VolumeBindMountOptions",
            "initContainers: [{volumeMounts: [{bindMountOptions: [noexec]}]}]",
        ),
    ];
    for (feature, spec) in cases {
        let (pod, new) = (
            pod("p", "1", spec),
            node("new", 8, "")
                .replace("capacity", &format!("declaredFeatures: [{feature}], capacity")),
        );
        assert_waits(&[NODE, &pod], feature);
        assert_eq!(plan(documents(&[NODE, &new, &pod])).0["placements"][0]["node"], "new");
    }
}

#[test]
fn a_driver_can_keep_its_pods_off_the_nodes_that_lack_it() {
    let objects = |prevents: bool, has_it: &str| {
        documents(&[
            NODE,
            &node("large", 8, ""),
            &format!(
                "{{kind: CSIDriver, metadata: {{name: csi}}, spec: {{preventPodSchedulingIfMissing: {prevents}}}}}"
            ),
            &format!(
                "{{kind: CSINode, metadata: {{name: {has_it}}}, spec: {{drivers: [{{name: csi}}]}}}}"
            ),
            "{kind: PersistentVolume, metadata: {name: v}, spec: {csi: {driver: csi, volumeHandle: h}}}",
            "{kind: PersistentVolumeClaim, metadata: {name: c, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: v}, status: {phase: Bound}}",
            &pod("p", "1", "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]"),
        ])
    };
    let node_of = |prevents| plan(objects(prevents, "large")).0["placements"][0]["node"].take();
    assert_eq!([false, true].map(node_of), ["n", "large"]);
    assert_waits(&[&objects(true, "other")], "2 without the CSI driver csi");
}

#[test]
fn plan_and_explain_warn_of_a_job_that_an_eviction_makes_fail() {
    let fragile =
        "{apiVersion: batch/v1, kind: Job, metadata: {name: j, uid: j}, spec: {backoffLimit: 0}}";
    let owner = ", ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: j, controller: true}]}, spec";
    let objects = documents(&[
        NODE,
        fragile,
        &pod("low", "2", "nodeName: n").replace("}, spec", owner),
        &pod("high", "2", "priority: 1"),
    ]);
    assert!(
        plan(&objects).0["evictions"][0]["reason"]
            .to_string()
            .contains("too few retries left, and fails")
    );
    assert!(
        ask(&["explain", "high"], &objects)["notes"].to_string().contains("the Job default/j fail")
    );
    assert!(
        ask(&["explain", "job/j"], &objects)["notes"]
            .to_string()
            .contains("fails if 1 pod(s) are preempted")
    );
}
