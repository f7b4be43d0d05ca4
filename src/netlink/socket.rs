//! Requests and replies on a netlink socket.
//!
//! rtnetlink's `Handle` is not used for this: it skips messages that it cannot decode, hides the flag that
//! marks an interrupted dump, and reports success for a write whose reply was lost.

use std::time::Duration;
use std::{fmt, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{
    NLA_HEADER_SIZE, NLM_F_ACK_TLVS, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlaBuffer,
    NlasIterator,
};
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};

use crate::base::retry::jittered;

const HEADER: usize = 16;
/// The attribute of an extended acknowledgement that holds its text.
const NLMSGERR_ATTR_MSG: u16 = 1;
/// The kernel fills no dump datagram beyond 32 KiB, unless one message is larger.
pub const DATAGRAM: usize = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(5);
/// Dumps of a table that others are changing are tried this often, a few milliseconds apart.
pub const MANY_TRIES: u32 = 200;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(Refusal),
    #[error("the kernel's tables kept changing while they were read")]
    Interrupted,
    #[error("the kernel sent a message that cannot be read")]
    Garbled,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Refusal {
    errno: Errno,
    detail: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.errno, &self.detail) {
            (Errno::EPERM, _) => out.write_str("the agent lacks CAP_NET_ADMIN; run it as root or grant it that"),
            (errno, Some(detail)) => write!(out, "{detail} ({})", errno.desc()),
            (errno, None) => out.write_str(errno.desc()),
        }
    }
}

impl Error {
    pub fn is(&self, errno: Errno) -> bool {
        matches!(self, Error::Kernel(refusal) if refusal.errno == errno)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        let errno = error.raw_os_error().map_or(Errno::ETIMEDOUT, Errno::from_raw);
        Error::Kernel(Refusal { errno, detail: None })
    }
}

#[derive(Clone)]
pub struct Request {
    pub kind: u16,
    pub flags: u16,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    sequence: u32,
    /// The port of the socket whose request caused this message.
    pub port: u32,
    pub payload: &'a [u8],
}

pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Result<Message<'_>, Error>> {
    std::iter::from_fn(move || {
        if datagram.is_empty() {
            return None;
        }
        // Taken, so that nothing is read after a garbled message.
        let rest = std::mem::take(&mut datagram);
        let Ok(header) = NetlinkBuffer::new_checked(rest) else { return Some(Err(Error::Garbled)) };
        datagram = rest.get((header.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(Ok(Message {
            kind: header.message_type(),
            flags: header.flags(),
            sequence: header.sequence_number(),
            port: header.port_number(),
            payload: header.payload(),
        }))
    })
}

impl Message<'_> {
    /// The outcome of a request, if this message ends one.
    fn outcome(&self) -> Option<Result<(), Error>> {
        let text_from = match self.kind {
            NLMSG_DONE => 4,
            NLMSG_ERROR => 4 + HEADER,
            _ => return None,
        };
        let Some(code) = self.payload.first_chunk().map(|code| i32::from_ne_bytes(*code)) else {
            return Some(Err(Error::Garbled));
        };
        if code == 0 {
            return Some(Ok(()));
        }
        let extended = self.payload.get(text_from..).filter(|_| self.flags & NLM_F_ACK_TLVS != 0);
        let detail = extended.and_then(|extended| attribute(extended, NLMSGERR_ATTR_MSG)).map(text);
        Some(Err(Error::Kernel(Refusal { errno: Errno::from_raw(code.wrapping_neg()), detail })))
    }
}

/// The attributes up to the first that is malformed.
pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = NlaBuffer<&[u8]>> {
    NlasIterator::new(bytes).map_while(Result::ok)
}

/// The value of the first attribute of this kind.
pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = attributes(bytes).find(|attribute| attribute.kind() == kind)?;
    // `NlaBuffer::value` would borrow from the wrapper, and not from `bytes`.
    let length = usize::from(found.length());
    found.into_inner().get(NLA_HEADER_SIZE..length)
}

/// The value of the first attribute of this kind, as a number in the host's byte order.
pub fn number(bytes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_ne_bytes(*attribute(bytes, kind)?.first_chunk()?))
}

pub fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').to_owned()
}

