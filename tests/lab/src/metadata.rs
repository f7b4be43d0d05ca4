//! A metadata service on a test host's loopback interface.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use crate::host::Host;

/// Stands for tokens and user data. It must never show in the agent's output.
pub const SECRET: &str = "s3cr3t";

/// A cloud's rules: the reply to a request that it does not simply look up.
pub type Gate = fn(&Request, &mut State) -> Option<Reply>;

/// What one instance of one cloud sees.
pub struct Cloud {
    pub provider: &'static str,
    pub gate: Gate,
    /// Path and query, and the body.
    pub items: Vec<(String, String)>,
    /// Text in the items that becomes a label's value.
    pub label_source: &'static str,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub time: Instant,
    headers: BTreeMap<String, String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub struct Reply(pub u16, pub String);

impl Reply {
    pub fn status(code: u16) -> Reply {
        Reply(code, format!("error {code}: {SECRET}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Status(u16),
    Hang,
    /// The head arrives, and the body never does.
    Stall,
    Html,
    Redirect,
    Endless,
    CutShort,
    Empty,
    BadLabel,
}

pub struct State {
    pub items: BTreeMap<String, String>,
    pub requests: Vec<Request>,
    /// The session token that is valid now, for clouds that have them.
    pub token: Option<String>,
    /// Applies to paths that contain the text.
    fault: Option<(Fault, &'static str)>,
}

impl State {
    pub fn issue_token(&mut self) -> String {
        let fresh = format!("{SECRET}-{}==", self.requests.len());
        self.token.get_or_insert(fresh).clone()
    }

    pub fn accepts(&self, token: Option<&str>) -> bool {
        token.is_some() && token == self.token.as_deref()
    }
}

pub struct Mock {
    pub provider: &'static str,
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start(host: &Host, cloud: Cloud) -> Mock {
        Mock::start_at(host, "127.0.0.1:0", cloud)
    }

    pub fn start_at(host: &Host, address: &str, cloud: Cloud) -> Mock {
        let listener = host.listen(address);
        let url = format!("http://{}", listener.local_addr().unwrap());
        let Cloud { provider, gate, items, label_source } = cloud;
        let state = State { items: items.into_iter().collect(), requests: Vec::new(), token: None, fault: None };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || serve(stream, &state, gate, label_source));
            }
        });
        Mock { provider, url, state }
    }

    pub fn flags(&self) -> String {
        format!("--cloud-provider {} --metadata-url {}", self.provider, self.url)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set(&self, path: &str, body: impl ToString) {
        self.state().items.insert(path.into(), body.to_string());
    }

    pub fn remove(&self, path: &str) {
        assert!(self.state().items.remove(path).is_some(), "no item {path}");
    }

    /// Replaces text in every item.
    pub fn replace(&self, old: &str, new: &str) {
        let mut state = self.state();
        assert!(state.items.values().any(|body| body.contains(old)), "no item holds {old}");
        state.items.values_mut().for_each(|body| *body = body.replace(old, new));
    }

    /// Spoils every reply from now on.
    pub fn spoil(&self, fault: Fault) {
        self.spoil_only("", fault);
    }

    pub fn spoil_only(&self, path_part: &'static str, fault: Fault) {
        self.state().fault = Some((fault, path_part));
    }

    /// Returns the fault that there was.
    pub fn mend(&self) -> Option<Fault> {
        self.state().fault.take().map(|(fault, _)| fault)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    /// How many requests so far had `path_part` in their path.
    pub fn count(&self, path_part: &str) -> usize {
        self.state().requests.iter().filter(|request| request.path.contains(path_part)).count()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(String::from);
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers = lines.filter_map(header).collect();
    Some(Request { method: words.next()?, path: words.next()?, time: Instant::now(), headers })
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, gate: Gate, label_source: &str) -> io::Result<()> {
    let Some(request) = read_request(&stream) else { return Ok(()) };
    let mut state = state.lock().unwrap();
    let Reply(code, body) = gate(&request, &mut state).unwrap_or_else(|| match state.items.get(&request.path) {
        _ if request.method != "GET" || request.header("host").is_none() => Reply::status(400),
        Some(body) => Reply(200, body.clone()),
        None => Reply::status(404),
    });
    let fault = state.fault.filter(|(_, part)| request.path.contains(part)).map(|(fault, _)| fault);
    let fault = fault.filter(|fault| *fault != Fault::BadLabel || body.contains(label_source));
    state.requests.push(request);
    drop(state);

    let head = |code: u16, header: &str| format!("HTTP/1.1 {code} Mock\r\n{header}\r\n\r\n");
    let whole = |code, body: &str| head(code, &format!("Content-Length: {}", body.len())) + body;
    let text = match fault {
        None => whole(code, &body),
        Some(Fault::Status(code)) => whole(code, &Reply::status(code).1),
        Some(Fault::Hang) => String::new(),
        Some(Fault::Stall) => head(200, "Content-Length: 10"),
        Some(Fault::Html) => whole(200, &format!("<!DOCTYPE html>\n<html><body>Sign in, {SECRET}</body></html>")),
        Some(Fault::Redirect) => head(307, "Location: /redirected\r\nContent-Length: 0"),
        Some(Fault::Endless) => head(200, "Content-Length: 9999999999") + &SECRET.repeat(1 << 20),
        Some(Fault::CutShort) => head(code, &format!("Content-Length: {}", body.len() + 1)) + &body,
        Some(Fault::Empty) => whole(200, ""),
        Some(Fault::BadLabel) => whole(code, &body.replace(label_source, &format!("no label! {SECRET}"))),
    };
    stream.write_all(text.as_bytes())?;
    if matches!(fault, Some(Fault::Hang | Fault::Stall | Fault::Endless)) {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}
