//! A cluster in memory, for tests under paused time. A request outlives its sender, and may arrive late.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, Document, Error, NodeView, Versioned, decode, encode};
use crate::api::fake::field;
use crate::api::wire::{self, Object};
use crate::api::{self, CLUSTER_SETTINGS, NodeEvent, SettingsSource, SettingsText};
use crate::base::ip;

pub const SERVICES: &str = "10.96.0.0/16";
/// Unix time at which a test begins.
const START: i64 = 1_800_000_000;

#[derive(Clone, Debug, Default)]
pub struct FakeNode {
    pub name: String,
    pub version: u64,
    pub created: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub provider_id: String,
    pub pod_cidrs: Vec<IpNet>,
    pub taints: Vec<String>,
    /// The status and the message of each.
    pub conditions: BTreeMap<String, (String, String)>,
    pub last_renewal: Option<Timestamp>,
}

impl FakeNode {
    pub fn named(name: &str) -> FakeNode {
        FakeNode { name: name.to_owned(), ..FakeNode::default() }
    }

    pub fn view<T: NodeView>(&self) -> T {
        let text = |tag: u8, text: &str| field(tag, text.as_bytes());
        let pairs = |tag: u8, pairs: &BTreeMap<String, String>| -> Vec<u8> {
            pairs.iter().flat_map(|(key, value)| field(tag, &[text(1, key), text(2, value)].concat())).collect()
        };
        let mut created = Vec::new();
        prost::encoding::int64::encode(1, &self.created, &mut created);
        let identity = [text(1, &self.name), text(5, &self.name), text(6, &self.version.to_string())].concat();
        let metadata = [identity, field(8, &created), pairs(11, &self.labels), pairs(12, &self.annotations)];
        let mut spec = text(3, &self.provider_id);
        spec.extend(self.taints.iter().flat_map(|key| field(5, &text(1, key))));
        spec.extend(self.pod_cidrs.iter().flat_map(|cidr| text(7, &cidr.to_string())));
        let conditions = self.conditions.iter().flat_map(|(kind, (status, message))| {
            field(4, &[text(1, kind), text(2, status), text(6, message)].concat())
        });
        let encoded = [field(1, &metadata.concat()), field(2, &spec), field(3, &Vec::from_iter(conditions))].concat();
        T::of(&wire::Node::read(encoded.into()).unwrap())
    }
}

/// What a backup holds.
#[derive(Clone, Default)]
pub struct Etcd {
    revision: u64,
    pub nodes: BTreeMap<String, FakeNode>,
    lease: (String, u64),
    documents: BTreeMap<&'static str, (Option<String>, u64)>,
    pub settings: Option<String>,
}

pub struct State {
    pub etcd: Etcd,
    pub is_down: bool,
    pub controller_managers: Vec<Value>,
    /// Writes to this Node are refused.
    pub refused: Option<String>,
    /// What a webhook adds to each write of a Node.
    pub admission_time: Duration,
    /// Draws each request's delay. Without it there is none.
    pub delays: Option<fastrand::Rng>,
    /// The Node and the reason of each.
    pub events: Vec<(String, String)>,
    pub writes: usize,
    /// Each time that a block was written which overlaps another.
    pub overlaps: Vec<String>,
    restarts: u32,
    watches: Vec<mpsc::UnboundedSender<NodeEvent<FakeNode>>>,
    began: Instant,
}

