//! An API server in memory, for tests of loops under paused time. It holds Nodes and one Lease.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::client::Body;
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::client::Api;
use super::wire;
use crate::health::Health;

/// A real server sends a bookmark this long before a watch ends, if it sends any.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Version,
    List,
    Watch,
    GetNode,
    CreateNode,
    PatchNode,
    PatchStatus,
    GetLease,
    CreateLease,
    PatchLease,
    CreateEvent,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub call: Call,
    pub at: Instant,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
type Script = Box<dyn FnMut(&Received) -> Option<u16> + Send>;

#[derive(Default)]
struct Store {
    nodes: BTreeMap<String, Value>,
    lease: Option<Value>,
    /// Every event so far. The resource version is their count.
    history: Vec<Bytes>,
    /// Each object carries the count at its last write, as a real one carries the time.
    restores: u64,
    watches: Vec<mpsc::UnboundedSender<Bytes>>,
    /// Open, but sent nothing.
    frozen: Vec<mpsc::UnboundedSender<Bytes>>,
    sends_bookmarks: bool,
    cuts_after: Option<Duration>,
    delay: Duration,
    script: Option<Script>,
    received: Vec<Received>,
}

#[derive(Clone, Default)]
pub struct FakeServer(Arc<Mutex<Store>>);

impl FakeServer {
    fn store(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap()
    }

    pub fn api(&self, health: &Rc<Health>) -> Rc<Api> {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        Rc::new(Api::scripted(kube::Client::new(service, "default"), health.clone()))
    }

    /// From now on, a request for which `script` gives a status is refused with it.
    pub fn refuse(&self, script: impl FnMut(&Received) -> Option<u16> + Send + 'static) {
        self.store().script = Some(Box::new(script));
    }

    /// From now on each request waits this long, and is lost if its client gives up.
    pub fn slow_down(&self, delay: Duration) {
        self.store().delay = delay;
    }

    pub fn stop_refusing(&self) {
        self.store().script = None;
    }

    /// The requests since the last time that they were taken.
    pub fn take_requests(&self) -> Vec<Received> {
        std::mem::take(&mut self.store().received)
    }

    pub fn node(&self, name: &str) -> Option<Value> {
        self.store().nodes.get(name).cloned()
    }

    pub fn lease(&self) -> Option<Value> {
        self.store().lease.clone()
    }

    /// As another machine would.
    pub fn renew_lease(&self) {
        let time = k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(Timestamp::now());
        self.store().put_lease(json!({"spec": {"renewTime": time}}));
    }

    /// Creates or replaces a Node, as another client would.
    pub fn put_node(&self, node: Value) {
        self.store().put(node);
    }

    pub fn delete_node(&self, name: &str) {
        let mut store = self.store();
        if let Some(node) = store.nodes.remove(name) {
            store.announce("DELETED", name, node["metadata"]["generation"].as_u64().unwrap());
        }
    }

    /// Returns a function that puts the Nodes back as they are now, and ends the open watches.
    pub fn back_up(&self) -> impl FnOnce() + use<> {
        let (server, nodes) = (self.clone(), self.store().nodes.clone());
        let changes = self.store().history.len();
        move || {
            let mut store = server.store();
            store.nodes = nodes;
            store.history.truncate(changes);
            store.restores += 1;
            store.watches.clear();
        }
    }

    /// Moves the resource version on, as writes of other kinds of object do.
    pub fn write_filler(&self, count: usize) {
        self.store().history.extend(vec![Bytes::new(); count]);
    }

    /// The open watches send nothing more, and never end.
    pub fn freeze_watches(&self) {
        let store = &mut *self.store();
        store.frozen.append(&mut store.watches);
    }

    /// Kubernetes promises none, so there are none until this is called.
    pub fn send_bookmarks(&self) {
        self.store().sends_bookmarks = true;
    }

    /// Later watches break at this age, as behind a proxy with a timeout.
    pub fn cut_watches_after(&self, age: Duration) {
        self.store().cuts_after = Some(age);
    }

    /// Ends each open watch with an error event.
    pub fn fail_watches(&self, code: i32) {
        let status = wire::Status { message: "scripted".to_owned(), code };
        for watch in self.store().watches.drain(..) {
            watch.send(event("ERROR", &status.encode_to_vec())).ok();
        }
    }