pub struct Socket {
    socket: TokioSocket,
    pub port: u32,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn open(protocol: libc::c_int) -> Result<Socket, Error> {
        let mut socket = TokioSocket::new(protocol as isize)?;
        let raw = socket.socket_mut();
        let port = raw.bind_auto()?.port_number();
        raw.connect(&SocketAddr::new(0, 0))?;
        raw.set_cap_ack(true)?;
        raw.set_ext_ack(true)?;
        // Makes the kernel filter a dump by the link, table or protocol in its request.
        raw.set_netlink_get_strict_chk(true)?;
        Ok(Socket { socket, port, sequence: 0, buffer: Vec::with_capacity(DATAGRAM) })
    }

    /// Sends the requests in one datagram and returns the outcome of each. Every request must be a dump or
    /// ask for an acknowledgement.
    pub async fn exchange(
        &mut self,
        requests: &[Request],
        mut on_reply: impl FnMut(Message<'_>),
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let first = self.sequence.wrapping_add(1);
        let datagram = self.datagram(requests);
        self.socket.send(&datagram).await?;
        let mut outcomes = Vec::with_capacity(requests.len());
        let mut interrupted = false;
        while outcomes.len() < requests.len() {
            self.buffer.clear();
            tokio::time::timeout(DEADLINE, self.socket.recv(&mut self.buffer)).await.map_err(io::Error::from)??;
            for message in messages(&self.buffer) {
                let message = message?;
                // Replies come in order; any other is left over from a request that was given up.
                if message.sequence != first.wrapping_add(outcomes.len() as u32) {
                    continue;
                }
                interrupted |= message.flags & NLM_F_DUMP_INTR != 0;
                match message.outcome() {
                    Some(Ok(())) if interrupted => outcomes.push(Err(Error::Interrupted)),
                    Some(outcome) => outcomes.push(outcome),
                    None => on_reply(message),
                }
            }
        }
        Ok(outcomes)
    }

    /// For requests that ask for no acknowledgement. The kernel has queued any refusal by the time that `send` returns.
    pub fn submit(&mut self, requests: &[Request]) -> Result<(), Error> {
        let first = self.sequence.wrapping_add(1);
        let datagram = self.datagram(requests);
        let socket = self.socket.socket_ref();
        if datagram.len() > DATAGRAM {
            // This needs CAP_NET_ADMIN. Without it, the default buffer may still be large enough.
            setsockopt(socket, sockopt::SndBufForce, &datagram.len()).ok();
        }
        socket.send(&datagram, 0)?;
        let mut outcome = Ok(());
        loop {
            self.buffer.clear();
            match socket.recv(&mut self.buffer, 0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return outcome,
                // More refusals than the queue holds.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => continue,
                received => received?,
            };
            let is_ours = |message: &Message<'_>| (message.sequence.wrapping_sub(first) as usize) < requests.len();
            outcome =
                outcome.and(messages(&self.buffer).flatten().filter(is_ours).filter_map(|it| it.outcome()).collect());
        }
    }

    fn datagram(&mut self, requests: &[Request]) -> Vec<u8> {
        let mut datagram = Vec::new();
        for request in requests {
            self.sequence = self.sequence.wrapping_add(1);
            let mut header = NetlinkBuffer::new([0; HEADER]);
            header.set_length((HEADER + request.payload.len()) as u32);
            header.set_message_type(request.kind);
            header.set_flags(request.flags | NLM_F_REQUEST);
            header.set_sequence_number(self.sequence);
            datagram.extend(header.into_inner());
            datagram.extend(&request.payload);
        }
        datagram
    }

    pub async fn request(&mut self, request: Request, on_reply: impl FnMut(Message<'_>)) -> Result<(), Error> {
        self.exchange(&[request], on_reply).await?.into_iter().collect()
    }

    /// Sends one request, and returns what `pick` takes from each message of the reply. An interrupted dump starts over.
    pub async fn collect<T, I: IntoIterator<Item = T>>(
        &mut self,
        request: Request,
        mut pick: impl FnMut(Message<'_>) -> I,
    ) -> Result<Vec<T>, Error> {
        for _ in 0..MANY_TRIES {
            let mut found = Vec::new();
            match self.request(request.clone(), |message| found.extend(pick(message))).await {
                Err(Error::Interrupted) => pause_between_dumps().await,
                outcome => return outcome.map(|()| found),
            }
        }
        Err(Error::Interrupted)
    }
}

pub async fn pause_between_dumps() {
    tokio::time::sleep(jittered(Duration::from_millis(1), 9.0)).await;
}
