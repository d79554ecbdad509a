//! A plain JSON client for the API server.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use http::{Method, Request};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text;

pub const PODS: &str = "/api/v1/pods";
pub const NODES: &str = "/api/v1/nodes";
const CONNECTIONS: usize = 32;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let (kubeconfig, options) =
            (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        config.disable_compression = true;
        Ok(Self { client: config.try_into()? })
    }

    /// A client of a plain HTTP server on loopback.
    pub fn local(port: u16) -> Result<Self> {
        let mut config = Config::new(format!("http://127.0.0.1:{port}").parse()?);
        config.default_retry = false;
        Ok(Self { client: config.try_into()? })
    }

    /// The status and the body, whatever they are.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<(u16, String)> {
        let media_type = match method {
            Method::PATCH if path.contains("/podgroups/") || path.contains("/resourceclaims/") => {
                "application/merge-patch+json"
            }
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(path).header("content-type", media_type);
        let (head, body) = self.client.send(request.body(body.into())?).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8(body.collect().await?.to_bytes().into())?))
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<String> {
        let (status, reply) = self.send(method.clone(), path, body).await?;
        ensure!(status < 300, "{method} {path}: {reply}");
        Ok(reply)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.call(Method::GET, path, &Value::Null).await?)?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value::<Option<_>>(self.get(path).await?["items"].take())?
            .unwrap_or_default())
    }

    /// Creates an object, in the namespace `default` if it needs one and names none.
    pub async fn create(&self, object: impl Into<Value>) -> Result<()> {
        let object = object.into();
        self.call(Method::POST, &collection(&object), &object).await.map(drop)
    }

    pub async fn create_all(
        &self,
        objects: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Result<()> {
        let objects = stream::iter(objects).map(Ok);
        objects.try_for_each_concurrent(CONNECTIONS, |object| self.create(object)).await
    }

    /// Creates a CRD, and returns once its kind is served and announced.
    pub async fn install(&self, crd: impl Into<Value>) -> Result<()> {
        let crd = crd.into();
        let spec = &crd["spec"];
        let version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
        let path = format!("/apis/{version}/{}", text(&spec["names"]["plural"]));
        self.create(crd.clone()).await?;
        let is_served = async || {
            self.get(&path).await.ok()?;
            self.get("/apis").await.ok()?.to_string().contains(&version).then_some(())
        };
        crate::until(&path, is_served).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<()> {
        self.call(Method::PATCH, path, &patch).await.map(drop)
    }

    /// Deletes with the object's own grace period.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, &Value::Null).await.map(drop)
    }

    pub async fn delete_now(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, &json!({"gracePeriodSeconds": 0})).await.map(drop)
    }

    /// The events of a collection from now on. The server ends a watch that falls behind, so this
    /// one resumes from the last version that it saw.
    pub async fn watch<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<impl Stream<Item = Result<T>> + Unpin + use<T>> {
        let list = self.get(&format!("{path}?limit=1")).await?;
        self.watch_from(path, text(&list["metadata"]["resourceVersion"])).await
    }

    /// The events of a collection after a list with this resource version.
    pub async fn watch_from<T: DeserializeOwned>(
        &self,
        path: &str,
        version: &str,
    ) -> Result<impl Stream<Item = Result<T>> + Unpin + use<T>> {
        let mut watch = Watch {
            client: self.client.clone(),
            path: path.into(),
            version: version.into(),
            lines: None,
        };
        watch.open().await?;
        let events = stream::try_unfold(watch, async |mut watch| {
            let event = serde_json::from_str(&watch.next().await?).context("an odd watch event")?;
            Ok(Some((event, watch)))
        });
        Ok(Box::pin(events))
    }
}

struct Watch {
    client: Client,
    path: String,
    version: String,
    lines: Option<BoxStream<'static, std::io::Result<String>>>,
}

impl Watch {
    async fn open(&mut self) -> Result<()> {
        let path = format!("{}?watch=true&resourceVersion={}", self.path, self.version);
        let body = self.client.request_stream(Request::get(path).body(Vec::new())?).await?;
        self.lines = Some(body.lines().boxed());
        Ok(())
    }

    async fn next(&mut self) -> Result<String> {
        loop {
            let Some(Ok(line)) = self.lines.as_mut().context("not open")?.next().await else {
                self.open().await?;
                continue;
            };
            // Cheaper than decoding the event twice, which the races would feel.
            let version = line
                .split_once("\"resourceVersion\":\"")
                .and_then(|(_, rest)| rest.split_once('"'));
            self.version = version.with_context(|| format!("the watch failed: {line}"))?.0.into();
            return Ok(line);
        }
    }
}

/// Where an object of this kind is created.
pub fn collection(object: &Value) -> String {
    const GLOBAL: [&str; 16] = [
        "CSIDriver",
        "CSINode",
        "ClusterRole",
        "CustomResourceDefinition",
        "DeviceClass",
        "DeviceTaintRule",
        "FlowSchema",
        "Namespace",
        "Node",
        "PersistentVolume",
        "PriorityClass",
        "ResourceSlice",
        "RuntimeClass",
        "StorageClass",
        "ValidatingAdmissionPolicy",
        "VolumeAttachment",
    ];
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let root = if version == "v1" { "/api" } else { "/apis" };
    let plural = match kind.to_lowercase() {
        name if name.ends_with('s') => name + "es",
        name if name.ends_with('y') => format!("{}ies", name.trim_end_matches('y')),
        name => name + "s",
    };
    if GLOBAL.contains(&kind.trim_end_matches("Binding")) {
        return format!("{root}/{version}/{plural}");
    }
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    format!("{root}/{version}/namespaces/{namespace}/{plural}")
}

pub fn pod_path(pod: &Value) -> String {
    let namespace = pod["metadata"]["namespace"].as_str().unwrap_or("default");
    format!("/api/v1/namespaces/{namespace}/pods/{}", text(&pod["metadata"]["name"]))
}
