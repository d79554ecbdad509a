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
        Cause::ExistingAntiAffinity,
        Cause::Skew(zone()),
        Cause::MissingTopologyLabel(zone()),
        Cause::ClaimInUse,
        Cause::VolumeReach,
        Cause::NoVolume,
        Cause::StorageCapacity,
        Cause::AttachLimit("ebs.csi.aws.com".into()),
        Cause::Disk,
        Cause::NoDevices("gpu".into()),
        Cause::DeviceCombination,
        Cause::SelectorError("No such key: index".into()),
        Cause::DeviceReach,
        Cause::NodeAffinity,
        Cause::Os,
        Cause::Taint("spot".into()),
        Cause::Unschedulable,
        Cause::NotReady,
        Cause::Pressure(Pressure::Disk),
        Cause::Avoided("UnexpectedAdmissionError".into()),
        Cause::Unreadable,
        Cause::Held,
        Cause::TakenByGang,
        Cause::Claimed,
        Cause::MissingDriver("ebs.csi.aws.com".into()),
        Cause::MissingFeature("VolumeBindMountOptions"),
        Cause::Retiring,
        Cause::Capped("research".into()),
        Cause::OutsideDomain(zone()),
        Cause::Reserved("upgrade".into()),
    ];
    let annotation = |key: &str, value: &str, expected| Obstacle::Annotation {
        key: key.into(),
        value: value.into(),
        expected,
    };
    let obstacles = [
        Obstacle::Gated(vec!["a".into(), "b".into()]),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::Missing),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::NotMade("one-gpu".into())),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::Deleting),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::NotOwned),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::NoClass("gpu.nvidia.com".into())),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::Full),
        Obstacle::DeviceClaim("ml/gpu".into(), DeviceProblem::Stranded),
        Obstacle::DeviceClaim(
            "ml/gpu".into(),
            DeviceProblem::Unsupported("unknown field `derived`".into()),
        ),
        Obstacle::Unsupported("spec.schedulingGroup".into()),
        Obstacle::Unreadable("spec.priority: invalid type".into()),
        annotation("kubernetes.io/egress-bandwidth", "fast\n", Form::Bandwidth),
        annotation("weir/typo", &"x".repeat(70), Form::Absent),
        annotation("weir/runtime", "soon", Form::Duration),
        annotation("weir/do-not-preempt", "yes", Form::Boolean),
        annotation("weir/gang-minimum", "", Form::Count),
        annotation("pod-group.scheduling.sigs.k8s.io/min-available", "x", Form::CountLabel),
        annotation("weir/gang-minimum", "most", Form::CountOrAll),
        annotation("weir/required-topology", "a b", Form::LabelKey),
        annotation("weir/preferred-topology", ",", Form::LabelKeys),
        annotation("weir/required-topology", "rack", Form::InGang),
        annotation("firmament-gang-scheduling", "7.5", Form::Percent),
        Obstacle::PrivateShare("gpu-fraction".into()),
        Obstacle::UnknownQueue("reserch".into()),
        Obstacle::ClosedQueue("research".into()),
        Obstacle::PausedQueue("research".into()),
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
    reasons.extend([
        Reason::Yielding,
        Reason::Provisioning,
        Reason::PreparingDevices,
        Reason::DevicesFailed(Some("AttachFailed".into())),
        Reason::DevicesFailed(None),
        Reason::AwaitingProbe("n1".into()),
        Reason::BindFailed("denied:\n\tnot today. ".into()),
    ]);
    reasons.extend(of_gangs_and_queues());
    reasons
}

fn group() -> GroupKey {
    GroupKey { kind: GroupKind::Volcano, namespace: "ml".into(), name: "train".into() }
}

