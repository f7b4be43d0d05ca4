//! Generic netlink: families that are found by name.

use nix::libc;
use rtnetlink::packet_core::NLM_F_ACK;

use super::encode::nested;
use super::socket::{Error, Request, Socket, attribute};

/// `struct genlmsghdr`: a command, a version and two spare bytes.
const HEADER: usize = 4;
/// Of every family that the agent uses.
const VERSION: u8 = 1;

pub struct Generic {
    socket: Socket,
    family: u16,
}

impl Generic {
    pub async fn open(name: &str) -> Result<Generic, Error> {
        let mut generic = Generic { socket: Socket::open(libc::NETLINK_GENERIC)?, family: libc::GENL_ID_CTRL as u16 };
        let name = nested(&[(libc::CTRL_ATTR_FAMILY_NAME as u16, format!("{name}\0").into())]);
        let reply = generic.call(libc::CTRL_CMD_GETFAMILY as u8, &name).await?;
        let id = attribute(&reply, libc::CTRL_ATTR_FAMILY_ID as u16).and_then(<[u8]>::first_chunk);
        generic.family = u16::from_ne_bytes(*id.ok_or(Error::Garbled)?);
        Ok(generic)
    }

    /// Returns the attributes of the reply.
    pub async fn call(&mut self, command: u8, arguments: &[u8]) -> Result<Vec<u8>, Error> {
        let mut reply = Vec::new();
        self.request(NLM_F_ACK, command, arguments, |attributes| reply.extend(attributes)).await?;
        Ok(reply)
    }

    /// Hands over the attributes of each message of the reply.
    pub async fn request(
        &mut self,
        flags: u16,
        command: u8,
        arguments: &[u8],
        mut on_reply: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let payload = [&[command, VERSION, 0, 0], arguments].concat();
        let request = Request { kind: self.family, flags, payload };
        self.socket.request(request, |message| on_reply(message.payload.get(HEADER..).unwrap_or_default())).await
    }
}
