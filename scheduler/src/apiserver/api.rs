//! The connection to the API server, and single requests that end within a deadline.

use std::error::Error;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request};
use http_body_util::BodyExt;
use informers::root_cause;
use kube::Client;
use model::Pod;
use serde_json::Value;
use tokio::sync::watch;

use super::mandate::Mandate;
use crate::core::Failure;

/// Long enough for a slow admission webhook.
const DEADLINE: Duration = Duration::from_secs(15);
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const LONGEST_RETRY_AFTER: u64 = 60;

#[derive(PartialEq)]
pub enum Purpose {
    Schedule,
    Read,
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    /// If there is one, writes are sent only while it lasts, and the server ends them before it does.
    mandate: Option<Mandate>,
    is_stopping: watch::Sender<bool>,
}

impl Api {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        purpose: Purpose,
    ) -> Result<Self> {
        let mut config = super::kubeconfig::load(kubeconfig, context).await?;
        // kube would repeat a POST by itself, and a bind could land minutes after it was given up.
        config.default_retry = purpose == Purpose::Read;
        let agent = HeaderValue::from_static(concat!("weir/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        let url = config.cluster_url.clone();
        let client = super::client::new(config).map_err(|error| {
            if format!("{error:?}").contains("UnsupportedCertVersion") {
                return anyhow!(
                    "cannot use the kubeconfig: its client certificate is of X.509 version 1; \
                     issue one of version 3, with any extension"
                );
            }
            anyhow!("cannot use the kubeconfig: {error}")
        })?;
        let api = Self { client, mandate: None, is_stopping: watch::Sender::new(false) };
        match api.get("/version").await {
            Ok(_) => Ok(api),
            Err(failure) => Err(anyhow!("cannot reach the API server at {url}: {failure}")),
        }
    }

    /// Ends when a client certificate from an exec plugin expires, which kube cannot renew.
    pub async fn await_expiry(self) -> Result<()> {
        let Some(time) = *self.client.valid_until() else { return std::future::pending().await };
        tokio::time::sleep(
            jiff::Timestamp::now().duration_until(time).try_into().unwrap_or_default(),
        )
        .await;
        Err(anyhow!(
            "the client certificate from the kubeconfig's exec plugin has expired; start weir again for a new one"
        ))
    }

    pub fn under(self, mandate: Option<Mandate>) -> Self {
        Self { mandate, ..self }
    }

    /// Waits between requests, unless weir is stopping.
    pub async fn pause(&self, time: Duration) {
        _ = tokio::time::timeout(
            time,
            self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping),
        )
        .await;
    }

    pub fn end_pauses(&self) {
        self.is_stopping.send_replace(true);
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn get(&self, path: &str) -> Result<Value, Failure> {
        json(self.send(Method::GET, path, "application/json", Vec::new()).await?)
    }

    pub async fn get_protobuf(&self, path: &str) -> Result<Vec<u8>, Failure> {
        Ok(self.send(Method::GET, path, PROTOBUF, Vec::new()).await?.as_ref().to_vec())
    }

    pub async fn replace_protobuf(&self, path: &str, object: Vec<u8>) -> Result<(), Failure> {
        self.send(Method::PUT, path, PROTOBUF, object).await.map(drop)
    }

    /// Posts a question that changes nothing.
    pub async fn ask(&self, path: &str, question: &Value) -> Result<Value, Failure> {
        let anyone = self.clone().under(None);
        json(
            anyone
                .send(Method::POST, path, "application/json", question.to_string().into())
                .await?,
        )
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<(), Failure> {
        self.send(Method::PUT, path, "application/json", object.to_string().into()).await.map(drop)
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<(), Failure> {
        self.send(Method::POST, path, "application/json", object.to_string().into()).await.map(drop)
    }

    /// A strategic merge patch, which merges lists such as conditions by their key.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<(), Failure> {
        let media_type = "application/strategic-merge-patch+json";
        self.send(Method::PATCH, path, media_type, patch.to_string().into()).await.map(drop)
    }

    /// A JSON merge patch, for custom resources, which take no strategic one.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<(), Failure> {
        self.send(Method::PATCH, path, "application/merge-patch+json", patch.to_string().into())
            .await
            .map(drop)
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), Failure> {
        self.send(Method::DELETE, path, "application/json", options.to_string().into())
            .await
            .map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> Result<impl AsRef<[u8]> + use<>, Failure> {
        let uri = match self
            .mandate
            .as_ref()
            .filter(|_| method != Method::GET)
            .map(|mandate| mandate.time_left(Instant::now()))
        {
            None => path.to_owned(),
            Some(Some(left)) => format!("{path}?timeout={}ms", left.min(DEADLINE).as_millis()),
            Some(None) => {
                let words = "the lease has not been renewed in time".into();
                return Err(Failure::Deferred { pause: Duration::from_millis(500), words });
            }
        };
        let accepted = if method == Method::GET { media_type } else { "application/json" };
        let request = Request::builder().method(method).uri(uri).header(CONTENT_TYPE, media_type);
        let request = request.header(ACCEPT, accepted).body(body.into());
        let request =
            request.map_err(|error| Failure::Refused { code: 400, words: error.to_string() })?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head, body.collect().await?.to_bytes()))
        };
        match tokio::time::timeout(DEADLINE, exchange).await {
            Ok(Ok((head, body))) if head.status.is_success() => Ok(body),
            Ok(Ok((head, body))) => Err(from_reply(&head, &body)),
            Ok(Err(error)) => Err(from_transport(&error)),
            Err(_) => Err(Failure::Unclear { words: format!("no reply within {DEADLINE:?}") }),
        }
    }
}

fn json(body: impl AsRef<[u8]>) -> Result<Value, Failure> {
    serde_json::from_slice(body.as_ref())
        .map_err(|_| Failure::Unclear { words: "the reply is not JSON".into() })
}

pub fn pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

fn from_reply(head: &http::response::Parts, body: &[u8]) -> Failure {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let words = status["message"].as_str().map_or_else(|| head.status.to_string(), str::to_owned);
    match head.status.as_u16() {
        // 401 is weir's own credentials, which are no reason to move a pod.
        401 | 429 => {
            let seconds =
                head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let pause = Duration::from_secs(seconds.unwrap_or(1).clamp(1, LONGEST_RETRY_AFTER));
            Failure::Deferred { pause, words }
        }
        408 | 499.. => Failure::Unclear { words },
        code => Failure::Refused { code, words },
    }
}

fn from_transport(error: &kube::Error) -> Failure {
    let words = root_cause(error);
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let mut kinds = causes.filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    if kinds.any(|kind| kind == io::ErrorKind::ConnectionRefused) {
        return Failure::Deferred { pause: Duration::from_secs(1), words };
    }
    Failure::Unclear { words }
}
