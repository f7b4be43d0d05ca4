//! Builds a kube client over our own sockets.

use std::time::Duration;

use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Client;
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

/// Blocks, since an exec plugin may run.
pub fn build(config: &kube::Config) -> kube::Result<Client> {
    // kube's own connector sets no socket options, so it would never notice a watch that died in silence.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(20)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(2));
    let Some(proxy_url) = &config.proxy_url else {
        return client_over(config.rustls_https_connector_with_connector(tcp)?, config);
    };
    let proxy = Matcher::builder().all(proxy_url.to_string()).build().intercept(&config.cluster_url);
    let Some(proxy) = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https"))) else {
        return Err(kube::Error::Service("the proxy's URL must begin with http:// or https://".into()));
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    client_over(config.rustls_https_connector_with_connector(tunnel)?, config)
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
