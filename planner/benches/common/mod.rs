//! What the benchmarks build their clusters from.

use std::sync::Arc;

use model::{Change, Node, Pod, Shape, Uid};

pub const GPU: &str = "nvidia.com/gpu";

/// `cargo bench` passes this flag, and `cargo test` does not.
pub fn is_full_size() -> bool {
    std::env::args().any(|flag| flag == "--bench")
}

/// Of 64 CPUs and 8 GPUs each.
pub fn nodes(count: usize) -> impl Iterator<Item = Change> {
    (0..count).map(|at| {
        let allocatable =
            [("cpu", 64_000), ("memory", 512 << 30), (GPU, 8), ("pods", 110)].into_iter().collect();
        Change::Node(Node { name: format!("n{at}").into(), allocatable, ..Node::default() })
    })
}

pub fn shape(cpus: u64, gpus: u64) -> Arc<Shape> {
    let requests = [("cpu", cpus * 1000), ("memory", cpus << 32), (GPU, gpus), ("pods", 1)];
    Arc::new(Shape { requests: requests.into_iter().collect(), ..Shape::default() })
}

pub fn pod(number: usize, shape: &Arc<Shape>) -> Pod {
    let name = model::Text::from(format!("p{number}"));
    Pod {
        uid: Uid(name.clone()),
        name,
        namespace: "default".into(),
        scheduler: Some("weir".into()),
        shape: shape.clone(),
        ..Pod::default()
    }
}