    async fn serve(self, request: Request<Body>) -> Result<Reply, Infallible> {
        let (mut head, body) = request.into_parts();
        // Dropping the extensions tells the client that it has a connection.
        head.extensions.clear();
        let delay = self.store().delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let pairs = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let query: BTreeMap<String, String> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let path: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let (call, name) = match (head.method.as_str(), path.as_slice()) {
            ("GET", ["version"]) => (Call::Version, ""),
            ("GET", [.., "nodes"]) if query.contains_key("watch") => (Call::Watch, ""),
            ("GET", [.., "nodes"]) => (Call::List, ""),
            ("POST", [.., "nodes"]) => (Call::CreateNode, ""),
            ("GET", [.., "nodes", name]) => (Call::GetNode, *name),
            ("PATCH", [.., "nodes", name]) => (Call::PatchNode, *name),
            ("PATCH", [.., "nodes", name, "status"]) => (Call::PatchStatus, *name),
            ("GET", [.., "leases", name]) => (Call::GetLease, *name),
            ("POST", [.., "leases"]) => (Call::CreateLease, ""),
            ("PATCH", [.., "leases", name]) => (Call::PatchLease, *name),
            ("POST", [.., "events"]) => (Call::CreateEvent, ""),
            other => panic!("unexpected request {other:?}"),
        };
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let request = Received { call, at: Instant::now(), query, body };

        let mut store = self.store();
        store.received.push(request.clone());
        if let Some(code) = store.script.as_mut().and_then(|script| script(&request)) {
            return Ok(refusal(code));
        }
        Ok(match call {
            Call::Version => found(Some(&json!({"gitVersion": "v1.34.3"}))),
            Call::List => store.page(&request),
            Call::Watch => self.open_watch(&mut store, &request),
            Call::GetNode => found(store.nodes.get(name)),
            Call::CreateNode => store.create(request.body),
            Call::PatchNode | Call::PatchStatus => store.patch(name, request.body),
            Call::PatchLease if store.lease.is_none() => refusal(404),
            Call::CreateLease if store.lease.is_some() => refusal(409),
            Call::CreateLease | Call::PatchLease => store.put_lease(request.body),
            Call::GetLease => found(store.lease.as_ref()),
            Call::CreateEvent => found(Some(&request.body)),
        })
    }

    fn open_watch(&self, store: &mut Store, request: &Received) -> Reply {
        let (watch, mut frames) = mpsc::unbounded_channel();
        let position: usize = request.query["resourceVersion"].parse().unwrap();
        for missed in store.history.iter().skip(position) {
            watch.send(missed.clone()).unwrap();
        }
        let lifetime = Duration::from_secs(request.query["timeoutSeconds"].parse().unwrap());
        tokio::spawn(self.clone().end_watch(watch.downgrade(), lifetime));
        store.watches.push(watch);
        let stream = futures_util::stream::poll_fn(move |context| {
            frames.poll_recv(context).map(|frame| frame.map(|bytes| Ok(Frame::data(bytes))))
        });
        Response::new(StreamBody::new(stream).boxed_unsync())
    }

    async fn end_watch(self, watch: mpsc::WeakUnboundedSender<Bytes>, lifetime: Duration) {
        let is_it = |open: &mpsc::UnboundedSender<Bytes>| watch.upgrade().is_some_and(|it| it.same_channel(open));
        let cut = self.store().cuts_after.filter(|age| *age < lifetime);
        if cut.is_none() {
            sleep(lifetime - LAST_BOOKMARK).await;
            let store = self.store();
            for open in store.watches.iter().filter(|open| store.sends_bookmarks && is_it(open)) {
                open.send(event("BOOKMARK", &encode_node("", store.history.len(), 0))).ok();
            }
        }
        sleep(cut.unwrap_or(LAST_BOOKMARK)).await;
        self.store().watches.retain(|open| !is_it(open));
    }
}

impl Store {
    fn announce(&mut self, kind: &str, name: &str, restores: u64) {
        let frame = event(kind, &encode_node(name, self.history.len() + 1, restores));
        self.history.push(frame.clone());
        self.watches.retain(|watch| watch.send(frame.clone()).is_ok());
    }

    fn put(&mut self, mut node: Value) -> Reply {
        let name = node["metadata"]["name"].as_str().unwrap().to_owned();
        self.announce(if self.nodes.contains_key(&name) { "MODIFIED" } else { "ADDED" }, &name, self.restores);
        node["metadata"]["resourceVersion"] = json!(self.history.len().to_string());
        node["metadata"]["generation"] = json!(self.restores);
        self.nodes.insert(name.clone(), node);
        found(self.nodes.get(&name))
    }

    fn put_lease(&mut self, mut lease: Value) -> Reply {
        let present = self.lease.as_ref().and_then(|lease| lease["metadata"]["resourceVersion"].as_str());
        if lease["metadata"]["resourceVersion"].as_str().is_some_and(|expected| Some(expected) != present) {
            return refusal(409);
        }
        let next = present.map_or(0, |version| version.parse::<u64>().unwrap() + 1);
        lease["metadata"]["resourceVersion"] = json!(next.to_string());
        found(Some(self.lease.insert(lease)))
    }

