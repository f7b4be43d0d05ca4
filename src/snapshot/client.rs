//! A command's end of the socket. Only the service's user can write the runtime directory, so what listens there is
//! the service.

use std::io::{self, ErrorKind};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::state::{ServiceStatus, Snapshot};
use crate::base::runtime_dir::RuntimeFile;

const STATUS_DEADLINE: Duration = Duration::from_secs(3);
/// The service first lists the firewall, and asks the CNI plugins.
const SNAPSHOT_DEADLINE: Duration = Duration::from_secs(30);

/// A process ID is absent if the service is in a PID namespace that we cannot see into.
#[derive(Debug, PartialEq)]
pub enum Service {
    Absent,
    Frozen { pid: Option<u32> },
    Answering { pid: Option<u32>, status: ServiceStatus },
}

pub async fn find_service() -> Result<Service, String> {
    Ok(greet().await?.0)
}

/// The snapshot is absent unless the service answers and routes.
pub async fn ask_service() -> (Result<Service, String>, Option<Snapshot>) {
    match greet().await {
        Ok((service, Some(mut stream))) => {
            stream.write_u8(b'\n').await.ok();
            (Ok(service), receive::<Option<Snapshot>>(&mut stream, SNAPSHOT_DEADLINE).await.flatten())
        }
        outcome => (outcome.map(|(service, _)| service), None),
    }
}

pub async fn service_pid() -> Option<u32> {
    pid_of(&connect().await.ok()?)
}

async fn connect() -> io::Result<UnixStream> {
    UnixStream::connect(RuntimeFile::Socket.path().map_err(io::Error::other)?).await
}

async fn greet() -> Result<(Service, Option<BufReader<UnixStream>>), String> {
    let stream = match connect().await {
        Ok(stream) => stream,
        Err(error) => {
            return match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok((Service::Absent, None)),
                // Its queue of connections is full.
                ErrorKind::WouldBlock => Ok((Service::Frozen { pid: None }, None)),
                _ => Err(format!("cannot connect to the service's socket: {error}; run this as root")),
            };
        }
    };
    let pid = pid_of(&stream);
    let mut stream = BufReader::new(stream);
    Ok(match receive(&mut stream, STATUS_DEADLINE).await {
        Some(status) => (Service::Answering { pid, status }, Some(stream)),
        None => (Service::Frozen { pid }, None),
    })
}

fn pid_of(stream: &UnixStream) -> Option<u32> {
    u32::try_from(stream.peer_cred().ok()?.pid()?).ok().filter(|pid| *pid != 0)
}

async fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>, deadline: Duration) -> Option<T> {
    let mut line = Vec::new();
    timeout(deadline, stream.read_until(b'\n', &mut line)).await.ok()?.ok()?;
    serde_json::from_slice(&line).ok()
}