impl State {
    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(START).unwrap() + self.began.elapsed()
    }

    fn next_revision(&mut self) -> u64 {
        self.etcd.revision += 1;
        self.etcd.revision
    }

    pub fn put(&mut self, mut node: FakeNode) {
        node.version = self.next_revision();
        self.watches.retain(|watch| watch.send(NodeEvent::Changed(node.clone())).is_ok());
        self.etcd.nodes.insert(node.name.clone(), node);
    }

    pub fn create(&mut self, node: FakeNode) {
        let created = self.now().as_second();
        self.put(FakeNode { created, ..node });
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut FakeNode)) {
        if let Some(mut node) = self.etcd.nodes.get(name).cloned() {
            change(&mut node);
            self.put(node);
        }
    }

    pub fn delete(&mut self, name: &str) {
        if let Some(node) = self.etcd.nodes.remove(name) {
            self.watches.retain(|watch| watch.send(NodeEvent::Deleted(node.clone())).is_ok());
        }
    }

    /// Ends every connection, and with it each request that is under way.
    pub fn restart(&mut self) {
        self.restarts += 1;
        self.watches.clear();
    }

    pub fn reasons(&self, node: &str) -> Vec<&str> {
        self.events.iter().filter(|(name, _)| name == node).map(|(_, reason)| reason.as_str()).collect()
    }

    fn delay(&mut self) -> Duration {
        let Some(random) = &mut self.delays else { return Duration::ZERO };
        let longest = if random.u8(..40) == 0 { 34_000 } else { 300 };
        Duration::from_millis(random.u64(..longest))
    }

    fn patch(&mut self, name: &str, version: &str, patch: &Value) -> Result<(), Error> {
        let mut node = self.etcd.nodes.get(name).cloned().ok_or_else(|| refusal(404))?;
        check(node.version, version)?;
        if self.refused.as_deref() == Some(name) {
            return Err(refusal(403));
        }
        if let Ok(blocks) = serde_json::from_value::<Vec<IpNet>>(patch["spec"]["podCIDRs"].clone()) {
            let held = self.etcd.nodes.values().flat_map(|other| other.pod_cidrs.clone());
            let taken = Vec::from_iter(held.chain([SERVICES.parse().unwrap()]));
            let twice = blocks.iter().filter(|block| taken.iter().any(|other| ip::overlap(*other, **block)));
            self.overlaps.extend(twice.map(|block| format!("{block} for {name}")));
            node.pod_cidrs = blocks;
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        if let Some(taints) = patch["spec"]["taints"].as_array() {
            node.taints = taints.iter().map(|taint| text(&taint["key"])).collect();
        }
        for condition in patch["status"]["conditions"].as_array().into_iter().flatten() {
            node.conditions.insert(text(&condition["type"]), (text(&condition["status"]), text(&condition["message"])));
        }
        self.writes += 1;
        self.put(node);
        Ok(())
    }
}

fn refusal(code: u16) -> Error {
    api::Error::Refused { code, message: "scripted".to_owned() }.into()
}

fn check(present: u64, expected: &str) -> Result<(), Error> {
    if present.to_string() == expected { Ok(()) } else { Err(refusal(409)) }
}

#[derive(Clone)]
pub struct FakeCluster(Rc<RefCell<State>>);

impl Default for FakeCluster {
    fn default() -> FakeCluster {
        FakeCluster(Rc::new(RefCell::new(State {
            etcd: Etcd::default(),
            is_down: false,
            controller_managers: Vec::new(),
            refused: None,
            admission_time: Duration::ZERO,
            delays: None,
            events: Vec::new(),
            writes: 0,
            overlaps: Vec::new(),
            restarts: 0,
            watches: Vec::new(),
            began: Instant::now(),
        })))
    }
}

impl FakeCluster {
    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    pub fn share(&self, settings: &str) {
        self.state().etcd.settings = Some(settings.to_owned());
    }

    pub fn node(&self, name: &str) -> Option<FakeNode> {
        self.state().etcd.nodes.get(name).cloned()
    }

    async fn call<T: 'static>(&self, serve: impl FnOnce(&mut State) -> Result<T, Error> + 'static) -> Result<T, Error> {
        let (server, restarts) = (self.clone(), self.state().restarts);
        let [there, back] = [(); 2].map(|()| self.state().delay());
        let request = tokio::task::spawn_local(async move {
            sleep(there).await;
            let mut state = server.state();
            if state.is_down || state.restarts != restarts {
                return Err(api::Error::Unreachable { server: "scripted".into(), cause: "down".into() }.into());
            }
            serve(&mut state)
        });
        let reply = request.await.unwrap();
        sleep(back).await;
        reply
    }
}

