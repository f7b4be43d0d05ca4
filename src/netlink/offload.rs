//! A link's transmit checksum offload, through ethtool's generic netlink family (Linux 5.6 and later).

use nix::libc;
use rtnetlink::packet_core::{NLA_F_NESTED, NLM_F_ACK};

use super::encode::nested;
use super::socket::{Error, Request, Socket, attribute, attributes};

const FEATURE: &[u8] = b"tx-checksum-ip-generic\0";
const MSG_FEATURES_GET: u8 = 11;
const MSG_FEATURES_SET: u8 = 12;
const FEATURES_HEADER: u16 = 1;
const FEATURES_WANTED: u16 = 3;
const FEATURES_ACTIVE: u16 = 4;
const HEADER_DEV_INDEX: u16 = 1;
const BITSET_BITS: u16 = 3;
const BITS_BIT: u16 = 1;
const BIT_NAME: u16 = 2;
const BIT_VALUE: u16 = 3;

/// Switches the offload if it differs, and says whether it did.
pub async fn set_checksum_offload(link: u32, wanted: bool) -> Result<bool, Error> {
    let mut socket = Socket::open(libc::NETLINK_GENERIC)?;
    let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, b"ethtool\0".to_vec());
    let reply = call(&mut socket, libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8, &[name]).await?;
    let id = attribute(&reply, libc::CTRL_ATTR_FAMILY_ID as u16).and_then(<[u8]>::first_chunk).ok_or(Error::Garbled)?;
    let ethtool = u16::from_ne_bytes(*id);

    let device = group(FEATURES_HEADER, &[(HEADER_DEV_INDEX, link.to_ne_bytes().to_vec())]);
    let reply = call(&mut socket, ethtool, MSG_FEATURES_GET, std::slice::from_ref(&device)).await?;
    let active =
        attribute(&reply, FEATURES_ACTIVE).and_then(|set| attribute(set, BITSET_BITS)).ok_or(Error::Garbled)?;
    let is_on = attributes(active).any(|bit| attribute(bit.value(), BIT_NAME) == Some(FEATURE));
    if is_on == wanted {
        return Ok(false);
    }
    let mut bit = vec![(BIT_NAME, FEATURE.to_vec())];
    if wanted {
        bit.push((BIT_VALUE, Vec::new()));
    }
    let change = group(FEATURES_WANTED, &[group(BITSET_BITS, &[group(BITS_BIT, &bit)])]);
    call(&mut socket, ethtool, MSG_FEATURES_SET, &[device, change]).await?;
    Ok(true)
}

fn group(kind: u16, members: &[(u16, Vec<u8>)]) -> (u16, Vec<u8>) {
    (kind | NLA_F_NESTED, nested(members))
}

/// Returns the attributes of the reply.
async fn call(socket: &mut Socket, family: u16, command: u8, arguments: &[(u16, Vec<u8>)]) -> Result<Vec<u8>, Error> {
    let payload = [vec![command, 1, 0, 0], nested(arguments)].concat();
    let mut reply = Vec::new();
    let request = Request { kind: family, flags: NLM_F_ACK, payload };
    socket.request(request, |message| reply.extend(message.payload.iter().skip(4))).await?;
    Ok(reply)
}
