//! The built `weir` binary, running.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use http::Method;
use serde_json::Value;

use crate::api::Api;
use crate::process::{Process, free_port};
use crate::until;

/// The `weir` that WEIR_BINARY names, so that two builds can be compared, else that of the same
/// build as the running test or benchmark.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("WEIR_BINARY").filter(|path| !path.is_empty()) {
        return std::fs::canonicalize(&path)
            .with_context(|| format!("cannot find WEIR_BINARY at {}", path.display()));
    }
    let own = std::env::current_exe()?;
    let mut beside = own.ancestors().skip(1).take(2).map(|folder| folder.join("weir"));
    beside.find(|path| path.is_file()).context("weir is not built: use test/run or test/lab")
}

/// The value of one series, named with its labels as `/metrics` writes them.
pub async fn metric(weir: &Api, series: &str) -> Result<f64> {
    let metrics = weir.call(Method::GET, "/metrics", &Value::Null).await?;
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("no series {series}"))?.parse()?)
}

pub struct Weir {
    pub process: Process,
    pub port: u16,
    pub ui_port: u16,
    http: Api,
}

impl Weir {
    /// It logs beside the kubeconfig.
    pub fn start(kubeconfig: &Path, log_level: &str, flags: &[&str]) -> Result<Self> {
        let (port, ui_port) = (free_port()?, free_port()?);
        let mut command = Command::new(binary()?);
        command.arg("run").arg("--kubeconfig").arg(kubeconfig).args(flags);
        command.args(["--namespace", crate::account::NAMESPACE]);
        command.arg(format!("--ui-listen=127.0.0.1:{ui_port}"));
        command
            .arg(format!("--listen=127.0.0.1:{port}"))
            .env("RUST_LOG", format!("warn,weir={log_level}"));
        let log = kubeconfig.with_file_name(format!("weir-{port}.log"));
        Ok(Self { process: Process::start(command, log)?, port, ui_port, http: Api::local(port)? })
    }

    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        self.http.send(Method::GET, path, &Value::Null).await
    }

    /// The JSON at a path under `/api/v1/`.
    pub async fn api(&self, path: &str) -> Result<Value> {
        Api::local(self.ui_port)?.get(&format!("/api/v1/{path}")).await
    }

    pub async fn ready(&self) -> Result<()> {
        let is_ready = async || (self.get("/readyz").await.ok()?.0 == 200).then_some(());
        until("weir to be ready", is_ready).await.with_context(|| self.process.log_tail())
    }

    pub async fn metric(&self, series: &str) -> Result<f64> {
        metric(&self.http, series).await
    }

    /// A metric may trail the effect that it counts.
    pub async fn metric_becomes(&self, series: &str, value: f64) -> Result<()> {
        let has_become = async || (self.metric(series).await.ok()? == value).then_some(());
        until(&format!("{series} to become {value}"), has_become).await
    }

    pub async fn metric_reaches(&self, series: &str, value: f64) -> Result<()> {
        let has_reached = async || (self.metric(series).await.ok()? >= value).then_some(());
        until(&format!("{series} to reach {value}"), has_reached).await
    }
}
