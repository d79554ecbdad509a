//! A relay on loopback that delays all bytes in both directions, as the way to a managed API server does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// How many reads may be on their way, for each connection and direction.
const MOST_CHUNKS: usize = 1024;

/// It relays until it is dropped.
pub struct Delay {
    pub port: u16,
    bytes: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
}

impl Delay {
    /// Adds `round_trip` to each exchange with a port on loopback.
    pub async fn start(target: u16, round_trip: Duration) -> Result<Self> {
        let (listener, mut tasks) = (TcpListener::bind("127.0.0.1:0").await?, JoinSet::new());
        let port = listener.local_addr()?.port();
        let bytes = Arc::<AtomicUsize>::default();
        let count = bytes.clone();
        tasks.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)).await else { continue };
                _ = (client.set_nodelay(true), server.set_nodelay(true));
                let (client, server) = (client.into_split(), server.into_split());
                relays.spawn(relay(client.0, server.1, round_trip / 2, count.clone()));
                relays.spawn(relay(server.0, client.1, round_trip / 2, count.clone()));
            }
        });
        Ok(Self { port, bytes, _tasks: tasks })
    }

    /// How many bytes have passed, in both directions together.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}

async fn relay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    bytes: Arc<AtomicUsize>,
) {
    let (chunks, mut under_way) = mpsc::channel(MOST_CHUNKS);
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await
            && chunks.send((Instant::now() + delay, buffer[..length].to_vec())).await.is_ok()
        {
        }
    };
    let write = async move {
        while let Some((due, chunk)) = under_way.recv().await {
            tokio::time::sleep_until(due).await;
            bytes.fetch_add(chunk.len(), Ordering::Relaxed);
            if to.write_all(&chunk).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(read, write);
}
