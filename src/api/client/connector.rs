//! Builds a kube client over our own sockets.
//!
//! kube's connector is not used: it sets no TCP keepalive, so a connection that dies in silence is noticed only after
//! minutes, and it forgets a name's addresses when DNS fails.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Client;
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::names::DnsCache;
use crate::api::auth::{self, pki, proxy};
use crate::base::text::root_cause;

/// Divided among the name's addresses, so that each gets its turn.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(6);

pub fn build(config: &kube::Config, names: &DnsCache) -> kube::Result<Client> {
    let tcp = tcp(names);
    auth::check_headers(&config.auth_info).map_err(unusable)?;
    let tls = Tls::new(config)?;
    let Some(proxy_url) = &config.proxy_url else {
        return client_over(tls.over(tcp), config);
    };
    let proxy = proxy::split(proxy_url).ok_or_else(|| unusable("its proxy is not a valid URL; correct it"))?;
    if matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tls.over(tcp));
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        return client_over(tls.over(tunnel), config);
    }
    let socks = service_fn(move |server: Uri| {
        let (tcp, proxy) = (tcp.clone(), proxy.clone());
        async move {
            // `SocksV5` would hide why the proxy cannot be reached, so it is given an open connection.
            let mut stream = Some(tcp.oneshot(proxy.uri().clone()).await?);
            let connected = service_fn(move |_| ready(stream.take().ok_or(io::ErrorKind::NotConnected)));
            let mut socks = SocksV5::new(proxy.uri().clone(), connected);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            Ok::<_, BoxError>(socks.oneshot(server).await?)
        }
    });
    client_over(tls.over(socks), config)
}

/// A client for another server than the cluster's. It trusts the host's certificate authorities, and obeys the proxy
/// variables.
pub fn client_for(url: Uri) -> Result<Client, String> {
    let mut config = kube::Config::new(url);
    config.proxy_url = proxy::choose(&config.cluster_url, None, &proxy::Variables::of_this_process())?;
    build(&config, &DnsCache::default()).map_err(|error| root_cause(&error))
}

fn tcp(names: &DnsCache) -> HttpConnector<DnsCache> {
    let mut tcp = HttpConnector::new_with_resolver(names.clone());
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(HANDSHAKE_DEADLINE));
    tcp.set_keepalive(Some(Duration::from_secs(20)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(2));
    // A slow server still acknowledges what it is sent, so this ends only requests on a dead path.
    tcp.set_tcp_user_timeout(Some(Duration::from_secs(15)));
    tcp
}

fn unusable(why: impl Into<BoxError>) -> kube::Error {
    kube::Error::Service(why.into())
}

/// As in kubectl, the same settings serve for the API server and for an `https://` proxy.
struct Tls {
    settings: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    fn new(config: &kube::Config) -> kube::Result<Tls> {
        // We add the client certificate ourselves, because kube refuses X.509 version 1.
        let mut rest = config.clone();
        rest.auth_info.client_certificate_data = None;
        rest.auth_info.client_key_data = None;
        // With no roots given, kube loads the host's, and fails if there are none.
        let mut urls = config.proxy_url.iter().chain([&config.cluster_url]);
        if config.accept_invalid_certs || urls.all(|url| url.scheme_str() != Some("https")) {
            rest.root_cert = Some(Vec::new());
        }
        let mut settings = rest.rustls_client_config()?;
        if let Some(identity) = pki::identity(&config.auth_info).map_err(unusable)? {
            settings.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        let name = config.tls_server_name.as_deref().map(|name| name.trim_matches(['[', ']']).to_owned().try_into());
        let invalid = |_| unusable("its tls-server-name is neither a host name nor an address; correct it");
        Ok(Tls { settings, server_name: name.transpose().map_err(invalid)? })
    }

    fn over<C>(&self, connector: C) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.settings.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(connector)
    }
}

fn client_over(connector: impl Connect + Clone + Send + Sync + 'static, config: &kube::Config) -> kube::Result<Client> {
    let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(1)
        // An idle connection keeps its read buffer, which a list would grow to 400 kB.
        .http1_max_buf_size(32 << 10)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(transport);
    Ok(Client::new(service, "default"))
}
