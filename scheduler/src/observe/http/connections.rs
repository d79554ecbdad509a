//! Serves routes on a listener, with limits so that idle clients can use up neither file descriptors nor memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// How long a client may take to send a request's headers, which also limits the idle time between requests.
const SILENCE: Duration = Duration::from_secs(10);
/// Beyond this the oldest connection is closed, so that a new probe is always answered.
const MOST_CONNECTIONS: usize = 128;

pub async fn serve(mut listener: TcpListener, routes: Router) -> Infallible {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            _ = oldest.await;
        }
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(SILENCE);
        open.push_back(tokio::spawn(
            server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone())),
        ));
    }
}
