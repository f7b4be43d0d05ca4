//! How connections toward the API server are made.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;

use super::names::Names;

/// Shared among the name's addresses, so that each gets its turn.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(6);

/// kube's own connector sets no socket options, so it would never notice a connection that died in silence.
pub fn tcp(names: &Names) -> HttpConnector<Names> {
    let mut tcp = HttpConnector::new_with_resolver(names.clone());
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(HANDSHAKE_DEADLINE));
    tcp.set_keepalive(Some(Duration::from_secs(20)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(2));
    // A slow server still acknowledges what it is sent, so a patient request need not wait on a dead path.
    tcp.set_tcp_user_timeout(Some(Duration::from_secs(15)));
    tcp
}
