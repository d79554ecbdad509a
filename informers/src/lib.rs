//! Turns Kubernetes objects into [`model::Change`]s, from watches or from files, through one decoder.
//!
//! Only the fields that weir uses are decoded, and no object is kept. An object that cannot be
//! decoded still yields a change, one that errs on the side of placing nothing.

mod decode;
mod files;
mod watch;

pub use decode::{Decoder, KindInfo, Quantity, kinds, parse_duration, read_group};
pub use files::{FileError, Reader, Reading, read_text};
pub use watch::{Informers, root_cause};
