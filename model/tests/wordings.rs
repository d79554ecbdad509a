//! Every sentence, against `wordings.txt`. `UPDATE_EXPECT=1` rewrites that file: read the diff.

use model::*;

fn no_node(nodes: usize, causes: impl IntoIterator<Item = (Cause, usize)>) -> Reason {
    Reason::NoNode { nodes, causes: causes.into_iter().collect() }
}

fn reasons() -> Vec<Reason> {
    let zone = || Text::from("topology.kubernetes.io/zone");
    let causes = [
        Cause::Insufficient("cpu".into()),
        Cause::Insufficient("pods".into()),
        Cause::HostPort,
        Cause::PodAffinity,
        Cause::PodAntiAffinity,
        Cause::ResidentAntiAffinity,
        Cause::Skew(zone()),
        Cause::MissingTopologyLabel(zone()),
        Cause::ClaimInUse,
        Cause::VolumeReach,
        Cause::NoVolume,
        Cause::StorageCapacity,
        Cause::AttachLimit("ebs.csi.aws.com".into()),
        Cause::Disk,
        Cause::NodeAffinity,
        Cause::Os,
        Cause::Taint("spot".into()),
        Cause::Unschedulable,
        Cause::NotReady,
        Cause::Pressure(Pressure::Disk),
        Cause::Avoided("UnexpectedAdmissionError".into()),
        Cause::Unreadable,
    ];
    let annotation = |key: &str, value: &str, expected| Obstacle::Annotation {
        key: key.into(),
        value: value.into(),
        expected,
    };
    let obstacles = [
        Obstacle::Gated(vec!["a".into(), "b".into()]),
        Obstacle::ResourceClaims,
        Obstacle::Unsupported("spec.schedulingGroup".into()),
        Obstacle::Unreadable("spec.priority: invalid type".into()),
        annotation("kubernetes.io/egress-bandwidth", "fast\n", Form::Bandwidth),
        annotation("weir/typo", &"x".repeat(70), Form::Absent),
    ];
    let problems = [
        ClaimProblem::Missing,
        ClaimProblem::Deleting,
        ClaimProblem::Lost,
        ClaimProblem::NotOwned,
        ClaimProblem::NoClass("fast".into()),
        ClaimProblem::Unbound,
        ClaimProblem::Unreadable,
    ];
    let troubles = [
        VolumeTrouble::TooSlow,
        VolumeTrouble::TurnedDown,
        VolumeTrouble::Refused("forbidden.".into()),
    ];

    let mut reasons = vec![no_node(0, []), no_node(55, causes.iter().cloned().zip(1..=10))];
    reasons.extend(causes.map(|cause| no_node(2, [(cause, 2)])));
    reasons.extend(obstacles.map(Reason::Obstacle));
    reasons.extend(
        problems.map(|problem| Reason::Obstacle(Obstacle::Claim("ns/data".into(), problem))),
    );
    reasons.extend(troubles.map(Reason::ProvisioningFailed));
    reasons.extend([Reason::Provisioning, Reason::BindFailed("denied:\n\tnot today. ".into())]);
    reasons
}

fn notices() -> Vec<Notice> {
    let node = || Text::from("n1");
    let avoided = |concern, cause: &str, evidence: &str| Notice::NodeAvoided {
        node: node(),
        concern,
        cause: cause.into(),
        evidence: evidence.into(),
    };
    let offenders = vec![("main".into(), Some(3 << 30)), ("logs".into(), None)];
    vec![
        Notice::Scheduled { namespace: "ml".into(), pod: "train".into(), node: node() },
        avoided(Concern::AllPods, "DiskPressure", "The node had condition: [DiskPressure]. "),
        avoided(Concern::BestEffortPods, "MemoryPressure", ""),
        avoided(
            Concern::PodsWithVolumes,
            "VolumeAttachmentLimitExceeded",
            "Node has reached its limit,",
        ),
        avoided(
            Concern::PodsRequesting(vec!["nvidia.com/gpu".into()]),
            "UnexpectedAdmissionError",
            "Allocate\nfailed",
        ),
        Notice::NodeRecovered { node: node(), cause: "UnexpectedAdmissionError".into() },
        Notice::RequestTooLow { node: node(), resource: "memory".into(), offenders },
    ]
}

/// Other tools parse the reasons and the annotations in this file. Those may gain values, but
/// must never change; only the sentences may.
#[test]
fn wordings_reasons_and_annotations_are_as_released() {
    let waiting = reasons().into_iter().map(|reason| (reason.code(), Notice::Waiting(reason)));
    let lines =
        waiting.chain(notices().into_iter().map(|notice| ("-", notice))).map(|(code, notice)| {
            let annotations =
                notice.annotations().into_iter().map(|(key, value)| format!(" {key}={value}"));
            format!(
                "{} {code}{}\n    {notice}\n",
                notice.heading().join(" "),
                annotations.collect::<String>()
            )
        });
    expect_test::expect_file!["wordings.txt"].assert_eq(&lines.collect::<String>());
}
