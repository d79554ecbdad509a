//! The end-to-end suite. Each test has a real etcd and kube-apiserver of its own, and the built `weir`.

mod accounting;
mod answers;
mod availability;
mod declarations;
mod differential;
mod faults;
mod gangs;
mod health;
mod history;
mod holds;
mod lab;
mod monitoring;
mod neighbours;
mod page;
mod reports;
mod rules;
mod scene;
mod sharing;
mod shipping;
mod volumes;
mod workloads;
