//! Keeps the last addresses that the API server's name had. The API client reports whatever goes wrong here.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use crate::api::{self, Api};
use crate::base::publish;
use crate::base::retry::{Backoff, jittered};
use crate::config::Config;

const INTERVAL: Duration = Duration::from_secs(300);

pub async fn resolve(config: Rc<Config>, api: Rc<Api>, output: watch::Sender<Option<Vec<IpAddr>>>) {
    let mut backoff = Backoff::for_api();
    let mut known: Vec<IpAddr> = Vec::new();
    loop {
        let wait = match api::server_addresses(&config.kubeconfig, config.bootstrap_kubeconfig.as_deref()).await {
            Ok(found) => {
                known = found;
                jittered(INTERVAL, 0.1)
            }
            Err(_) => backoff.delay(),
        };
        publish(&output, Some(known.clone()));
        tokio::time::timeout(wait, api.kubeconfig_loaded()).await.ok();
    }
}
