//! `/metrics`, `/healthz` and `/readyz`, with every request bounded in size, time and number.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::failure::Failure;
use crate::base::text::printable;
use crate::health::Health;

const CONNECTIONS: usize = 32;
const REQUEST_BYTES: usize = 8192;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(3);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| {
        format!("cannot listen on --metrics-address {address}: {error}; choose a free port on a local address")
    })
}

pub async fn serve(listener: TcpListener, health: Rc<Health>) -> Result<(), Failure> {
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(CONNECTION_DEADLINE).await;
            continue;
        };
        let health = health.clone();
        tokio::task::spawn_local(async move {
            let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &health))));
            let mut server = http1::Builder::new();
            server.keep_alive(false).max_buf_size(REQUEST_BYTES).header_read_timeout(None);
            timeout(CONNECTION_DEADLINE, server.serve_connection(TokioIo::new(stream), service)).await.ok();
            drop(slot);
        });
    }
    Ok(())
}

fn respond<B>(request: &Request<B>, health: &Health) -> Response<String> {
    let verdict = |obstacles: String| {
        if obstacles.is_empty() {
            (StatusCode::OK, PLAIN, "ok\n".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, PLAIN, obstacles)
        }
    };
    let (status, media_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET\n".to_owned())
        }
        "/metrics" => {
            (StatusCode::OK, OPEN_METRICS, health.metrics.encode(health.obstacles().is_empty()).unwrap_or_default())
        }
        "/healthz" => verdict(
            health.stuck_loop(Instant::now()).map(|name| format!("the loop for {name} is stuck\n")).unwrap_or_default(),
        ),
        "/readyz" => verdict(health.obstacles().iter().map(|concern| printable(&concern.message) + "\n").collect()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
