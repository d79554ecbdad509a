//! The planner from outside: small scenarios, and seeded properties. Every plan passes the judge.

mod build;
mod churn;
mod flow;
mod forecasts;
mod gangs;
mod holds;
mod incremental;
mod judge;
mod live;
mod moves;
mod neighbours;
mod placement;
mod preemption;
mod preferences;
mod properties;
mod queues;
mod recorded;
mod remedies;
mod reservations;
mod rounds;
mod runtimes;
mod volumes;
mod wakes;
mod world;
mod world_properties;
