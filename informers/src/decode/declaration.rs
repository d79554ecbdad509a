//! The annotations for a gang's minimum and topology, which may stand on a pod or on its controller.

use model::{Declaration, Form, Minimum, Obstacle, Text, TopologyConstraint};

use super::Metadata;

pub const GANG_MINIMUM: &str = "weir/gang-minimum";
pub const REQUIRED_TOPOLOGY: &str = "weir/required-topology";
pub const PREFERRED_TOPOLOGY: &str = "weir/preferred-topology";
const MINIMUMS: [&str; 3] =
    [GANG_MINIMUM, "scheduling.volcano.sh/group-min-member", "kai.scheduler/batch-min-member"];
/// The keys for a required topology. Here and in `PREFERRED`, [`topology`] expects Kueue's key in second place.
const REQUIRED: [&str; 3] = [
    REQUIRED_TOPOLOGY,
    "kueue.x-k8s.io/podset-required-topology",
    "kai.scheduler/topology-required-placement",
];
const PREFERRED: [&str; 3] = [
    PREFERRED_TOPOLOGY,
    "kueue.x-k8s.io/podset-preferred-topology",
    "kai.scheduler/topology-preferred-placement",
];
const KUEUE_SET: &str = "kueue.x-k8s.io/podset";

pub fn invalid(key: &str, value: &Text, expected: Form) -> Obstacle {
    Obstacle::Annotation { key: key.into(), value: value.clone(), expected }
}

/// The key and the value that state an object's gang minimum. An empty `weir/gang-minimum` is returned too, so that the
/// mistake is reported.
pub fn minimum(metadata: &Metadata) -> Option<(&'static str, &Text)> {
    let own = metadata.annotations.get(GANG_MINIMUM).map(|value| (GANG_MINIMUM, value));
    own.or_else(|| MINIMUMS.into_iter().find_map(|key| Some((key, metadata.either(key)?))))
}

pub fn count_or_all((key, value): (&str, &Text)) -> Result<Minimum, Obstacle> {
    let count = value.parse().ok().map(Minimum::Count);
    count
        .or((value == "all").then_some(Minimum::All))
        .ok_or_else(|| invalid(key, value, Form::CountOrAll))
}

pub fn topology(metadata: &Metadata) -> TopologyConstraint {
    let [required, preferred] =
        [REQUIRED, PREFERRED].map(|keys| keys.into_iter().find_map(|key| metadata.either(key)));
    let is_kueues = metadata.either(REQUIRED[1]).or(metadata.either(PREFERRED[1])).is_some();
    TopologyConstraint {
        required: required.cloned(),
        preferred: preferred
            .iter()
            .flat_map(|keys| keys.split(','))
            .map(|key| key.trim().into())
            .collect(),
        set: metadata.label(KUEUE_SET).filter(|_| is_kueues).cloned().unwrap_or_default(),
    }
}

/// What a Job or a ReplicaSet asks for its pods. One whose minimum cannot be read still makes a gang of them,
/// so that they wait and say why.
pub fn of_controller(metadata: &Metadata) -> (Option<Box<Declaration>>, Option<Obstacle>) {
    let (minimum, topology) = (minimum(metadata).map(count_or_all), topology(metadata));
    let obstacle = minimum.clone().and_then(Result::err);
    let declaration = Declaration { minimum: minimum.map(Result::unwrap_or_default), topology };
    ((declaration != Declaration::default()).then(|| declaration.into()), obstacle)
}
