//! A balancer before the API server that misbehaves on request.
//!
//! It ends TLS, and connects onwards with a new certificate for the client's own user and groups.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::unfold;
use http::{Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use x509_parser::x509::AttributeTypeAndValue;

use crate::api::{Connection, Failure, background_runtime, connect};
use crate::cluster::{API_URL, Cluster};
use crate::host::Host;
use crate::network::API_IP;
use crate::pki::Authority;
use crate::process::{read, write};

type Body = UnsyncBoxBody<Bytes, Failure>;

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub at: Instant,
    pub user: String,
    pub method: String,
    pub uri: String,
    /// 0 until there is an answer.
    pub status: u16,
    /// The size of the reply's body so far.
    pub bytes: usize,
    /// Whether the proxy made this watch expire, or cut this list.
    pub sabotaged: bool,
}

impl Exchange {
    /// Whether this lists or watches all Nodes, as opposed to one.
    fn is_for_peers(&self) -> bool {
        self.method == "GET" && self.uri.starts_with("/api/v1/nodes?") && !self.uri.contains("fieldSelector")
    }

    pub fn is_watch(&self) -> bool {
        self.uri.contains("watch=true") || self.uri.contains("watch=1")
    }

    pub fn is_peer_watch(&self) -> bool {
        self.is_for_peers() && self.is_watch()
    }

    pub fn is_peer_list(&self) -> bool {
        self.is_for_peers() && !self.is_watch()
    }
}

/// Counters name moments: what began before a counter moved is affected, and what begins after is not.
#[derive(Clone, Copy, Default)]
struct Faults {
    frozen: bool,
    watches_frozen: bool,
    throttled: bool,
    lists_cut: bool,
    lists_held: bool,
    cuts: u32,
    drops: u32,
    expiries: u32,
    sickenings: u32,
    sick_status: u16,
    idle_timeout: Option<Duration>,
}

struct Shared {
    authority: Arc<Authority>,
    faults: watch::Sender<Faults>,
    exchanges: Mutex<Vec<Exchange>>,
    /// The users whose next watch of all Nodes, or of one, is to get a 410.
    expired: Mutex<Vec<(String, bool)>>,
    invented_nodes: Mutex<Option<Bytes>>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Starts a proxy on a free port of the API server's addresses. Clients need a certificate.
    pub fn start(cluster: &Cluster) -> Self {
        let runtime = background_runtime();
        let listener = runtime.block_on(TcpListener::bind(("0.0.0.0", 0))).unwrap();
        let url = format!("https://{API_IP}:{}", listener.local_addr().unwrap().port());
        let acceptor = TlsAcceptor::from(cluster.authority.server_tls());
        let shared = Arc::new(Shared {
            authority: cluster.authority.clone(),
            faults: watch::Sender::default(),
            exchanges: Mutex::default(),
            expired: Mutex::default(),
            invented_nodes: Mutex::default(),
        });
        let proxy = Self { url, shared: shared.clone() };
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (shared, acceptor) = (shared.clone(), acceptor.clone());
                tokio::spawn(async move { shared.under_faults(shared.serve(acceptor, stream)).await });
            }
        });
        proxy
    }

    /// Points the kubeconfig at `path` to this proxy, and returns the path.
    pub fn redirect(&self, path: &str) -> String {
        write(path, read(path).replace(API_URL, &self.url))
    }

    /// As [`Cluster::enroll`], through this proxy.
    pub fn enroll(&self, cluster: &Cluster, host: &Host) -> String {
        self.redirect(&cluster.enroll(host))
    }

    /// While on, connections are accepted and nothing moves on any.
    pub fn freeze(&self, on: bool) {
        self.shared.faults.send_modify(|faults| faults.frozen = on);
    }

    /// While on, watches deliver nothing. Other requests pass.
    pub fn freeze_watches(&self, on: bool) {
        self.shared.faults.send_modify(|faults| faults.watches_frozen = on);
    }

    /// While on, lists of Nodes wait for their answer. Other requests pass.
    pub fn hold_lists(&self, on: bool) {
        self.shared.faults.send_modify(|faults| faults.lists_held = on);
    }

    /// While on, every new request gets a 429 with `Retry-After: 1`.
    pub fn throttle(&self, on: bool) {
        self.shared.faults.send_modify(|faults| faults.throttled = on);
    }

    /// While on, the last page of each list of all Nodes breaks off halfway.
    pub fn cut_lists(&self, on: bool) {
        self.shared.faults.send_modify(|faults| faults.lists_cut = on);
    }

    /// From now on, a watch that has been silent for this long is cut.
    pub fn cut_idle_watches(&self, after: Duration) {
        self.shared.faults.send_modify(|faults| faults.idle_timeout = Some(after));
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// Never serves the open connections again, and leaves them open. Unlike [`crate::Network::drop_connections`],
    /// the kernel still answers keepalives.
    pub fn drop_connections(&self) {
        self.shared.faults.send_modify(|faults| faults.drops += 1);
    }

    /// Ends every open watch, and resumes it from a version so old that the API server itself answers 410.
    pub fn expire_watches(&self) {
        self.shared.faults.send_modify(|faults| faults.expiries += 1);
    }

    /// The backend of the open connections falls sick for good: their requests get this status, and their watches fall
    /// silent. New connections are sound.
    pub fn sicken(&self, status: u16) {
        self.shared
            .faults
            .send_modify(|faults| (faults.sickenings, faults.sick_status) = (faults.sickenings + 1, status));
    }

    /// Answers every request about Nodes with these bytes.
    pub fn invent_nodes(&self, reply: Option<Vec<u8>>) {
        *self.shared.invented_nodes.lock().unwrap() = reply.map(Bytes::from);
    }

    /// Every request so far, oldest first.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.shared.exchanges.lock().unwrap().clone()
    }
}

