//! The planner from outside: small scenarios, and seeded properties. Every plan passes the judge.

mod build;
mod gangs;
mod holds;
mod judge;
mod neighbours;
mod placement;
mod preemption;
mod preferences;
mod properties;
mod queues;
mod recorded;
mod remedies;
mod rounds;
mod volumes;
mod world;
mod world_properties;
