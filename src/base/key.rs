//! WireGuard's keys, as bytes and in its own notation. All cryptography is the kernel's.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

pub type KeyBytes = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "in_base64")] pub KeyBytes);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PrivateKey(#[serde(with = "in_base64")] pub KeyBytes);

impl PrivateKey {
    pub fn generate() -> Result<PrivateKey, ring::error::Unspecified> {
        Ok(PrivateKey(ring::rand::generate(&SystemRandom::new())?.expose()).clamped())
    }

    /// The key as the kernel stores and reports it: RFC 7748 fixes five of the bits.
    pub fn clamped(self) -> PrivateKey {
        let PrivateKey(mut bytes) = self;
        bytes[0] &= 0b1111_1000;
        bytes[31] = (bytes[31] & 0b0111_1111) | 0b0100_0000;
        PrivateKey(bytes)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("(private key)")
    }
}

mod in_base64 {
    use serde::{Deserializer, Serializer, de};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &KeyBytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    /// The error quotes nothing, as the text may be a private key.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<KeyBytes, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(deserializer)?).unwrap_or_default();
        decoded.try_into().map_err(|_| de::Error::custom("a key must be 32 bytes in base64"))
    }
}
