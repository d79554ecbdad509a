//! The nodes and pods of the benchmarks on a full cluster.

use weir_test::objects::{GPU, HOSTNAME, Object, node, pod, term};
use weir_test::storage::{DRIVER, claim, class};

pub const GPUS_PER_NODE: usize = 8;
/// In the busy race.
pub const GPUS_PER_POD: usize = 4;
pub const JOB_SIZE: usize = 4;
pub const NAMESPACES: usize = 20;
pub const RACK: &str = "example.com/rack";
pub const STORAGE_CLASS: &str = "scratch";
const NODES_PER_RACK: usize = 16;

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub fn namespace_name(index: usize) -> String {
    format!("team-{index}")
}

pub fn gpu_node(index: usize) -> Object {
    let rack = format!("rack-{}", index / NODES_PER_RACK);
    let node = node(&node_name(index), 96).label(RACK, &rack);
    node.offers("memory", "768Gi").offers(GPU, GPUS_PER_NODE)
}

/// A node runs out of GPUs before it runs out of anything else that these pods ask for.
pub fn gpu_pod(name: &str, namespace: usize, gpus: usize) -> Object {
    let pod = pod(name, 8 * gpus).asks("memory", "16Gi").asks(GPU, gpus);
    pod.namespace(&namespace_name(namespace)).scheduler("racer")
}

pub fn storage_class() -> Object {
    class(STORAGE_CLASS, DRIVER)
}

/// A waiting pod. Each [`JOB_SIZE`] in a row are one job, and the jobs take the namespaces in turn.
pub struct Member {
    pub pod: Object,
    pub job: usize,
}

impl Member {
    pub fn new(index: usize, namespaces: usize, gpus: usize) -> Self {
        let job = index / JOB_SIZE;
        Self { pod: gpu_pod(&format!("waiting-{index}"), job % namespaces, gpus), job }
    }

    /// No other job asks for the same, so no scheduler can reuse an answer between jobs.
    pub fn with_own_memory(self) -> Self {
        self.map(|pod, job| pod.asks("memory", format!("{}Mi", 16_385 + job)))
    }

    pub fn in_gang(self) -> Self {
        self.map(|pod, job| pod.gang(&format!("job-{job}"), JOB_SIZE))
    }

    pub fn one_to_a_host(self) -> Self {
        self.map(|pod, job| {
            let app = format!("job-{job}");
            pod.label("app", &app).requires("podAntiAffinity", term(&app, HOSTNAME))
        })
    }

    pub fn with_ephemeral_volume(self) -> Self {
        self.map(|pod, _| pod.mounts_ephemeral(claim("", STORAGE_CLASS, 1)))
    }

    fn map(self, change: impl FnOnce(Object, usize) -> Object) -> Self {
        Self { pod: change(self.pod, self.job), ..self }
    }
}
