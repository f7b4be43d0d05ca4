//! The one way that metadata is fetched: plain HTTP/1.1 on a connection of its own, so there is no proxy
//! and no redirect, with a deadline, a size cap and a pause between requests.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::error::Error;
use crate::base::{text, yaml};

/// Some documents embed user data and vendor data, of up to 64 KiB each before encoding.
pub const SIZE_LIMIT: usize = 1 << 20;
/// A longer `Retry-After` would hide interruption notices for too long.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
const DEFAULT_HOLD: Duration = Duration::from_secs(2);

type Header = (&'static str, &'static str);
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// How one cloud's service wants to be asked.
pub struct Service {
    pub host: &'static str,
    pub header: Option<Header>,
    pub token: Option<TokenExchange>,
    /// The least time between the starts of two requests.
    pub gap: Duration,
    pub deadline: Duration,
}

impl Service {
    pub const PLAIN: Service = Service {
        host: "169.254.169.254",
        header: None,
        token: None,
        gap: Duration::from_millis(20),
        deadline: Duration::from_secs(5),
    };
}

/// A PUT to `path` yields a token, which every GET then carries in `header`.
pub struct TokenExchange {
    pub path: &'static str,
    pub lifetime: Header,
    pub header: &'static str,
}

/// Which request failed. A 404 for the token says nothing about the item.
enum Failed {
    Token(Error),
    Item(Error),
}

pub struct Client {
    service: Service,
    base: Option<Uri>,
    token: RefCell<Option<String>>,
    next_start: Cell<Instant>,
    source_address: Cell<Option<IpAddr>>,
}

impl Client {
    pub fn new(service: Service, base: Option<Uri>) -> Client {
        let next_start = Cell::new(Instant::now());
        Client { service, base, token: RefCell::default(), next_start, source_address: Cell::default() }
    }

    /// The address from which the service was last reached.
    pub fn source_address(&self) -> Option<IpAddr> {
        self.source_address.get()
    }

    pub async fn get(&self, path: &str) -> Result<Reply, Error> {
        self.get_within(path, self.service.deadline).await
    }

    /// For an item that an instance may lack. A service in trouble can answer 404 to everything, so
    /// callers fetch a required item afterwards, before they believe in the absence.
    pub async fn get_optional(&self, path: &str) -> Result<Option<Reply>, Error> {
        match self.fetch(path, self.service.deadline).await {
            Ok(reply) => Ok(Some(reply)),
            Err(Failed::Item(Error::Refused { status: StatusCode::NOT_FOUND, .. })) => Ok(None),
            Err(Failed::Item(error) | Failed::Token(error)) => Err(error),
        }
    }

    pub async fn text(&self, path: &str) -> Result<String, Error> {
        Ok(self.get(path).await?.text)
    }

    /// Empty if the item is absent.
    pub async fn optional_text(&self, path: &str) -> Result<String, Error> {
        Ok(self.get_optional(path).await?.map(|reply| reply.text).unwrap_or_default())
    }

    pub async fn get_within(&self, path: &str, deadline: Duration) -> Result<Reply, Error> {
        match self.fetch(path, deadline).await {
            Ok(reply) => Ok(reply),
            Err(Failed::Item(error) | Failed::Token(error)) => Err(error),
        }
    }

    async fn fetch(&self, path: &str, deadline: Duration) -> Result<Reply, Failed> {
        let Some(exchange) = &self.service.token else {
            return self.request(Method::GET, path, None, deadline).await.map_err(Failed::Item);
        };
        let known = self.token.borrow().clone();
        if let Some(token) = known {
            match self.request(Method::GET, path, Some((exchange.header, &token)), deadline).await {
                Err(Error::Refused { status: StatusCode::UNAUTHORIZED, .. }) => self.token.take(),
                other => return other.map_err(Failed::Item),
            };
        }
        let token = self.new_token(exchange, deadline).await.map_err(Failed::Token)?;
        self.token.replace(Some(token.clone()));
        self.request(Method::GET, path, Some((exchange.header, &token)), deadline).await.map_err(Failed::Item)
    }