impl Cluster for FakeCluster {
    fn now(&self) -> Timestamp {
        self.state().now()
    }

    async fn read_lease(&self) -> Result<Versioned<String>, Error> {
        let (contents, version) = self.call(|state| Ok(state.etcd.lease.clone())).await?;
        Ok(Versioned { contents, version: version.to_string() })
    }

    async fn write_lease(&self, version: &str, holder: &str, _: u64) -> Result<String, Error> {
        let (version, holder) = (version.to_owned(), holder.to_owned());
        self.call(move |state| {
            check(state.etcd.lease.1, &version)?;
            state.etcd.lease = (holder, state.next_revision());
            Ok(state.etcd.lease.1.to_string())
        })
        .await
    }

    async fn read<T: Document>(&self) -> Result<Versioned<T>, Error> {
        let name = T::CONFIG_MAP;
        let (text, version) = self.call(move |state| Ok(state.etcd.documents.entry(name).or_default().clone())).await?;
        Ok(Versioned { contents: decode(text.as_deref())?, version: version.to_string() })
    }

    async fn write<T: Document>(&self, version: &str, document: &T) -> Result<String, Error> {
        let (name, version, text) = (T::CONFIG_MAP, version.to_owned(), Some(encode(document)));
        self.call(move |state| {
            let (before, mut revision) = state.etcd.documents.entry(name).or_default().clone();
            check(revision, &version)?;
            if text != before {
                revision = state.next_revision();
                state.writes += 1;
            }
            state.etcd.documents.insert(name, (text, revision));
            Ok(revision.to_string())
        })
        .await
    }

    async fn read_settings(&self, source: SettingsSource) -> Result<SettingsText, Error> {
        let text = self.call(|state| Ok(state.etcd.settings.clone())).await?;
        Ok(text.filter(|_| source == CLUSTER_SETTINGS).map_or(SettingsText::NoConfigMap, SettingsText::Found))
    }

    async fn service_ranges(&self) -> Result<Vec<IpNet>, Error> {
        Ok(vec![SERVICES.parse().unwrap()])
    }

    async fn controller_manager_pods(&self) -> Result<Vec<Value>, Error> {
        self.call(|state| Ok(state.controller_managers.clone())).await
    }

    async fn follow_nodes<T: NodeView>(&self, events: mpsc::Sender<NodeEvent<T>>) {
        loop {
            let (watch, mut changes) = mpsc::unbounded_channel();
            let listing = self.call(move |state| {
                watch.send(NodeEvent::Listed(state.etcd.nodes.values().cloned().collect())).ok();
                state.watches.push(watch);
                Ok(())
            });
            listing.await.ok();
            while let Some(change) = changes.recv().await {
                let lag = self.state().delay() / 8;
                if !lag.is_zero() {
                    sleep(lag).await;
                }
                events.send(change.map(|node| node.view())).await.ok();
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn patch_node(&self, name: &str, version: &str, patch: Value) -> Result<(), Error> {
        let (name, version) = (name.to_owned(), version.to_owned());
        let admission_time = self.state().admission_time;
        sleep(admission_time).await;
        self.call(move |state| state.patch(&name, &version, &patch)).await
    }

    async fn taints(&self, name: &str) -> Result<Vec<Value>, Error> {
        Ok(self.node(name).into_iter().flat_map(|node| node.taints).map(|key| json!({"key": key})).collect())
    }

    async fn last_renewal(&self, name: &str) -> Result<Option<Timestamp>, Error> {
        Ok(self.node(name).and_then(|node| node.last_renewal))
    }

    async fn delete_node(&self, name: &str, _: &str, version: &str) -> Result<(), Error> {
        check(self.node(name).ok_or_else(|| refusal(404))?.version, version)?;
        self.state().delete(name);
        Ok(())
    }

    async fn warn(&self, node: &str, reason: &str, _: &str) {
        self.state().events.push((node.to_owned(), reason.to_owned()));
    }
}
