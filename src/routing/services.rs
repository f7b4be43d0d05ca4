//! Whether the Service range lies inside the cluster range, where `--service-cidr` does not say. No agent may read
//! that range, but the Service `kubernetes` always has its first address.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use tokio::sync::watch;

use crate::api::Api;
use crate::base::ip;
use crate::base::retry::Backoff;

const TIMEOUT: Duration = Duration::from_secs(35);

/// Asks until the server answers, and publishes that Service's addresses: none if it refuses.
pub async fn find_service_addresses(api: Rc<Api>, output: watch::Sender<Option<Vec<IpAddr>>>) {
    let mut backoff = Backoff::for_api();
    let service = loop {
        match api.get_in::<Service>("default", "kubernetes", TIMEOUT).await {
            Ok(service) => break service,
            Err(error) if error.code() == Some(403) => {
                tracing::debug!("the Service range is taken to lie outside the cluster range: {error}");
                break None;
            }
            Err(error) => api.pause(&mut backoff, &error).await,
        }
    };
    let addresses = service.and_then(|service| service.spec?.cluster_ips).unwrap_or_default();
    output.send_replace(Some(addresses.iter().filter_map(|text| ip::parse_address(text)).collect()));
}
