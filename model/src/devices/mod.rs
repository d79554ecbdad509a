//! Dynamic Resource Allocation: the devices that drivers publish, and the claims that ask for them.

mod claims;
mod selector;
mod supply;

pub use claims::*;
pub use selector::*;
pub use supply::*;
