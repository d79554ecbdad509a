//! The planner from outside: small scenarios, and seeded properties. Every plan passes the judge.

mod build;
mod churn;
mod flow;
mod gangs;
mod holds;
mod incremental;
mod judge;
mod live;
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
mod wakes;
mod world;
mod world_properties;
