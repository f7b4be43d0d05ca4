//! How the plugin asks the service to bring the hostPorts and leases up to date. A connection is the request, and the
//! answer is a JSON string: empty, or what went wrong.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::base::runtime_dir::RuntimeFile;

const ANSWER_LIMIT: u64 = 64 << 10;

pub(super) async fn ask_service(deadline: Duration) -> Result<(), String> {
    let path = RuntimeFile::PluginSocket.path()?;
    let exchange = async {
        let mut answer = Vec::new();
        UnixStream::connect(&path).await?.take(ANSWER_LIMIT).read_to_end(&mut answer).await?;
        io::Result::Ok(serde_json::from_slice::<String>(&answer)?)
    };
    match timeout(deadline, exchange).await.map_err(io::Error::from).flatten() {
        Ok(failure) if failure.is_empty() => Ok(()),
        Ok(failure) => Err(failure),
        Err(error) => Err(format!(
            "kube-node-agent does not answer on {}: {error}; see `systemctl status kube-node-agent`",
            path.display()
        )),
    }
}

/// The service's end.
pub struct PluginCalls {
    listener: Option<UnixListener>,
    waiting: Vec<UnixStream>,
}

impl PluginCalls {
    pub fn new(listener: Option<UnixListener>) -> PluginCalls {
        PluginCalls { listener, waiting: Vec::new() }
    }

    /// Returns when a plugin waits. All that have come by then get the same answer.
    pub async fn arrived(&mut self) {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        match listener.accept().await {
            Ok((stream, _)) => self.waiting.push(stream),
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
        while let Some(Ok((stream, _))) = listener.accept().now_or_never() {
            self.waiting.push(stream);
        }
    }

    pub async fn answer(&mut self, outcome: Result<(), String>) {
        let answer = serde_json::Value::from(outcome.err().unwrap_or_default()).to_string();
        for mut stream in self.waiting.drain(..) {
            stream.write_all(answer.as_bytes()).await.ok();
        }
    }
}
