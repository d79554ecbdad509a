//! A proxy on loopback between weir and the API server, which delays, fails and garbles on request.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::api::Api;
use crate::control_plane::{ControlPlane, write_kubeconfig};

/// Only a soak makes more, and it does not count them.
const MOST_REQUESTS: usize = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this status, and does not pass the request on.
    Status(u16),
    /// Passes the request on, then breaks the connection instead of answering.
    LoseReply,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    api: Api,
    script: Mutex<Script>,
    /// Replies and events are held back while their URI contains this.
    held: watch::Sender<Option<String>>,
    /// Each change ends all open watches with 410 Gone.
    expiries: watch::Sender<()>,
}

#[derive(Default)]
struct Script {
    faults: VecDeque<(String, Fault)>,
    /// How often watches have been hung. One that is older than the last time stays silent.
    hangs: usize,
    detours: Vec<(String, String)>,
    garbles: Vec<(String, String)>,
    requests: Vec<String>,
}

impl Proxy {
    pub async fn start(control_plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let kubeconfig = control_plane.file(&format!("kubeconfig-{}", address.port()));
        write_kubeconfig(&kubeconfig, json!({"server": format!("http://{address}")}), json!({}))?;
        let shared = Arc::new(Shared {
            api: control_plane.account.clone(),
            script: Mutex::default(),
            held: watch::Sender::new(None),
            expiries: watch::Sender::new(()),
        });
        let routes = axum::Router::new().fallback(handle).with_state(shared.clone());
        let server = tokio::spawn(async { _ = axum::serve(listener, routes).await });
        Ok(Self { kubeconfig, shared, server })
    }

    /// The next request whose URI contains `part` meets this fault. Faults queue up.
    pub fn fail_next(&self, part: &str, fault: Fault) {
        self.shared.script().faults.push_back((part.into(), fault));
    }

    /// Drops the faults that no request has met.
    pub fn clear_faults(&self) {
        self.shared.script().faults.clear();
    }

    /// Holds back the replies and watch events of URIs that contain `part`.
    pub fn hold(&self, part: &str) {
        self.shared.held.send_replace(Some(part.into()));
    }

    pub fn release(&self) {
        self.shared.held.send_replace(None);
    }

    /// Ends the open watches as a compaction does. Events that were held back are lost.
    pub fn expire_watches(&self) {
        self.shared.expiries.send_replace(());
    }

    /// The open watches stay open and never say anything again.
    pub fn hang_watches(&self) {
        self.shared.script().hangs += 1;
    }

    /// Replaces text in the URIs of requests, and back in all that the API server says.
    pub fn detour(&self, from: &str, to: &str) {
        self.shared.script().detours.push((from.into(), to.into()));
        self.garble(to, from);
    }

    /// Replaces text in all that the API server says.
    pub fn garble(&self, from: &str, to: &str) {
        self.shared.script().garbles.push((from.into(), to.into()));
    }

    /// How many requests so far had `part` in their `METHOD URI`.
    pub fn requests(&self, part: &str) -> usize {
        self.shared.script().requests.iter().filter(|request| request.contains(part)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Lets a line through once its URI is not held.
    async fn pass(&self, uri: &str, line: String) -> String {
        let is_free = |held: &Option<String>| held.as_ref().is_none_or(|part| !uri.contains(part));
        _ = self.held.subscribe().wait_for(is_free).await;
        self.script().garbles.iter().fold(line, |line, (from, to)| line.replace(from, to)) + "\n"
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let failed =
        |error: anyhow::Error| (StatusCode::BAD_GATEWAY, error.to_string()).into_response();
    forward(shared, request).await.unwrap_or_else(failed)
}

async fn forward(shared: Arc<Shared>, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let uri = head.uri.to_string();
    let fault = {
        let mut script = shared.script();
        if script.requests.len() == MOST_REQUESTS {
            script.requests.clear();
        }
        script.requests.push(format!("{} {uri}", head.method));
        let index = script.faults.iter().position(|(part, _)| uri.contains(part));
        index.and_then(|index| script.faults.remove(index)).map(|(_, fault)| fault)
    };
    if let Some(Fault::Status(code)) = fault {
        let status = json!({"kind": "Status", "code": code, "message": format!("injected {code}")});
        return Ok((StatusCode::from_u16(code)?, [("retry-after", "1")], status.to_string())
            .into_response());
    }

    head.headers.remove("host");
    // Replies are passed on as lines of text.
    head.headers.remove("accept-encoding");
    head.uri = shared
        .script()
        .detours
        .iter()
        .fold(uri.clone(), |uri, (from, to)| uri.replace(from, to))
        .parse()?;
    let mut expiries = shared.expiries.subscribe();
    let request = http::Request::from_parts(head, to_bytes(body, 1 << 22).await?.to_vec().into());
    let (head, body) = shared.api.client.send(request).await?.into_parts();
    if let Some(Fault::LoseReply) = fault {
        let broken = stream::iter([Err::<String, _>(io::Error::other("lost"))]);
        return Ok(Body::from_stream(broken).into_response());
    }

    let is_watch = uri.contains("watch=true");
    let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines();
    let hangs = shared.script().hangs;
    let silence = move |shared: Arc<Shared>| async move {
        if shared.script().hangs > hangs {
            std::future::pending::<()>().await;
        }
    };
    let ending = stream::once(silence(shared.clone())).filter_map(async |()| None);
    let lines = lines.and_then(move |line| {
        let (shared, uri) = (shared.clone(), uri.clone());
        async move {
            if uri.contains("watch=true") {
                silence(shared.clone()).await;
            }
            Ok(shared.pass(&uri, line).await)
        }
    });
    if !is_watch {
        let body: String = lines.try_collect().await?;
        return Ok((head.status, body).into_response());
    }
    let expiry = expiries.clone();
    let gone = stream::once(async move { expiry.has_changed().unwrap_or(false) }).filter_map(
        async |expired| {
            let status = r#"{"kind":"Status","status":"Failure","reason":"Expired","code":410}"#;
            expired.then(|| Ok(format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n")))
        },
    );
    let events =
        lines.chain(ending).take_until(async move { expiries.changed().await }).chain(gone);
    Ok((head.status, Body::from_stream(events)).into_response())
}
