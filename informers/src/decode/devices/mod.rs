//! The kinds of `resource.k8s.io`: the devices that drivers publish, and the claims on them.

mod cel;
mod cel_size;
mod claim;
mod class;
mod slice;

pub use claim::{Claim, Template};
pub use class::Class;
pub use slice::{Slice, TaintRule};

const GROUP: &str = "resource.k8s.io";
