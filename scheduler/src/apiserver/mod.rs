//! All that talks to the API server, apart from the watches. The `driver` feeds the core, and carries
//! out its commands through `binds`, `deletions` and `reports`.

pub mod api;
mod binds;
mod client;
pub mod contact;
mod deletions;
pub mod driver;
pub mod election;
mod kubeconfig;
pub mod mandate;
mod node_requests;
pub mod permissions;
mod reports;
pub mod snapshot;
pub mod store;
mod writes;
