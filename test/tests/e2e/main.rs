//! The end-to-end suite. Each test has a real etcd and kube-apiserver of its own, and the built `weir`.

mod accounting;
mod faults;
mod lab;
mod reports;
mod rules;
mod scene;
mod workloads;
