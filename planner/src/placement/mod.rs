//! Where pods go: one at a time by their score, a gang whole, many at once through the flow, or into
//! the room of pods that leave.

pub mod batch;
pub mod finder;
pub mod fragmentation;
pub mod gang;
pub mod score;
pub mod victims;
