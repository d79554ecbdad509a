//! How plans and events refer to a job.

use std::sync::Arc;

use crate::{GangKey, Pod, Text};

/// Names a job, which is what must start at once: a gang's minimum, or a single pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobRef {
    Gang(GangKey),
    Pod(Arc<Pod>),
}

impl JobRef {
    /// The job's name in the stored memory.
    pub fn id(&self) -> Text {
        match self {
            Self::Gang(key) => key.id(),
            Self::Pod(pod) => pod.uid.0.clone(),
        }
    }

    /// `gang` or `pod`, the namespace, and the name.
    pub fn title(&self) -> (&'static str, &Text, &Text) {
        match self {
            Self::Gang(key) => ("gang", &key.group.namespace, &key.group.name),
            Self::Pod(pod) => ("pod", &pod.namespace, &pod.name),
        }
    }
}
