//! Builds kube clients, and replaces them when their credentials change or their connections die.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Client;
use kube::client::{AuthError, ConfigExt, RustlsTlsError};
use tower::{BoxError, ServiceBuilder};

use super::credentials::{Credentials, Stamps};

#[derive(Clone, Default)]
pub struct Connection {
    pub credentials: Option<Credentials>,
    pub client: Option<Client>,
    /// Why the files on disk are not the credentials in use.
    pub trouble: Option<String>,
    stamps: Stamps,
}

impl Connection {
    pub fn is_current(&self) -> bool {
        self.client.is_some() && self.stamps.are_current()
    }

    /// Blocks, since an exec plugin may run. Files that cannot be used leave the last good credentials in place.
    pub fn renewed(self, kubeconfig: &Path) -> Connection {
        let mut stamps = Stamps::default();
        let fresh = Credentials::read_noting(kubeconfig, &mut stamps).and_then(|credentials| {
            let unusable =
                |error| format!("the credentials in {} cannot be used: {}", kubeconfig.display(), explain(&error));
            Ok((build(&credentials.config).map_err(unusable)?, credentials))
        });
        match fresh {
            Ok((client, new)) => Connection { credentials: Some(new), client: Some(client), trouble: None, stamps },
            Err(trouble) => {
                let client = self.client.or_else(|| build(&self.credentials.as_ref()?.config).ok());
                Connection { credentials: self.credentials, client, trouble: Some(trouble), stamps }
            }
        }
    }
}

/// kube's own message may quote a line of the key.
fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "the client certificate or its key is not whole PEM".to_owned()
        }
        other => plugin_failure(other).unwrap_or_else(|| other.to_string()),
    }
}

/// Why no token could be had, without the plugin's output, which kube quotes and which may hold one.
pub fn plugin_failure(error: &kube::Error) -> Option<String> {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    Some(match causes.find_map(|cause| cause.downcast_ref())? {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the exec plugin {cmd} failed ({}); run it by hand to see why", out.status)
        }
        AuthError::AuthExecParse(_) => "the exec plugin printed no valid ExecCredential; run it by hand".to_owned(),
        other => other.to_string(),
    })
}

fn build(config: &kube::Config) -> kube::Result<Client> {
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
