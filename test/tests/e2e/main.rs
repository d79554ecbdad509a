//! The end-to-end suite. Each test has a real etcd and kube-apiserver of its own, and the built `weir`.

mod accounting;
mod differential;
mod faults;
mod health;
mod history;
mod lab;
mod neighbours;
mod reports;
mod rules;
mod scene;
mod volumes;
mod workloads;
