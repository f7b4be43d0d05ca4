//! The one way that metadata is fetched: plain HTTP/1.1 on a connection of its own, so there is no proxy
//! and no redirect, with a deadline, a size cap and a pause between requests.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddrV6};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use nix::net::if_::if_nametoindex;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::error::Error;
use super::reply::Reply;
use crate::base::text;

/// Some documents embed user data and vendor data, of up to 64 KiB each before encoding.
pub const SIZE_LIMIT: usize = 1 << 20;
/// A longer `Retry-After` would hide interruption notices for too long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const DEFAULT_PAUSE: Duration = Duration::from_secs(2);

type Header = (&'static str, &'static str);
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// How requests to one cloud's metadata service are made.
pub struct Service {
    pub host: &'static str,
    /// Sent with every GET, but not with the token request: Linode's `Accept` would turn the token into JSON.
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
        match self.fetch(path, self.service.deadline).await? {
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(None),
            outcome => outcome.map(Some),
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
        self.fetch(path, deadline).await?
    }

    /// The outer error is the token request's, since a 404 for the token does not mean that the item is absent.
    async fn fetch(&self, path: &str, deadline: Duration) -> Result<Result<Reply, Error>, Error> {
        let Some(exchange) = &self.service.token else {
            return Ok(self.request(Method::GET, path, None, deadline).await);
        };
        let known = self.token.borrow().clone();
        if let Some(token) = known {
            match self.request(Method::GET, path, Some((exchange.header, &token)), deadline).await {
                // Not every cloud documents whether an expired token gets 401 or 403.
                Err(Error::Refused { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. }) => {
                    self.token.take()
                }
                other => return Ok(other),
            };
        }
        let token = self.new_token(exchange, deadline).await?;
        self.token.replace(Some(token.clone()));
        Ok(self.request(Method::GET, path, Some((exchange.header, &token)), deadline).await)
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

    /// A zone means nothing to the server, which may refuse a Host that has one.
    fn host_header(&self) -> String {
        let authority = self.authority();
        match (authority.split_once('%'), authority.split_once(']')) {
            (Some((address, _)), Some((_, port))) => format!("{address}]{port}"),
            _ => authority,
        }
    }

    async fn connect(&self) -> Result<TcpStream, Cause> {
        let (host, port) = self.host_and_port();
        let host = host.trim_matches(['[', ']']);
        let Some((address, zone)) = host.split_once('%') else { return Ok(TcpStream::connect((host, port)).await?) };
        let name = interface_of(zone);
        let index = if_nametoindex(name.as_str()).ok().or_else(|| name.parse().ok());
        let index = index.ok_or_else(|| format!("this host has no interface {}", text::excerpt(&name)))?;
        Ok(TcpStream::connect(SocketAddrV6::new(address.parse()?, port, 0, index)).await?)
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
        self.wait_for_rate_limit().await;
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

    async fn wait_for_rate_limit(&self) {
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
            .header(HOST, self.host_header())
            .header(USER_AGENT, concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")))
            .header(CONNECTION, "close");
        if method == Method::PUT {
            request = request.header(CONTENT_LENGTH, 0);
        } else if let Some((name, value)) = self.service.header {
            request = request.header(name, value);
        }
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        let request = request.method(method).body(Empty::<Bytes>::new())?;

        let stream = self.connect().await?;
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

/// `zone` is what follows the `%` of an IPv6 address. URLs spell that sign `%25`, but people often do not.
fn interface_of(zone: &str) -> String {
    let name = zone.strip_prefix("25").filter(|name| !name.is_empty()).unwrap_or(zone);
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}

fn pause_asked_for(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()).map(Duration::from_secs);
    match asked {
        Some(pause) => Some(pause.min(LONGEST_PAUSE)),
        None if status == StatusCode::TOO_MANY_REQUESTS => Some(DEFAULT_PAUSE),
        None => None,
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
    fn a_zone_names_an_interface_and_stays_out_of_the_host_header() {
        for (zone, expected) in [("25eth0", "eth0"), ("eth0", "eth0"), ("252", "2"), ("25", "25"), ("25a%2Bb", "a+b")] {
            assert_eq!(interface_of(zone), expected);
        }
        for (base, expected) in [("http://[fe80::1%25eth0]", "[fe80::1]"), ("http://[fe80::1%2]:81", "[fe80::1]:81")] {
            assert_eq!(Client::new(Service::PLAIN, base.parse().ok()).host_header(), expected);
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
}
