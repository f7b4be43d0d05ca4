//! Finds the typed cause within the errors of kube, hyper and rustls.

use std::error::Error;
use std::io;

use rustls::{AlertDescription, CertificateError};

use super::auth::pki::KEY_KINDS;

type Cause = dyn Error + 'static;

/// The error and all that it wraps, outermost first.
fn chain(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |&error| {
        // An I/O error's `source` skips the error that it wraps.
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &Cause),
            None => error.source(),
        }
    })
}

/// Whether we refused the server's certificate.
pub fn is_invalid_certificate(error: &Cause) -> bool {
    chain(error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

/// What broke a connection, in words for an operator.
pub fn describe(error: &Cause) -> String {
    if let Some(why) = chain(error).find_map(|cause| tls_failure(cause.downcast_ref()?)) {
        return why;
    }
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    match innermost.downcast_ref::<io::Error>() {
        // rustls's message for a closed connection is a paragraph with a link.
        Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
        _ => innermost.to_string(),
    }
}

/// Explains the failures for which rustls gives only a code. kubectl fails only on the first of these.
fn tls_failure(error: &rustls::Error) -> Option<String> {
    let why = match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the certificate authority in use did not sign its certificate".to_owned()
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(other))
            if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
        {
            "it serves with a certificate marked CA:TRUE, which the agent's TLS library forbids, so give it one marked \
             CA:FALSE"
                .to_owned()
        }
        rustls::Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => format!("the agent's TLS library lacks the algorithm that signed its certificate, so use {KEY_KINDS}"),
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            format!(
                "it shares no cipher or kind of key with the agent, which needs AES-GCM or ChaCha20, and {KEY_KINDS}"
            )
        }
        _ => return None,
    };
    Some(format!("{why} ({error})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As tokio-rustls, then hyper-rustls, then kube wrap a failed handshake.
    fn failed_handshake(cause: io::Error) -> kube::Error {
        kube::Error::Service(io::Error::other(cause).into())
    }

    #[test]
    fn a_refused_certificate_is_found_beneath_io_errors() {
        let tls = |error: rustls::Error| failed_handshake(io::Error::new(io::ErrorKind::InvalidData, error));
        assert!(is_invalid_certificate(&tls(rustls::CertificateError::UnknownIssuer.into())));
        assert!(!is_invalid_certificate(&tls(rustls::Error::DecryptError)));
        assert!(!is_invalid_certificate(&failed_handshake(io::Error::other("invalid peer certificate"))));
    }

    #[test]
    fn only_a_hang_up_after_the_handshake_is_reworded() {
        let eof = |text: &str| io::Error::new(io::ErrorKind::UnexpectedEof, text);
        assert_eq!(describe(&kube::Error::Service(eof("at length").into())), "the connection was closed");
        assert_eq!(describe(&failed_handshake(eof("tls handshake eof"))), "tls handshake eof");
    }
}