    fn create(&mut self, mut node: Value) -> Reply {
        if self.nodes.contains_key(node["metadata"]["name"].as_str().unwrap()) {
            return refusal(409);
        }
        node["metadata"]["uid"] = json!(format!("uid-{}", self.history.len()));
        self.put(node)
    }

    /// Lists are replaced whole, which is enough while the agent is the only writer of conditions.
    fn patch(&mut self, name: &str, mut patch: Value) -> Reply {
        let Some(mut node) = self.nodes.get(name).cloned() else { return refusal(404) };
        let expected = &patch["metadata"]["resourceVersion"];
        if !expected.is_null() && *expected != node["metadata"]["resourceVersion"] {
            return refusal(409);
        }
        // Paused time leaves the wall clock behind, so each heartbeat is given a second of its own.
        if let Some(Value::Array(conditions)) = patch.pointer_mut("/status/conditions") {
            for condition in conditions {
                condition["lastHeartbeatTime"] =
                    json!(Time(Timestamp::now() + Duration::from_secs(self.history.len() as u64)));
            }
        }
        merge(&mut node, patch);
        self.put(node)
    }

    fn page(&self, request: &Received) -> Reply {
        let start: usize = request.query.get("continue").map_or(0, |token| token.parse().unwrap());
        let limit: usize = request.query["limit"].parse().unwrap();
        let mut metadata = field(2, self.history.len().to_string().as_bytes());
        let only = request.query.get("fieldSelector").and_then(|field| field.strip_prefix("metadata.name%3D"));
        let nodes = Vec::from_iter(self.nodes.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)));
        if start + limit < nodes.len() {
            prost::encoding::int64::encode(4, &((nodes.len() - start - limit) as i64), &mut metadata);
            metadata.extend(field(3, (start + limit).to_string().as_bytes()));
        }
        let mut list = field(1, &metadata);
        for (name, node) in nodes.into_iter().skip(start).take(limit) {
            let version = node["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
            list.extend(field(2, &encode_node(name, version, node["metadata"]["generation"].as_u64().unwrap())));
        }
        reply(200, envelope(&list))
    }
}

/// A JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *target = patch;
        return;
    };
    for (key, value) in fields {
        merge(&mut target[&key], value);
        if target[&key].is_null() {
            target.as_object_mut().unwrap().remove(&key);
        }
    }
}

fn reply(code: u16, body: Vec<u8>) -> Reply {
    Response::builder().status(code).body(Full::from(body).boxed_unsync()).unwrap()
}

fn found(object: Option<&Value>) -> Reply {
    match object {
        Some(object) => reply(200, object.to_string().into_bytes()),
        None => refusal(404),
    }
}

fn refusal(code: u16) -> Reply {
    reply(code, json!({"kind": "Status", "message": "scripted", "code": code}).to_string().into_bytes())
}

/// A length-delimited protobuf field.
pub fn field(tag: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_key(tag.into(), prost::encoding::WireType::LengthDelimited, &mut bytes);
    prost::encode_length_delimiter(contents.len(), &mut bytes).unwrap();
    bytes.extend(contents);
    bytes
}

fn envelope(object: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(2, object)].concat()
}

fn encode_node(name: &str, version: usize, restores: u64) -> Vec<u8> {
    let managed_fields = field(17, &field(1, restores.to_string().as_bytes()));
    field(1, &[field(1, name.as_bytes()), field(6, version.to_string().as_bytes()), managed_fields].concat())
}

fn event(kind: &str, object: &[u8]) -> Bytes {
    let event = [field(1, kind.as_bytes()), field(2, &field(1, &envelope(object)))].concat();
    [(event.len() as u32).to_be_bytes().to_vec(), event].concat().into()
}

/// Lets simulated time pass.
pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

pub fn calls(requests: &[Received]) -> Vec<Call> {
    requests.iter().map(|request| request.call).collect()
}

/// The seconds between each request of one kind and the next.
pub fn gaps(requests: &[Received], call: Call) -> Vec<f64> {
    let times: Vec<Instant> = requests.iter().filter(|it| it.call == call).map(|it| it.at).collect();
    times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
}

/// Checks gaps against `Backoff::for_api`: each in the upper half of a ceiling that doubles up to seven seconds.
pub fn assert_backs_off(gaps: &[f64]) {
    assert!(gaps.len() > 8, "{gaps:?}");
    let mut ceiling: f64 = 0.2;
    for gap in gaps {
        // Timers round up to a millisecond.
        assert!((ceiling / 2.0..ceiling + 0.01).contains(gap), "{gaps:?}");
        ceiling = (ceiling * 2.0).min(7.0);
    }
}