    async fn new_token(&self, exchange: &TokenExchange, deadline: Duration) -> Result<String, Error> {
        let reply = self.request(Method::PUT, exchange.path, Some(exchange.lifetime), deadline).await?;
        if !(1..=4096).contains(&reply.text.len()) || !reply.text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(reply.malformed("is not a token"));
        }
        Ok(reply.text)
    }

    fn host_and_port(&self) -> (&str, u16) {
        let base = self.base.as_ref();
        (base.and_then(Uri::host).unwrap_or(self.service.host), base.and_then(Uri::port_u16).unwrap_or(80))
    }

    fn authority(&self) -> String {
        match self.host_and_port() {
            (host, 80) => host.to_owned(),
            (host, port) => format!("{host}:{port}"),
        }
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.authority())
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        header: Option<(&str, &str)>,
        deadline: Duration,
    ) -> Result<Reply, Error> {
        if self.base.as_ref().and_then(Uri::scheme_str).is_some_and(|scheme| scheme != "http") {
            return Err(Error::Setting("metadata services speak plain HTTP; start --metadata-url with http://".into()));
        }
        self.wait_for_turn().await;
        let url = self.url(path);
        let response = match timeout(deadline, self.exchange(method, path, header)).await {
            Ok(Ok(response)) => response,
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
                return Err(Error::Malformed { url, fault: format!("is larger than {} KiB", SIZE_LIMIT / 1024) });
            }
            Ok(Err(cause)) => return Err(Error::Unreachable { url, cause: text::root_cause(&*cause) }),
            Err(_) => return Err(Error::Unreachable { url, cause: format!("no answer in {} s", deadline.as_secs()) }),
        };
        let status = response.status();
        if status == StatusCode::OK {
            return Reply::new(url, response.body());
        }
        let retry_after = pause_asked_for(status, response.headers());
        if let Some(pause) = retry_after {
            self.next_start.set(self.next_start.get().max(Instant::now() + pause));
        }
        Err(Error::Refused { url, status, retry_after })
    }

    async fn wait_for_turn(&self) {
        while Instant::now() < self.next_start.get() {
            sleep_until(self.next_start.get()).await;
        }
        self.next_start.set(Instant::now() + self.service.gap);
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        header: Option<(&str, &str)>,
    ) -> Result<Response<Bytes>, Cause> {
        let mut request = Request::builder()
            .uri(path)
            .header(HOST, self.authority())
            .header(USER_AGENT, concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")))
            .header(CONNECTION, "close");
        if method == Method::PUT {
            request = request.header(CONTENT_LENGTH, 0);
        }
        for (name, value) in [self.service.header, header].into_iter().flatten() {
            request = request.header(name, value);
        }
        let request = request.method(method).body(Empty::<Bytes>::new())?;

        let (host, port) = self.host_and_port();
        let stream = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
        self.source_address.set(stream.local_addr().ok().map(|local| local.ip()));
        let (mut sender, connection) =
            hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        let read = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let wanted = head.status == StatusCode::OK;
            let body = if wanted { Limited::new(body, SIZE_LIMIT).collect().await?.to_bytes() } else { Bytes::new() };
            Ok(Response::from_parts(head, body))
        };
        // The connection is driven here, not spawned, so that the deadline closes it. Its errors reach `read`.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! { response = read => response, never = drive => never }
    }
}

fn pause_asked_for(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()).map(Duration::from_secs);
    match asked {
        Some(pause) => Some(pause.min(LONGEST_HOLD)),
        None if status == StatusCode::TOO_MANY_REQUESTS => Some(DEFAULT_HOLD),
        None => None,
    }
}

/// The body of a 200, without the white space around it. It has no `Debug`, to keep it out of logs.
pub struct Reply {
    url: String,
    pub text: String,
}

impl Reply {
    pub fn new(url: String, body: &[u8]) -> Result<Reply, Error> {
        let Ok(text) = std::str::from_utf8(body) else {
            return Err(Error::Malformed { url, fault: "is not text".into() });
        };
        let reply = Reply { url, text: text.trim().to_owned() };
        // Judged by the body, since services are careless with Content-Type.
        if reply.text.starts_with('<') { Err(reply.malformed("is a web page")) } else { Ok(reply) }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.text).map_err(|error| self.malformed(&shape_fault("JSON", &error.to_string())))
    }

    pub fn yaml<T: DeserializeOwned>(&self) -> Result<T, Error> {
        yaml::parse(self.text.as_bytes()).map_err(|error| self.malformed(&shape_fault("YAML", &error)))
    }

    fn malformed(&self, fault: &str) -> Error {
        Error::Malformed { url: self.url.clone(), fault: fault.to_owned() }
    }
}

/// A parser's message may quote the document. The name of a missing field is ours, so only that is kept.
pub fn shape_fault(format: &str, message: &str) -> String {
    match message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
        Some((field, _)) => format!("lacks the field {field}"),
        None => format!("is not the expected {format}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metadata_url_replaces_host_and_port_only() {
        for (base, expected) in [
            ("http://127.0.0.1:8080/ignored?too", "http://127.0.0.1:8080/a"),
            ("http://[::1]", "http://[::1]/a"),
            ("http://user:secret@localhost:81", "http://localhost:81/a"),
        ] {
            assert_eq!(Client::new(Service::PLAIN, base.parse().ok()).url("/a"), expected);
        }
    }

    #[test]
    fn a_throttled_client_holds_back_for_a_bounded_time() {
        for (status, header, seconds) in [
            (429, None, Some(2)),
            (429, Some("7"), Some(7)),
            (429, Some("Wed, 02 Jan 2030 03:04:05 GMT"), Some(2)),
            (503, Some("18446744073709551615"), Some(60)),
            (500, None, None),
        ] {
            let headers = header.iter().map(|value| (RETRY_AFTER, value.parse().unwrap())).collect();
            assert_eq!(
                pause_asked_for(StatusCode::from_u16(status).unwrap(), &headers),
                seconds.map(Duration::from_secs)
            );
        }
    }

    #[test]
    fn errors_quote_nothing_of_a_reply() {
        #[derive(Debug, serde::Deserialize)]
        struct Document {
            #[serde(rename = "id")]
            _id: u64,
        }
        for (body, fault) in [(r#"{"id":"secret"}"#, "is not the expected"), (r#"{"secret":1}"#, "lacks the field id")]
        {
            let reply = Reply::new("url".into(), body.as_bytes()).unwrap();
            for error in [reply.json::<Document>().unwrap_err(), reply.yaml::<Document>().unwrap_err()] {
                assert!(error.to_string().contains(fault) && !error.to_string().contains("secret"), "{error}");
            }
        }
    }
}
