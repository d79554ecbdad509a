//! The listener of the page and of `/api/v1/`. They name pods of every namespace, so it is not that
//! of the metrics. It has a thread of its own, so that no reader holds up a round or a bind.

use std::net::{IpAddr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::Response;
use tokio::sync::oneshot;

use super::site::Site;
use super::{json, page};

const USUAL_ADDRESS: &str = "127.0.0.1:9348";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Starts the server on `address`, or else on the usual one or a free port. Returns where it listens, and a channel
/// that says why it has stopped.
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
        .layer(middleware::from_fn_with_state(site.clone(), renew_forecasts))
        .with_state(site)
        .layer(middleware::map_response(guard));
    if address.ip().is_loopback() {
        routes = routes.layer(middleware::from_fn(local_only));
    }
    let (runtime, (ended, ends)) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, oneshot::channel());
    let serving = async {
        match super::connections::serve(tokio::net::TcpListener::from_std(listener)?, routes).await {}
    };
    std::thread::Builder::new()
        .name("page".into())
        .spawn(move || _ = ended.send(runtime.block_on(serving)))?;
    Ok((address, ends))
}

async fn renew_forecasts(State(site): State<Site>, request: Request, next: Next) -> Response {
    let path = request.uri().path().trim_start_matches("/api/v1");
    let shows_times = ["/waiting", "/gangs", "/jobs", "/timeline", "/search", "/queues/"];
    if shows_times.iter().any(|start| path.starts_with(start)) {
        site.view().forecasts.clone().renew().await;
    }
    next.run(request).await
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

/// Refuses other hosts than loopback, against DNS rebinding: a site can point its name at loopback, but the `Host`
/// header still has that name.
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
