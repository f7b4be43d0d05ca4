//! Which proxy leads to the API server. hyper-util's `Matcher` matches `NO_PROXY` and decodes a proxy's login.
//!
//! kube's rules are not used: it applies `NO_PROXY` to `proxy-url`, sends loopback through the proxy, and fails on an
//! entry that it cannot parse.

use std::env;
use std::net::IpAddr;
use std::sync::Once;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::server_url;
use crate::base::text::join;

const FORM: &str = "is not a URL that begins with http://, https:// or socks5://";

/// The proxy variables, each empty if it is not set.
#[derive(Default)]
pub struct Variables {
    pub https_proxy: String,
    pub http_proxy: String,
    pub no_proxy: String,
}

impl Variables {
    pub fn of_this_process() -> Variables {
        let read = |name: &str| {
            let values = [name.to_owned(), name.to_lowercase()].map(|name| env::var_os(name).unwrap_or_default());
            values.into_iter().find(|value| !value.is_empty()).unwrap_or_default().to_string_lossy().into_owned()
        };
        Variables { https_proxy: read("HTTPS_PROXY"), http_proxy: read("HTTP_PROXY"), no_proxy: read("NO_PROXY") }
    }
}

/// The proxy's URL, with a scheme and a port. `configured` is the kubeconfig's `proxy-url`.
pub fn choose(server: &Uri, configured: Option<&str>, variables: &Variables) -> Result<Option<Uri>, String> {
    if let Some(configured) = configured {
        return parse(configured).map(Some).ok_or_else(|| format!("its proxy-url {FORM}; correct it"));
    }
    let (name, value, default_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", &variables.http_proxy, 80),
        _ => ("HTTPS_PROXY", &variables.https_proxy, 443),
    };
    let port = server.port_u16().unwrap_or(default_port);
    if value.is_empty() || is_loopback(server) || is_exempt(server, port, &variables.no_proxy) {
        return Ok(None);
    }
    let proxy = parse(value);
    if proxy.is_none() {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| tracing::warn!("{name} {FORM}, so no proxy is used; correct it or unset it"));
    }
    Ok(proxy)
}

fn parse(text: &str) -> Option<Uri> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = scheme.to_ascii_lowercase();
    let default_port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return None,
    };
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let login = url.authority()?.as_str().strip_suffix(server_url::address(&url)?)?;
    // `Matcher` ends the login at the first `@`, and a password may hold one.
    let login = login.strip_suffix('@').map(|login| login.replace('@', "%40") + "@").unwrap_or_default();
    format!("{scheme}://{login}{}:{}", url.host()?, url.port_u16().unwrap_or(default_port)).parse().ok()
}

pub fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// Whether `NO_PROXY` covers the server. The entries are first rewritten for `Matcher`, which knows neither ports nor
/// `*.`, applies `*` only to names, and lets `.example.org` cover `example.org` itself.
fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let (port, dotted_host) = (format!(":{port}"), format!(".{}", server.host().unwrap_or_default()));
    let entries = no_proxy.split(',').map(str::trim).map(|entry| match entry {
        "*" => "*,0.0.0.0/0,::/0",
        _ if entry.parse::<IpAddr>().is_ok() => entry,
        _ => entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']).trim_start_matches('*'),
    });
    let entries = join(entries.filter(|entry| !entry.eq_ignore_ascii_case(&dotted_host)), ",");
    Matcher::builder().all("http://proxy").no(entries).build().intercept(server).is_none()
}

/// The address and the login of a proxy that [`choose`] returned.
pub fn split(proxy: &Uri) -> Option<Intercept> {
    Matcher::builder().all(proxy.to_string()).build().intercept(&Uri::from_static("https://server"))
}

/// The proxy's URL with no user and no password, fit for a message.
pub fn shown(proxy: &Uri) -> String {
    format!("{}://{}", proxy.scheme_str().unwrap_or("http"), server_url::address(proxy).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, configured: Option<&str>, https_proxy: &str, no_proxy: &str) -> Option<String> {
        let variables =
            Variables { https_proxy: https_proxy.into(), http_proxy: "plain:1".into(), no_proxy: no_proxy.into() };
        choose(&server.parse().unwrap(), configured, &variables).unwrap().as_ref().map(shown)
    }

    #[test]
    fn the_kubeconfig_comes_first_and_then_the_variable_for_the_scheme() {
        for (server, configured, variable, no_proxy, expected) in [
            ("https://api", Some("socks5://me:secret@a"), "b", "*", Some("socks5://a:1080")),
            ("https://127.0.0.1", Some("https://a/"), "", "", Some("https://a:443")),
            ("https://api", None, "me:s@cret@b:3128", "", Some("http://b:3128")),
            ("https://api", None, "HTTP://[2001:db8::1]", "", Some("http://[2001:db8::1]:80")),
            ("http://api", None, "b", "", Some("http://plain:1")),
            ("https://api", None, "", "", None),
            ("https://api", None, "not a URL", "", None),
            ("https://localhost", None, "b", "", None),
            ("https://[::1]:6443", None, "b", "", None),
        ] {
            assert_eq!(chosen(server, configured, variable, no_proxy).as_deref(), expected, "{server} {variable}");
        }
    }

    #[test]
    fn no_proxy_covers_names_addresses_ranges_and_ports() {
        for (server, covering, others) in [
            (
                "https://API.example.org",
                &["*", "a, *", "Example.org", ".example.org", "*.org", "api.example.org:443"][..],
                &[
                    "",
                    ",",
                    ":",
                    ".",
                    "ample.org",
                    ".api.example.org",
                    "example.org:6443",
                    "api*",
                    "https://example.org",
                ][..],
            ),
            (
                "https://192.0.2.2:6443",
                &["192.0.2.2", "192.0.2.2:6443", "192.0.2.9/24", ",[, 192.0.2.2 ,", "*"],
                &["192.0.2.2:443", "192.0.2.*", ".2.2", "::/0", "192.0.2.0/33", "a 192.0.2.2", "https://192.0.2.2"],
            ),
            ("https://[2001:db8::2]:6443", &["2001:db8:0::2", "[2001:db8::2]:6443", "2001:db8::/32"], &["[::2]:6443"]),
        ] {
            covering.iter().for_each(|list| assert_eq!(chosen(server, None, "proxy", list), None, "{list}"));
            others.iter().for_each(|list| assert!(chosen(server, None, "proxy", list).is_some(), "{list}"));
        }
    }

    #[test]
    fn a_login_is_decoded_and_never_quoted() {
        let proxy = split(&parse("socks5://m%65:p@ss:w%2Frd@proxy").unwrap()).unwrap();
        assert_eq!(proxy.raw_auth(), Some(("me", "p@ss:w/rd")));
        assert_eq!(proxy.uri(), "socks5://proxy:1080/");
        for bad in ["ftp://me:secret@proxy", "http://me:secret/x@proxy"] {
            let refusal = choose(&Uri::from_static("https://api"), Some(bad), &Variables::default()).unwrap_err();
            assert!(refusal.contains("proxy-url") && !refusal.contains("secret"), "{refusal}");
        }
    }
}
