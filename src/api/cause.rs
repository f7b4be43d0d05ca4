//! Finds the typed cause within the errors of kube, hyper and rustls.

use std::error::Error;
use std::io;

use kube::client::AuthError;

use crate::base::text::root_cause;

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

pub fn is_permission_denied(error: &Cause) -> bool {
    let mut io_errors = chain(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    io_errors.any(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether we refused the server's certificate.
pub fn is_invalid_certificate(error: &Cause) -> bool {
    chain(error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

/// What broke a connection, in words for an operator.
pub fn describe(error: &Cause) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    match innermost.downcast_ref::<io::Error>() {
        // rustls words a plain hang-up at length, with a link.
        Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
        _ => root_cause(error),
    }
}

/// Why no token could be had, without the plugin's output, which kube quotes and which may hold one.
pub fn plugin_failure(error: &kube::Error) -> Option<String> {
    let why = match chain(error).find_map(|cause| cause.downcast_ref())? {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the exec plugin {cmd} failed ({}); run it by hand to see why", out.status)
        }
        AuthError::AuthExecParse(_) => "the exec plugin printed no valid ExecCredential; run it by hand".to_owned(),
        other => other.to_string(),
    };
    Some(why)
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
