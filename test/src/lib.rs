//! A real control plane without containers, and what tests and benchmarks need around it.
//!
//! This crate shares no code with weir: it runs the built binary and judges it by its own arithmetic.
//! Only the kubelet is simulated, and `real-nodes` has real ones. All else listens on loopback.

pub mod account;
pub mod api;
pub mod browser;
pub mod checker;
pub mod claim_watch;
pub mod control_plane;
pub mod delay;
pub mod devices;
pub mod kubelet;
pub mod objects;
pub mod process;
pub mod proxy;
pub mod rig;
pub mod storage;
pub mod weir;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until the answer is there.
pub async fn until<T>(what: &str, ask: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    until_within(PATIENCE, what, ask).await
}

pub async fn until_within<T>(
    patience: Duration,
    what: &str,
    mut ask: impl AsyncFnMut() -> Option<T>,
) -> Result<T> {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(10));
    while Instant::now() < deadline {
        if let Some(answer) = ask().await {
            return Ok(answer);
        }
        tokio::time::sleep(pause).await;
        // A long wait must not keep the API server busy.
        pause = pause.mul_f32(1.05).min(Duration::from_millis(100));
    }
    bail!("waited {patience:?} in vain for {what}")
}

/// The elements of a JSON array, or none.
pub fn items(array: &serde_json::Value) -> &[serde_json::Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, or the empty one.
pub fn text(string: &serde_json::Value) -> &str {
    string.as_str().unwrap_or_default()
}
