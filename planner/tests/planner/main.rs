//! The planner from outside: small scenarios, and seeded properties. Every plan passes the judge.

mod build;
mod judge;
mod neighbours;
mod placement;
mod preferences;
mod properties;
mod volumes;