impl Shared {
    /// Drives a connection only while no fault forbids it.
    async fn under_faults(&self, connection: impl Future) {
        let mut connection = pin!(connection);
        let mut changes = self.faults.subscribe();
        let before = *changes.borrow();
        loop {
            let now = *changes.borrow_and_update();
            if now.cuts != before.cuts {
                return;
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = &mut connection, if !now.frozen && now.drops == before.drops => return,
            }
        }
    }

    async fn serve(self: &Arc<Self>, acceptor: TlsAcceptor, stream: TcpStream) -> Result<(), Failure> {
        stream.set_nodelay(true)?;
        let stream = acceptor.accept(stream).await?;
        let der = stream.get_ref().1.peer_certificates().ok_or("no certificate")?[0].to_vec();
        let subject = x509_parser::parse_x509_certificate(&der)?.1.tbs_certificate.subject;
        let text = |attribute: &AttributeTypeAndValue| attribute.as_str().unwrap().to_owned();
        let user = subject.iter_common_name().map(text).next().ok_or("no user")?;
        let groups: Vec<_> = subject.iter_organization().map(text).collect();
        let tls = self.authority.client_tls(&user, &groups.iter().map(String::as_str).collect::<Vec<_>>());
        let upstream = tokio::sync::Mutex::new(connect(tls).await?);
        let backend = self.faults.borrow().sickenings;
        let service = service_fn(|request| self.answer(&user, backend, &upstream, request));
        Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn answer(
        self: &Arc<Self>,
        user: &str,
        backend: u32,
        upstream: &tokio::sync::Mutex<Connection>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let faults = *self.faults.borrow();
        let (mut head, body) = request.into_parts();
        let body = Full::new(body.collect().await?.to_bytes());
        let (method, uri) = (head.method.to_string(), head.uri.to_string());
        let exchange =
            Exchange { at: Instant::now(), user: user.into(), method, uri, status: 0, bytes: 0, sabotaged: false };
        let index = {
            let mut exchanges = self.exchanges.lock().unwrap();
            exchanges.push(exchange.clone());
            exchanges.len() - 1
        };
        if faults.throttled {
            self.note(index, |exchange| exchange.status = 429);
            return Ok(too_many_requests());
        }
        if faults.sickenings != backend {
            self.note(index, |exchange| exchange.status = faults.sick_status);
            return Ok(sick(faults.sick_status));
        }
        if exchange.uri.starts_with("/api/v1/nodes?") && !exchange.is_watch() {
            self.faults.subscribe().wait_for(|faults| !faults.lists_held).await?;
        }
        let invented = self.invented_nodes.lock().unwrap().clone();
        if let Some(reply) = invented.filter(|_| exchange.uri.starts_with("/api/v1/nodes")) {
            return Ok(Response::new(whole(reply)));
        }
        // A watch that was ended here has closed this connection, and the next watch must not spend its 410 on that.
        let mut upstream = upstream.lock().await;
        upstream.ready().await?;
        let watcher = (exchange.user.clone(), exchange.is_for_peers());
        if exchange.is_watch() && self.expired.lock().unwrap().extract_if(.., |other| *other == watcher).count() > 0 {
            // The first of two values counts.
            head.uri = exchange.uri.replacen('?', "?resourceVersion=1&", 1).parse()?;
            self.note(index, |exchange| exchange.sabotaged = true);
        }
        let (head, body) = upstream.send_request(Request::from_parts(head, body)).await?.into_parts();
        self.note(index, |exchange| exchange.status = head.status.as_u16());
        if exchange.is_watch() && head.status.is_success() {
            return Ok(Response::from_parts(head, self.relay_watch(index, watcher, faults, body)));
        }
        let mut body = body.collect().await?.to_bytes();
        let mut response = Response::from_parts(head, ());
        if faults.lists_cut && exchange.is_peer_list() && is_last_page(&body) {
            body.truncate(body.len() / 2);
            response.headers_mut().remove(header::CONTENT_LENGTH);
            self.note(index, |exchange| (exchange.sabotaged, exchange.bytes) = (true, body.len()));
            return Ok(response.map(|()| broken_off(body)));
        }
        self.note(index, |exchange| exchange.bytes = body.len());
        Ok(response.map(|()| whole(body)))
    }

    fn note(&self, index: usize, change: impl FnOnce(&mut Exchange)) {
        change(&mut self.exchanges.lock().unwrap()[index]);
    }

    fn relay_watch(self: &Arc<Self>, index: usize, watcher: (String, bool), before: Faults, body: Incoming) -> Body {
        let frames = unfold((self.clone(), watcher, body), move |(shared, watcher, mut body)| async move {
            let mut changes = shared.faults.subscribe();
            let frame = loop {
                let now = *changes.borrow_and_update();
                if now.expiries != before.expiries {
                    shared.expired.lock().unwrap().push(watcher);
                    return None;
                }
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = tokio::time::sleep(now.idle_timeout.unwrap_or_default()), if now.idle_timeout.is_some() => {
                        break Err("idle".into());
                    }
                    frame = body.frame(), if !now.watches_frozen && now.sickenings == before.sickenings => break frame?.map_err(Failure::from),
                }
            };
            let size = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
            shared.note(index, |exchange| exchange.bytes += size);
            Some((frame, (shared, watcher, body)))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

/// A page that has a successor begins with a token, which is base64 of `{"v":"meta.k8s.io/v1"`, in any encoding.
fn is_last_page(page: &[u8]) -> bool {
    !String::from_utf8_lossy(&page[..page.len().min(400)]).contains("eyJ2IjoibWV0YS5rOHMuaW8vdjEi")
}

fn whole(body: Bytes) -> Body {
    Full::new(body).map_err(Failure::from).boxed_unsync()
}

fn broken_off(first_half: Bytes) -> Body {
    let frames = unfold(Some(first_half), |left| async {
        let Some(bytes) = left else {
            // The first half must leave before the connection breaks.
            tokio::time::sleep(Duration::from_millis(50)).await;
            return Some((Err("cut".into()), None));
        };
        Some((Ok(Frame::data(bytes)), None))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn sick(code: u16) -> Response<Body> {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "etcdserver: no leader"});
    let head = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    head.body(whole(status.to_string().into())).unwrap()
}

fn too_many_requests() -> Response<Body> {
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 429, "reason": "TooManyRequests",
        "message": "Too many requests, please try again later.", "details": {"retryAfterSeconds": 1},
    });
    let head = Response::builder().status(429).header(header::RETRY_AFTER, 1);
    head.header(header::CONTENT_TYPE, "application/json").body(whole(status.to_string().into())).unwrap()
}
