//! What a driver tells the core of a request that did not succeed.

use std::time::Duration;

/// How a request failed, by what that says about its effect.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The request was not carried out, and may be sent again after a pause.
    #[error("{words}")]
    Deferred { pause: Duration, words: String },
    /// The request was not carried out.
    #[error("{words}")]
    Refused { code: u16, words: String },
    /// The request may have been carried out, or may still be.
    #[error("{words}")]
    Unclear { words: String },
}
