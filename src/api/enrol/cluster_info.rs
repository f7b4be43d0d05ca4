//! Verifies the ConfigMap `kube-public/cluster-info` as kubeadm does: by its signature, made with the token, and by the
//! hash of its certificate authority. Pure.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};

use crate::api::auth::{kubeconfig, pki};
use crate::base::digest::sha256_hex;

const JOIN_COMMAND: &str = "`kubeadm token create --print-join-command`";

/// A bootstrap token. Its ID is public.
pub struct Token {
    pub id: String,
    secret: SecretString,
}

impl FromStr for Token {
    type Err = String;

    /// The error does not repeat the text, which may be a token with one letter missing.
    fn from_str(text: &str) -> Result<Token, String> {
        let fits = |part: &str, length: usize| {
            part.len() == length && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        match text.trim().split_once('.') {
            Some((id, secret)) if fits(id, 6) && fits(secret, 16) => {
                Ok(Token { id: id.to_owned(), secret: secret.into() })
            }
            _ => Err(format!(
                "--token must be 6 lower-case letters or digits, a dot, and 16 more; copy it from {JOIN_COMMAND}"
            )),
        }
    }
}

impl Token {
    pub(super) fn whole(&self) -> SecretString {
        format!("{}.{}", self.id, self.secret.expose_secret()).into()
    }

    /// `signature` is a JSON Web Signature with its payload left out. The algorithm is always HS256, whatever its
    /// header says.
    fn has_signed(&self, payload: &str, signature: &str) -> bool {
        let Some((header, tag)) = signature.split_once("..") else { return false };
        let Ok(tag) = BASE64_URL_SAFE_NO_PAD.decode(tag) else { return false };
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.expose_secret().as_bytes());
        let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(payload));
        hmac::verify(&key, signed.as_bytes(), &tag).is_ok()
    }
}

/// The SHA-256 of a certificate's SubjectPublicKeyInfo, in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq)]
pub struct CaHash(String);

impl FromStr for CaHash {
    type Err = String;

    fn from_str(text: &str) -> Result<CaHash, String> {
        match text.trim().to_ascii_lowercase().strip_prefix("sha256:") {
            Some(digits) if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Ok(CaHash(digits.to_owned()))
            }
            _ => Err(format!("it must be sha256: and 64 hexadecimal digits; copy it from {JOIN_COMMAND}")),
        }
    }
}

impl fmt::Display for CaHash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

impl CaHash {
    fn of(certificate: &[u8]) -> Option<CaHash> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        Some(CaHash(sha256_hex(certificate.public_key().raw)))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ClusterInfoError {
    #[error(
        "the cluster has no signature for the token {0}. If kube-controller-manager runs, that token has expired, \
         was deleted, or is another cluster's; make a new one with {JOIN_COMMAND}"
    )]
    Unsigned(String),
    #[error(
        "the cluster's signature does not fit the token {0}: the token's second half is mistyped, or this server \
         forged the signature; copy the arguments again from {JOIN_COMMAND}"
    )]
    BadSignature(String),
    /// The message omits the hash that was found: pasting it into the command would defeat the check.
    #[error(
        "the cluster's certificate authority does not have the hash in --discovery-token-ca-cert-hash: the hash is \
         mistyped, or this is another cluster; copy the arguments again from {JOIN_COMMAND}"
    )]
    WrongHash,
    #[error("the ConfigMap kube-public/cluster-info {0}; `kubeadm init phase bootstrap-token` writes it anew")]
    Malformed(&'static str),
}

/// Both as PEM.
#[derive(Debug, PartialEq)]
pub struct Authorities {
    /// Those with one of the given hashes. Any other may have been added by someone who knows the token.
    pub pinned: String,
    pub all: String,
}

/// `data` is that of the ConfigMap `cluster-info`.
pub fn check(
    data: &BTreeMap<String, String>,
    token: &Token,
    hashes: &[CaHash],
) -> Result<Authorities, ClusterInfoError> {
    let text = data.get("kubeconfig").ok_or(ClusterInfoError::Malformed("holds no kubeconfig"))?;
    let signature = data.get(&format!("jws-kubeconfig-{}", token.id));
    if !token.has_signed(text, signature.ok_or_else(|| ClusterInfoError::Unsigned(token.id.clone()))?) {
        return Err(ClusterInfoError::BadSignature(token.id.clone()));
    }
    let all = authorities(text).ok_or(ClusterInfoError::Malformed("names no certificate authority"))?;
    let is_pinned = |certificate: &&Vec<u8>| CaHash::of(certificate).is_some_and(|hash| hashes.contains(&hash));
    let pinned = as_pem(all.iter().filter(is_pinned));
    if pinned.is_empty() {
        return Err(ClusterInfoError::WrongHash);
    }
    Ok(Authorities { pinned, all: as_pem(all.iter()) })
}

