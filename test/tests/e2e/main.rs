//! The end-to-end suite. Each test has a real etcd and kube-apiserver of its own, and the built `weir`.

mod accounting;
mod answers;
mod availability;
mod client;
mod declarations;
mod devices;
mod differential;
mod faults;
mod gangs;
mod health;
mod history;
mod holds;
mod lab;
mod lives;
mod monitoring;
mod neighbours;
mod operators;
mod others;
mod page;
mod reports;
mod rules;
mod scene;
mod sharing;
mod shipping;
mod volumes;
mod workloads;
