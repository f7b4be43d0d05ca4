//! A kubeconfig's `server`, checked so that every request can be joined to it. Pure.

use http::Uri;

use crate::base::text::excerpt;

/// kube panics where the server's path and a request's do not fit in 64 KiB together.
const LONGEST: usize = 2048;

/// A server with no scheme is taken for `http://`, as for `kubectl proxy`, unless the kubeconfig `expects_tls`: it has
/// TLS settings or credentials.
pub fn parse(server: &str, expects_tls: bool) -> Result<Uri, String> {
    if server.len() > LONGEST {
        return Err(format!("its server is longer than {LONGEST} bytes; correct it"));
    }
    let (scheme, rest) = server.split_once("://").unwrap_or(("", server));
    let invalid = || "its server is not a URL; write it as https://HOST:PORT".to_owned();
    let url: Uri = format!("http://{rest}").parse().map_err(|_| invalid())?;
    let address = address(&url).ok_or_else(invalid)?;
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "https" => "https",
        "http" => "http",
        "" if !expects_tls => "http",
        "" => return Err(format!("its server {} has no scheme; put https:// before it", excerpt(address))),
        _ => return Err(invalid()),
    };
    format!("{scheme}://{address}{}", url.path()).parse().map_err(|_| invalid())
}

/// The host and any port, without a user and password, if both are valid.
pub fn address(url: &Uri) -> Option<&str> {
    let address = url.authority()?.as_str().rsplit('@').next()?;
    let host = url.host().filter(|host| !host.is_empty())?;
    // `Uri` takes a port that is out of range for none, which would lead to the default one.
    let has_no_port = matches!(address.strip_prefix(host)?, "" | ":");
    (has_no_port || url.port_u16().is_some()).then_some(address)
}

/// Without the trailing slash that `Uri` adds.
pub fn text(url: &Uri) -> String {
    url.to_string().trim_end_matches('/').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_reduced_to_scheme_address_and_path() {
        for (server, expected) in [
            ("https://192.0.2.2:6443/", "https://192.0.2.2:6443"),
            ("HTTPS://[2001:db8::2]", "https://[2001:db8::2]"),
            ("https://me:secret@rancher/k8s/clusters/c-1?a=b#c", "https://rancher/k8s/clusters/c-1"),
            ("localhost:8001", "http://localhost:8001"),
        ] {
            assert_eq!(text(&parse(server, false).unwrap()), expected);
        }
    }

    #[test]
    fn a_bad_server_is_refused_without_its_password() {
        for (server, expected) in [
            ("me:secret@192.0.2.2:6443", "\"192.0.2.2:6443\" has no scheme"),
            ("api.example/path", "has no scheme"),
            ("/path", "not a URL"),
            ("https://", "not a URL"),
            ("https://:6443", "not a URL"),
            ("https://me:secret@api:99999", "not a URL"),
            ("https://a b", "not a URL"),
            ("tcp://api:6443", "not a URL"),
            (&format!("https://api/{}", "a".repeat(65_500)), "longer than"),
        ] {
            let message = parse(server, true).unwrap_err();
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }
}
