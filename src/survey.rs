//! What the service would find on this host, gathered once for the commands that explain. Writes nothing.

use std::net::IpAddr;
use std::rc::Rc;

use crate::address::{self, Evidence, Host, Selection, StoredChoice};
use crate::agent::Failure;
use crate::api::{self, Api};
use crate::base::store;
use crate::cloud::{Instance, Source};
use crate::config::{Config, Mode};
use crate::health::Health;
use crate::host::Machine;
use crate::netlink::{self, Netlink};
use crate::node::{self, Identity};

pub struct Survey {
    pub machine: Machine,
    pub instance: Option<Instance>,
    pub server: Vec<IpAddr>,
    pub selection: Selection,
}

pub fn kernel_failure(error: netlink::Error) -> Failure {
    Failure::Other(format!("cannot read this host's network: {error}"))
}

/// A client whose failures are the caller's to report.
pub fn quiet_api(config: &Config) -> Api {
    Api::new(&config.kubeconfig, Rc::new(Health::silent()))
}

pub async fn instance(config: &Config) -> Result<Option<Instance>, Failure> {
    let Some(settings) = config.cloud.clone().filter(|_| !config.is(Mode::RoutesOnly)) else { return Ok(None) };
    let local = address::local_addresses().await.map_err(kernel_failure)?;
    Source::new(settings).instance(&local, None).await.map(Some).map_err(|error| Failure::Other(error.to_string()))
}

pub fn name(config: &Config, machine: &Machine, instance: Option<&Instance>) -> Result<String, String> {
    let credentials = node::is_named_by_certificate(config).then(|| api::Credentials::read(&config.kubeconfig).ok());
    let user =
        credentials.flatten().and_then(|credentials| credentials.certificate).map(|certificate| certificate.user);
    node::node_name(config, machine, instance, user.as_deref())
}

impl Survey {
    pub async fn take(config: &Config) -> Result<Survey, Failure> {
        Survey::with(config, instance(config).await?, None).await
    }

    /// `provided` is the kubelet's `provided-node-ip` annotation.
    pub async fn with(config: &Config, instance: Option<Instance>, provided: Option<&str>) -> Result<Survey, Failure> {
        let server = api::server_addresses(&config.kubeconfig, config.bootstrap_kubeconfig.as_deref()).await;
        if let Err(error) = &server
            && (config.kubeconfig.exists() || !config.kubeconfig.starts_with(&config.state_dir))
        {
            tracing::warn!("choosing addresses without the API server's: {error}");
        }
        let server = server.unwrap_or_default();
        let stored: StoredChoice = store::load(&config.state_dir).unwrap_or_default();
        let mut netlink = Netlink::open().map_err(kernel_failure)?;
        let host = Host::read(&mut netlink, &server, &stored).await.map_err(kernel_failure)?;
        let selection = address::select(Evidence {
            host: &host,
            config: &config.addresses,
            provided,
            from_provider: instance.as_ref().map_or(&[], |instance| &instance.addresses),
            stored: &stored,
            current: &[],
        });
        Ok(Survey { machine: Machine::read(), instance, server, selection })
    }

    pub fn name(&self, config: &Config) -> Result<String, Failure> {
        name(config, &self.machine, self.instance.as_ref()).map_err(Failure::Config)
    }

    pub fn identity(&self, config: &Config, name: &str) -> Result<Identity, Failure> {
        Identity::new(config, &self.machine, name, self.instance.as_ref()).map_err(Failure::Config)
    }
}
