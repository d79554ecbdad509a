//! What a driver tells the core of a request that did not succeed.

use std::time::Duration;

/// How a request failed, by what that says about its effect.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// It was not carried out, and may be after a pause.
    #[error("{words}")]
    Deferred { pause: Duration, words: String },
    /// It was not carried out.
    #[error("{words}")]
    Refused { code: u16, words: String },
    /// It may have been carried out, or may still be.
    #[error("{words}")]
    Unclear { words: String },
}
