//! Accepting connections, and closing those that say nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::handler::Handler;
use gateway_base::platform;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Server, auth};

/// For the whole head of a request, and so also for an idle connection to send its next.
const HEADER_TIMEOUT: Duration = Duration::from_mins(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Serves until `closed` fires and the responses that are under way have been sent.
pub async fn serve(listener: TcpListener, server: Arc<Server>, closed: CancellationToken) {
    let connections = TaskTracker::new();
    let mut has_warned = false;
    while let Some(accepted) = closed.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                has_warned = false;
                connections.spawn(serve_one(stream, server.clone(), closed.clone()));
            }
            Err(error) if platform::is_out_of_descriptors(&error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot accept connections: {error}. Raise `ulimit -n`.");
                }
                sleep(ACCEPT_RETRY_DELAY).await;
            }
            Err(error) => {
                tracing::debug!("a connection failed before it was accepted: {error}");
                sleep(Duration::from_millis(1)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_one(stream: TcpStream, server: Arc<Server>, closed: CancellationToken) {
    let _ = stream.set_nodelay(true);
    platform::limit_stalls(&stream);
    // With so few paths, a router and its middleware would only add boxes to each call.
    let service = TowerToHyperService::new(auth::check.with_state(server));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
