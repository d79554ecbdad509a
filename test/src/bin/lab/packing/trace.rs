//! The rows of the trace's files, and the nodes and pods that they stand for.

use serde::Deserialize;
use serde_json::json;
use weir_test::objects::{GPU, Object, node, pod};

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub cpu_milli: u64,
    pub memory_mib: u64,
    pub gpu: u64,
    pub model: String,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub cpu_milli: u64,
    pub memory_mib: u64,
    pub num_gpu: u64,
    /// The models that it accepts, separated by `|`. Empty for any.
    pub gpu_spec: String,
}

impl Machine {
    pub fn node(&self, index: usize) -> Object {
        let node = node(&format!("node-{index}"), format!("{}m", self.cpu_milli));
        let node = node.offers("memory", format!("{}Mi", self.memory_mib));
        if self.gpu > 0 { node.offers(GPU, self.gpu).label("model", &self.model) } else { node }
    }
}

impl Task {
    pub fn pod(&self, index: usize) -> Object {
        let mut pod = pod(&format!("pod-{index}"), format!("{}m", self.cpu_milli));
        if self.num_gpu > 0 {
            pod = pod.asks(GPU, self.num_gpu);
        }
        if !self.gpu_spec.is_empty() {
            let models: Vec<_> = self.gpu_spec.split('|').collect();
            pod = pod.requires_nodes(
                json!({"matchExpressions": [{"key": "model", "operator": "In", "values": models}]}),
            );
        }
        pod.asks("memory", format!("{}Mi", self.memory_mib))
    }
}
