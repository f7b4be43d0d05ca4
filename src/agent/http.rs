//! `/metrics`, `/healthz` and `/readyz`, with every request bounded in size, time and number.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::base::failure::Failure;
use crate::base::text::printable;
use crate::health::Health;

const CONNECTIONS: usize = 32;
/// With more than [`CONNECTIONS`], the oldest is closed once it has had this long to send its request.
const SHORTEST_TURN: Duration = Duration::from_millis(25);
/// A caller that finds the kernel's queue full tries again only after a second.
const BACKLOG: u32 = 1024;
const REQUEST_BYTES: usize = 8192;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(3);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let listener = socket.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    });
    listener.map_err(|error| {
        format!("cannot listen on --metrics-address {address}: {error}; choose a free port on a local address")
    })
}

pub async fn serve(listener: Rc<TcpListener>, health: Rc<Health>) -> Result<(), Failure> {
    let mut open: VecDeque<(Instant, JoinHandle<()>)> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(SHORTEST_TURN).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        // Idle connections must not keep a liveness probe waiting.
        if open.len() >= CONNECTIONS
            && let Some((accepted, mut oldest)) = open.pop_front()
        {
            timeout_at(accepted + SHORTEST_TURN, &mut oldest).await.ok();
            oldest.abort();
        }
        open.push_back((Instant::now(), spawn_local(answer(stream, health.clone()))));
    }
}

async fn answer(stream: TcpStream, health: Rc<Health>) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &health))));
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(REQUEST_BYTES).header_read_timeout(None);
    timeout(CONNECTION_DEADLINE, server.serve_connection(TokioIo::new(stream), service)).await.ok();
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
