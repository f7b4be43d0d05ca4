//! The service's end of the socket.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::state::{ServiceStatus, Snapshot};
use crate::health::Health;
use crate::host::LookRequest;
use crate::network::{Availability, Report};
use crate::node::Warning;
use crate::peers::Records;
use crate::routing::RoutingHandle;
use crate::stand_in::Presence;

const CONNECTION_DEADLINE: Duration = Duration::from_secs(60);

/// Where a snapshot's parts come from.
pub struct SnapshotServer {
    pub health: Rc<Health>,
    pub clone_conflict: watch::Receiver<Option<String>>,
    pub settings_warnings: watch::Receiver<Option<Vec<Warning>>>,
    pub report: watch::Receiver<Option<Report>>,
    pub records: watch::Receiver<Records>,
    pub stand_in: watch::Receiver<Presence>,
    pub expects_services: watch::Receiver<bool>,
    pub routing: RoutingHandle,
    pub looks: mpsc::Sender<LookRequest>,
}

impl SnapshotServer {
    /// Never returns.
    pub async fn run(self, listener: Rc<UnixListener>) {
        let server = Rc::new(self);
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(tokio::task::spawn_local(timeout(CONNECTION_DEADLINE, server.clone().answer(stream))))
                }
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn answer(self: Rc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let obstacles = self.health.obstacles().into_iter().map(|concern| concern.message).collect();
        let clone_conflict = self.clone_conflict.borrow().clone();
        let settings_warnings = self.settings_warnings.borrow().clone().unwrap_or_default();
        send(&mut stream, ServiceStatus { obstacles, clone_conflict, settings_warnings }).await?;
        // Any byte asks for the snapshot.
        stream.read_u8().await?;
        send(&mut stream, self.snapshot().await).await
    }

    /// Absent until routing has made its first pass, and always without a cluster range.
    async fn snapshot(&self) -> Option<Snapshot> {
        let routing_fault = match &self.report.borrow().as_ref()?.availability {
            Availability::Fault(fault) => Some(fault.clone()),
            Availability::Available | Availability::Pending(_) => None,
        };
        let (request, answer) = oneshot::channel();
        self.looks.send(request).await.ok()?;
        let findings = answer.await.ok()??;
        let reads_records = *self.records.borrow() == Records::On;
        let (stand_in, expects_services) = (self.stand_in.borrow().profile().cloned(), *self.expects_services.borrow());
        let snapshot = self.routing.read(move |view, statuses| Snapshot {
            config: view.config.clone(),
            name: view.local.name.clone(),
            addresses: view.local.addresses.clone(),
            server: view.server.to_vec(),
            peers: view.stored_peers(),
            synced: view.synced,
            is_drained: view.is_drained,
            reads_records,
            refused_routes: statuses.refusals(),
            routing_fault,
            findings,
            stand_in,
            expects_services,
        });
        Some(snapshot.await)
    }
}

async fn send(stream: &mut UnixStream, value: impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(&value)?;
    line.push(b'\n');
    stream.write_all(&line).await
}