fn of_gangs_and_queues() -> Vec<Reason> {
    let gpu = || Text::from("nvidia.com/gpu");
    let full = || no_node(9, [(Cause::Insufficient(gpu()), 9)]);
    let shortfall = |present, within: Option<&str>| {
        let (lacks, within) = ([(gpu(), 3)].into_iter().collect(), within.map(Into::into));
        GangTrouble::NoRoom(Box::new(Shortfall {
            minimum: 8,
            present,
            fit: 5,
            lacks,
            within,
            next: full(),
            is_hopeless: present > 0,
        }))
    };
    let troubles = [
        GangTrouble::NoGroup,
        GangTrouble::Obstacle(Obstacle::Unsupported("spec.subGroupPolicy".into())),
        GangTrouble::Obstacle(Obstacle::Unreadable("spec.minMember: invalid type".into())),
        GangTrouble::TooFew { pods: 3, minimum: 8, role: None },
        GangTrouble::TooFew { pods: 0, minimum: 1, role: Some("master".into()) },
        shortfall(0, Some("rack")),
        shortfall(4, None),
        GangTrouble::NoRoomToCome([("cpu", 1500), ("memory", 3 << 29)].into_iter().collect()),
        GangTrouble::Superseding,
        GangTrouble::Evicted,
    ];
    let over_cap = |asked, is_kept, model: Option<&str>| {
        let nodes = model.map(|model| ("model".into(), model.into()));
        let quota = Quota { resource: gpu(), nodes, guarantee: 0, cap: Some(8) };
        Reason::OverCap { queue: "research".into(), quota, asked, is_kept }
    };
    let staged = [
        Staging::Spark,
        Staging::Mpi,
        Staging::LeaderWorkerSet,
        Staging::JobSet,
        Staging::StatefulSet,
    ];
    let remarks = [
        Remark::Budget("web".into(), "frontend".into()),
        Remark::NoScaleUp,
        Remark::NodesRequested("weir-5f1c".into()),
        Remark::SmallController(GroupKind::Job, 2),
        Remark::SmallController(GroupKind::ReplicaSet, 2),
    ];
    let remarks = remarks.into_iter().chain(staged.map(Remark::Staged));
    let keepings = [
        Reservation::Preemption,
        Reservation::Hold { nodes: 2, expected_start: None },
        Reservation::Hold { nodes: 2, expected_start: Some(1_798_200_001) },
    ];
    (troubles.into_iter().map(|trouble| Reason::Gang(group(), trouble)))
        .chain([
            over_cap(2, false, None),
            over_cap(2, true, Some("A100")),
            over_cap(16, false, None),
        ])
        .chain(remarks.map(|remark| full().with(Some(remark))))
        .chain(keepings.map(|keeping| Reason::Reserved(Box::new(full()), keeping)))
        .collect()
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
        Notice::RequestTooLow {
            node: node(),
            resource: "ephemeral-storage".into(),
            offenders: vec![("main".into(), Some(9 << 30))],
        },
        Notice::GangIncomplete { gang: "train".into(), present: 7, minimum: 8, seconds: 120 },
        Notice::DeviceOverlap { device: "gpu.io/n1/gpu-0".into(), claim: "ml/gpu".into() },
        Notice::GangReleased { gang: "train".into(), node: node() },
        Notice::Moved { by: JobRef::Gang(GangKey::of(group())), node: node(), to: "n2".into() },
        Notice::HoldDue { by: JobRef::Gang(GangKey::of(group())), node: node() },
        Notice::Overrun { runtime: 300, node: node() },
        Notice::RuntimeLimitNear { queue: "research".into(), limit: 5400, time: 1_798_200_000 },
        Notice::RuntimeLimitReached { queue: "research".into(), limit: 5400 },
        Notice::Preempted {
            fails_job: false,
            by: JobRef::Gang(GangKey::of(group())),
            guaranteeing_queue: None,
            node: node(),
        },
        Notice::Preempted {
            fails_job: true,
            by: JobRef::Gang(GangKey::of(group())),
            guaranteeing_queue: Some("research".into()),
            node: node(),
        },
    ]
}

/// Other tools parse the reasons and the annotations in this file. Those may gain values, but
/// must never change; only the sentences may.
#[test]
fn wordings_reasons_and_annotations_are_as_released() {
    assert!(reasons().iter().all(|reason| Reason::CODES.contains(&reason.code())));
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
