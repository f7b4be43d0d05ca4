//! How the service shows `doctor` that it runs: it answers on an abstract Unix socket, which belongs to one network
//! namespace and goes with the process. Anyone can bind any such name, so ours ends in a random part that cannot be
//! taken first, and the asker checks whose socket it is.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use crate::base::failure::Failure;
use crate::base::retry::RateLimiter;
use crate::health::Health;
use crate::machine::process::Process;
use crate::netlink::subscribers;
use crate::node::CLONE_SUBJECT;

pub const SOCKET_PREFIX: &str = "kube-node-agent/";
/// The groups of links, neighbours, addresses and routes, to which every release subscribes on one socket.
const NETLINK_GROUPS: u32 = 0x555;
/// Short enough that a full queue is worked off well within the asker's patience.
const BACKLOG: i32 = 64;
const PACE: Duration = Duration::from_millis(10);

/// Sent as JSON to whoever connects. Nothing is read from them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    /// What stands between the service and readiness, the gravest first, as `/readyz` has it.
    pub obstacles: Vec<String>,
    /// Why the service leaves its Node to another machine, which takes longer to see than `doctor` has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yields: Option<String>,
}

/// The service runs all the same if it cannot listen.
pub async fn answer(health: Rc<Health>) -> Result<(), Failure> {
    let listener = match listen() {
        Ok(listener) => listener,
        Err(error) => {
            tracing::warn!("doctor will not be able to ask whether the service is ready: {error}");
            return Ok(());
        }
    };
    let mut limiter = RateLimiter::new(PACE, 10);
    loop {
        limiter.wait().await;
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let obstacles = health.obstacles().into_iter().map(|concern| concern.message).collect();
        let answer = Answer { obstacles, yields: health.message(CLONE_SUBJECT) };
        // It fits the socket's buffer, so this waits for no reader.
        let text = serde_json::to_vec(&answer).unwrap_or_default();
        tokio::time::timeout(Duration::from_secs(1), stream.write_all(&text)).await.ok();
    }
}

fn listen() -> io::Result<UnixListener> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(format!("\0{SOCKET_PREFIX}{:016x}", fastrand::u64(..)))?)?;
    socket.listen(BACKLOG)?;
    UnixListener::from_std(socket.into())
}

/// The agents of any release that these users run in this network namespace. It goes by their sockets, since the
/// program's file may have any name; by the name only if we may not see those.
pub fn running_agents(users: &[u32]) -> io::Result<Vec<Process>> {
    let monitors = subscribers::list(NETLINK_GROUPS)?;
    if monitors.is_empty() {
        return Ok(Vec::new());
    }
    let is_agent = |process: Process| match process.sockets() {
        Some(sockets) => monitors.iter().any(|monitor| sockets.contains(&monitor.inode)),
        None => process.is_named("kube-node-agent"),
    };
    let found = Process::others()?.filter(|process| {
        process.arguments().iter().any(|argument| argument == "run")
            && process.user().is_some_and(|user| users.contains(&user))
            && process.shares_our_network()
            && is_agent(*process)
    });
    Ok(found.collect())
}
