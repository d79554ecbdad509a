//! Turns Kubernetes objects into [`model::Change`]s, from watches or from files, through one decoder.
//!
//! Only the fields that weir uses are decoded, and no object is kept. An object that cannot be
//! decoded still yields a change, one that errs on the side of placing nothing.

mod decode;
mod files;
mod redact;
mod watch;

pub use decode::{KindInfo, Quantity, kinds, parse_duration, read_group, snapshot_kinds};
pub use files::{
    FileError, MOST_BYTES, Reader, Reading, SNAPSHOT_KIND, Workload, line_at, open, read_text,
    yaml_problem,
};
pub use redact::redact;
pub use watch::{Informers, root_cause};
