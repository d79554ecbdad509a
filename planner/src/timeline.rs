//! The timeline of a round: the cluster now, and as it will be when room has been made for waiting jobs.
//!
//! ```text
//! now  ->  once the victims are gone  ->  when the first hold is due  ->  the second  ->  ...
//! ```
//!
//! A job that waits is placed in a later *stage*, from which the pods in its way have left. A pod is
//! placed in a stage only if it also fits all later ones, so it can never take room that is reserved.
//! A pod that ends before a node's hold is due skips the stages of the holds, which is backfill.

use std::ops::Range;

pub type Stage = usize;
pub type Stages = Range<Stage>;
/// A value for each stage. A stage that is not in use has the value of the one before it.
pub type Timeline<T> = [T; END];

pub const MOST_HOLDS: usize = 8;
pub const NOW: Stage = 0;
pub const AFTER_EVICTIONS: Stage = 1;
pub const FIRST_HOLD: Stage = 2;
pub const END: Stage = FIRST_HOLD + MOST_HOLDS;
pub const ALWAYS: Stages = NOW..END;

/// Stands for a time that is not known, and is later than any other.
pub const SOMEDAY: i64 = i64::MAX;

/// By when a pod that started now would have left its room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    /// By the runtime or deadline that the pod states, or by its queue's limit.
    Sure(i64),
    /// By a cautious estimate.
    Likely(i64),
    /// The pod is restartable, and may be evicted from this time on.
    OnDemand(i64),
    Unknown,
}

impl End {
    pub fn time(self) -> i64 {
        match self {
            Self::Sure(time) | Self::Likely(time) | Self::OnDemand(time) => time,
            Self::Unknown => SOMEDAY,
        }
    }
}

/// Whether something is counted in or out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn of(self, amount: impl Into<i128>) -> i128 {
        if self == Self::Plus { amount.into() } else { -amount.into() }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Plus { Self::Minus } else { Self::Plus }
    }
}
