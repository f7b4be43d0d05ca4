//! A link's transmit checksum offload, through ethtool's generic netlink family (Linux 5.6 and later).

use rtnetlink::packet_core::NLA_F_NESTED;

use super::encode::nested;
use super::generic::Generic;
use super::socket::{Error, attribute, attributes};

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
    let mut ethtool = Generic::open("ethtool").await?;
    let device = group(FEATURES_HEADER, &[(HEADER_DEV_INDEX, link.to_ne_bytes().to_vec())]);
    let reply = ethtool.call(MSG_FEATURES_GET, &nested(std::slice::from_ref(&device))).await?;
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
    ethtool.call(MSG_FEATURES_SET, &nested(&[device, change])).await?;
    Ok(true)
}

fn group(kind: u16, members: &[(u16, Vec<u8>)]) -> (u16, Vec<u8>) {
    (kind | NLA_F_NESTED, nested(members))
}
