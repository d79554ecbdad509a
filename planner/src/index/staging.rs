//! Why a gang may never get all its pods.

use cache::{Cache, Gang, PodSet};
use model::{Remark, Staging};

/// The labels by which operators mark the pods that they make first.
const FIRST_PODS: [(&str, Option<&str>, Staging); 4] = [
    ("spark-role", Some("driver"), Staging::Spark),
    ("training.kubeflow.org/operator-name", Some("mpi-operator"), Staging::Mpi),
    ("leaderworkerset.sigs.k8s.io/worker-index", Some("0"), Staging::LeaderWorkerSet),
    ("jobset.sigs.k8s.io/jobset-name", None, Staging::JobSet),
];

/// The likely cause of a gang having too few pods: its operator creates them in stages, or its controller is too small.
/// `None` for a gang that has started, which only waits for replacements.
pub fn why_short(cache: &Cache, gang: Gang<'_>, sets: &[&PodSet]) -> Option<Remark> {
    let pod = sets.first()?.pods().next().filter(|_| gang.present() == 0)?;
    let (minimum, waiting) = (gang.minimum()?, sets.iter().map(|set| set.count()).sum::<usize>());
    let marked = FIRST_PODS.iter().find(|(key, value, _)| {
        pod.labels.get(key).is_some_and(|own| value.is_none_or(|value| own == value))
    });
    let is_stateful = pod.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
    let staging = marked.map(|one| one.2).or(is_stateful.then_some(Staging::StatefulSet));
    let staging = staging.filter(|staging| match staging {
        Staging::Spark | Staging::LeaderWorkerSet | Staging::StatefulSet => waiting == 1,
        Staging::Mpi => waiting + 1 == minimum as usize,
        Staging::JobSet => true,
    });
    staging.map(Remark::Staged).or_else(|| {
        let key = &gang.key.group;
        let size = cache.gangs().group(key).filter(|_| key.kind.is_controller())?.size;
        (size < minimum).then_some(Remark::SmallController(key.kind, size))
    })
}
