//! HTTPS connections to the API server, and a blocking client for the administrator.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_rustls::TlsConnector;

use crate::network::API_IP;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;
pub(crate) type Connection = SendRequest<Full<Bytes>>;

/// A runtime on a thread of its own, which lasts as long as the seal.
pub(crate) fn background_runtime() -> Handle {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
}

pub(crate) async fn connect(tls: Arc<ClientConfig>) -> Result<Connection, Failure> {
    let stream = TcpStream::connect((API_IP, 6443)).await?;
    stream.set_nodelay(true)?;
    let stream = TlsConnector::from(tls).connect(API_IP.try_into()?, stream).await?;
    let (connection, driver) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

pub(crate) struct Client {
    runtime: Handle,
    tls: Arc<ClientConfig>,
    idle: Mutex<Vec<Connection>>,
}

impl Client {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        Self { runtime: background_runtime(), tls, idle: Mutex::default() }
    }

    /// The status and the reply. A reply that is not JSON becomes a string; no reply is status 0 and the error.
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> (u16, Value) {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body).unwrap() };
        let request = Request::builder().method(method).uri(path).header(header::HOST, API_IP);
        let request = request.header(header::CONTENT_TYPE, content_type).body(Full::from(body)).unwrap();
        let attempt = async { tokio::time::timeout(Duration::from_secs(30), self.send(request)).await? };
        match self.runtime.block_on(attempt) {
            Ok((status, reply)) => {
                (status, serde_json::from_slice(&reply).unwrap_or_else(|_| String::from_utf8_lossy(&reply).into()))
            }
            Err(error) => (0, error.to_string().into()),
        }
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(u16, Bytes), Failure> {
        let idle = self.idle.lock().unwrap().pop();
        let mut connection = match idle {
            Some(connection) if connection.is_ready() => connection,
            _ => connect(self.tls.clone()).await?,
        };
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if connection.ready().await.is_ok() {
            self.idle.lock().unwrap().push(connection);
        }
        Ok((head.status.as_u16(), body))
    }
}
