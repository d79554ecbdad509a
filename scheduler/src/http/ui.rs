//! The listener of the page and of `/api/v1/`. They name pods of every namespace, so it is not that
//! of the metrics. It has a thread of its own, so that no reader holds up a round or a bind.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::Response;
use serde::Deserialize;
use tokio::sync::{oneshot, watch};

use super::{json, page};
use crate::health::History;
use crate::view::View;

const USUAL_ADDRESS: &str = "127.0.0.1:9348";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 500;

#[derive(Clone)]
pub struct Site {
    pub views: watch::Receiver<Arc<View>>,
    pub history: Arc<History>,
}

impl Site {
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }
}

/// Which part of a list is wanted.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Window {
    pub q: String,
    pub cause: String,
    pub offset: usize,
    limit: Option<usize>,
    /// No address leads to the rest.
    #[serde(skip)]
    pub is_fixed: bool,
}

impl Window {
    pub fn fixed(limit: usize) -> Self {
        Self { limit: Some(limit), is_fixed: true, ..Self::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE)
    }

    /// Those in the window, and how many there are in all.
    pub fn cut<T>(&self, items: impl Iterator<Item = T>) -> (Vec<T>, usize) {
        let (mut kept, mut total) = (Vec::new(), 0);
        for item in items {
            kept.extend((total >= self.offset && kept.len() < self.limit()).then_some(item));
            total += 1;
        }
        (kept, total)
    }
}

/// Without an address it takes the usual one, or else a free port. Returns where it listens, and
/// where it says why it has stopped.
pub fn serve(
    address: Option<SocketAddr>,
    site: Site,
) -> Result<(SocketAddr, oneshot::Receiver<std::io::Result<()>>)> {
    let listener = match address {
        Some(address) => {
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?
        }
        None => TcpListener::bind(USUAL_ADDRESS).or_else(|_| TcpListener::bind("127.0.0.1:0"))?,
    };
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let mut routes = json::routes()
        .merge(page::routes())
        .with_state(site)
        .layer(middleware::map_response(guard));
    if address.ip().is_loopback() {
        routes = routes.layer(middleware::from_fn(local_only));
    }
    let (runtime, (ended, ends)) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, oneshot::channel());
    let serving = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    std::thread::Builder::new()
        .name("page".into())
        .spawn(move || _ = ended.send(runtime.block_on(serving)))?;
    Ok((address, ends))
}

async fn guard(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A web page can point its own name at loopback, but cannot hide that name.
async fn local_only(request: Request, next: Next) -> Response {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if host.is_some_and(|host| is_local(host.host())) {
        return next.run(request).await;
    }
    json::error(StatusCode::FORBIDDEN, "use localhost or a loopback address")
}