fn authorities(kubeconfig: &str) -> Option<Vec<Vec<u8>>> {
    let cluster = kubeconfig::parse(kubeconfig.as_bytes())?.clusters.into_iter().next()?.cluster?;
    pki::authorities(&pki::decode("", &cluster.certificate_authority_data?).ok()?).ok()
}

fn as_pem<'a>(certificates: impl Iterator<Item = &'a Vec<u8>>) -> String {
    certificates.map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.as_slice()))).collect()
}

#[cfg(fuzzing)]
pub fn fuzz(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    drop((text.parse::<Token>(), text.parse::<CaHash>(), authorities(&text), CaHash::of(input)));
    Token { id: String::new(), secret: "".into() }.has_signed("", &text);
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    const TOKEN: &str = "abcdef.0123456789abcdef";

    fn authority() -> Vec<u8> {
        rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.der().to_vec()
    }

    fn signed(authorities: &[Vec<u8>], secret: &str) -> BTreeMap<String, String> {
        let bundle = BASE64_STANDARD.encode(as_pem(authorities.iter()));
        let text = format!("clusters: [{{name: '', cluster: {{certificate-authority-data: '{bundle}'}}}}]");
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let tag = hmac::sign(&key, format!("e30.{}", BASE64_URL_SAFE_NO_PAD.encode(&text)).as_bytes());
        let signature = format!("e30..{}", BASE64_URL_SAFE_NO_PAD.encode(tag));
        BTreeMap::from([("kubeconfig".to_owned(), text), ("jws-kubeconfig-abcdef".to_owned(), signature)])
    }

    #[test]
    fn only_an_authority_with_a_given_hash_is_pinned() {
        let both = [authority(), authority()];
        let hashes = [CaHash::of(&authority()).unwrap(), CaHash::of(&both[1]).unwrap()];
        let found = check(&signed(&both, &TOKEN[7..]), &TOKEN.parse().unwrap(), &hashes);
        assert_eq!(found, Ok(Authorities { pinned: as_pem(both[1..].iter()), all: as_pem(both.iter()) }));
    }

    #[test]
    fn each_flaw_in_the_proof_has_its_own_reason() {
        let ours = [authority()];
        let hashes = [CaHash::of(&ours[0]).unwrap()];
        let good = signed(&ours, &TOKEN[7..]);
        let with = |key: &str, value: Option<String>| {
            let mut data = good.clone();
            data.remove(key);
            data.extend(value.map(|value| (key.to_owned(), value)));
            data
        };
        let bad_signature = || ClusterInfoError::BadSignature("abcdef".into());
        for (data, expected) in [
            (with("kubeconfig", None), ClusterInfoError::Malformed("holds no kubeconfig")),
            (with("jws-kubeconfig-abcdef", None), ClusterInfoError::Unsigned("abcdef".into())),
            (with("kubeconfig", Some(good["kubeconfig"].clone() + " ")), bad_signature()),
            (with("jws-kubeconfig-abcdef", Some("eyJhbGciOiJub25lIn0..".into())), bad_signature()),
            (with("jws-kubeconfig-abcdef", Some("garbage".into())), bad_signature()),
            (signed(&ours, "another0secret00"), bad_signature()),
            (signed(&[], &TOKEN[7..]), ClusterInfoError::Malformed("names no certificate authority")),
            (signed(&[authority()], &TOKEN[7..]), ClusterInfoError::WrongHash),
        ] {
            assert_eq!(check(&data, &TOKEN.parse().unwrap(), &hashes), Err(expected));
        }
    }

    #[test]
    fn arguments_are_read_as_pasted_and_a_bad_token_is_not_repeated() {
        assert_eq!(format!(" {TOKEN}\r").parse::<Token>().unwrap().whole().expose_secret(), TOKEN);
        for text in ["", &TOKEN[1..], &TOKEN[..22], &TOKEN.replace('.', ":"), &TOKEN.to_uppercase()] {
            assert!(!text.parse::<Token>().err().unwrap().contains("12345"), "{text}");
        }
        let hash = format!("sha256:{}", "ab".repeat(32));
        assert_eq!(hash.to_uppercase().parse::<CaHash>().unwrap().to_string(), hash);
        for text in [&hash[7..], &hash[..70], &hash.replace('b', "g")] {
            assert!(text.parse::<CaHash>().is_err(), "{text}");
        }
    }
}
