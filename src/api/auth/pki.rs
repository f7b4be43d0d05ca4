//! The certificates and the key in a kubeconfig. Pure.
//!
//! kube's own readers refuse wrapped base64, a bundle with one damaged certificate, and X.509 version 1.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use rustls::RootCertStore;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

pub const KEY_KINDS: &str = "RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519";

/// Decodes the kubeconfig's `field`, which may be wrapped over lines.
pub fn decode(field: &str, data: &str) -> Result<Vec<u8>, String> {
    let joined: String = data.split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(joined).map_err(|_| format!("its {field} is not base64; encode the PEM file with `base64`"))
}

/// The certificates of a PEM bundle, as DER. A damaged one is skipped.
pub fn authorities(bundle: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let text = String::from_utf8_lossy(bundle);
    let pieces = text.split_inclusive("-----END CERTIFICATE-----");
    let blocks = pieces.filter_map(|piece| pem::parse(&piece[piece.rfind("-----BEGIN CERTIFICATE-----")?..]).ok());
    let is_usable = |der: &Vec<u8>| RootCertStore::empty().add(der.as_slice().into()).is_ok();
    let found: Vec<Vec<u8>> = blocks.map(pem::Pem::into_contents).filter(is_usable).collect();
    if found.is_empty() {
        return Err("its certificate authority holds no certificate; give it the cluster's, as PEM".to_owned());
    }
    Ok(found)
}

/// The user's inline certificate and key. The parsers' errors are dropped, since they may quote the key.
pub fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, String> {
    let Some(chain) = &user.client_certificate_data else { return Ok(None) };
    let chain = decode("client-certificate-data", chain)?;
    let key = user.client_key_data.as_ref().ok_or("its client certificate has no key; set client-key")?;
    let key = decode("client-key-data", key.expose_secret())?;

    let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().unwrap_or_default();
    let leaf = chain.first().ok_or("its client certificate is not whole PEM; replace it")?;
    let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
        .map_err(|_| "its client certificate is not an X.509 certificate; replace it")?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| "its client key is not whole PEM, or has a passphrase; `openssl pkey` removes one")?;
    let key = any_supported_type(&key).map_err(|_| {
        format!("its client key is of a kind that the agent's TLS library lacks; use a key that is {KEY_KINDS}")
    })?;
    // rustls's own comparison refuses a version 1 certificate, which `openssl x509 -req` makes and servers accept.
    if key.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
        return Err("its client key does not belong to its client certificate; replace them together".to_owned());
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (String, String) {
        let made = rcgen::generate_simple_self_signed([]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    #[test]
    fn a_bundle_yields_its_whole_certificates() {
        let (good, key) = pair();
        let block = |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        for (bundle, expected) in [
            (format!("\u{feff}{good}").replace('\n', "\r\n"), 1),
            (format!("subject=é\n{good}{key}{good}"), 2),
            (format!("{}{}{}{good}{}", block("!"), block("AAAA"), &good[..90], &good[..90]), 1),
            (key, 0),
            (String::new(), 0),
        ] {
            assert_eq!(authorities(bundle.as_bytes()).map_or(0, |found| found.len()), expected, "{bundle}");
        }
    }

    #[test]
    fn an_identity_is_whole_and_matched_or_its_fault_is_named() {
        let ((certificate, key), (_, other_key)) = (pair(), pair());
        let both = format!("Bag Attributes\n{key}{certificate}");
        for (certificate, key, expected) in [
            (&both[..], &both[..], None),
            (&certificate[..90], &key, Some("certificate is not whole PEM")),
            (&certificate, &key[..90], Some("key is not whole PEM")),
            (&certificate, &other_key, Some("does not belong")),
        ] {
            let user = AuthInfo {
                client_certificate_data: Some(BASE64_STANDARD.encode(certificate)),
                client_key_data: Some(BASE64_STANDARD.encode(key).into()),
                ..AuthInfo::default()
            };
            match (identity(&user), expected) {
                (Err(message), Some(expected)) => assert!(message.contains(expected), "{message}"),
                (outcome, _) => assert!(expected.is_none() && outcome.unwrap().is_some()),
            }
        }
    }
}
