//! This host's name and addresses as the service would choose them, gathered once for a command. Writes nothing.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use crate::address::{self, Evidence, Host, Selection, StoredChoice};
use crate::api::{self, Api, DnsCache, StoredServer};
use crate::base::failure::Failure;
use crate::base::store;
use crate::cloud::{Instance, Source};
use crate::config::{Config, Mode};
use crate::health::Health;
use crate::machine::Machine;
use crate::netlink::{self, Netlink};
use crate::node::{self, Identity};

const WAIT_FOR_FRESH_ADDRESSES: Duration = Duration::from_secs(5);

pub struct Survey {
    pub machine: Machine,
    pub instance: Option<Instance>,
    pub server: Vec<IpAddr>,
    /// The host's working addresses, whatever the settings say of them.
    pub usable: Vec<IpAddr>,
    pub selection: Selection,
    /// Why the selection is only a guess: the name of the API server, which could change it, does not resolve.
    pub doubt: Option<String>,
}

pub fn kernel_failure(error: netlink::Error) -> Failure {
    Failure::Other(format!("cannot read this host's network: {error}"))
}

/// A client whose failures are the caller's to report.
pub fn quiet_api(config: &Config) -> Api {
    Api::new(&config.kubeconfig, Rc::new(Health::silent()))
}

pub async fn instance(config: &Config) -> Result<Option<Instance>, Failure> {
    if config.is(Mode::RoutesOnly) {
        return Ok(None);
    }
    let Some(settings) = config.cloud.clone() else { return Ok(None) };
    let local = address::local_addresses().await.map_err(kernel_failure)?;
    Source::new(settings).instance(Ok(local), None).await.map(Some).map_err(|error| Failure::Other(error.to_string()))
}

pub fn name(config: &Config, machine: &Machine, instance: Option<&Instance>) -> Result<String, String> {
    let mut user = None;
    if node::is_named_by_certificate(config)
        && let Ok(credentials) = api::Credentials::read(&config.kubeconfig)
    {
        user = credentials.certificate.map(|certificate| certificate.user);
    }
    node::node_name(config, machine, instance, user.as_deref())
}

/// Also returns why they are unknown, if that is a failed DNS lookup.
async fn server_addresses(config: &Config) -> (Vec<IpAddr>, Option<String>) {
    let warn = |why: &str| tracing::warn!("choosing addresses without the API server's: {why}");
    let host = match api::server_host(&config.kubeconfig, config.bootstrap_kubeconfig.as_deref()).await {
        Ok(host) => host,
        Err(why) => {
            if config.kubeconfig.exists() || !config.kubeconfig.starts_with(&config.state_dir) {
                warn(&why);
            }
            return (Vec::new(), None);
        }
    };
    let names = DnsCache::default();
    let stored = store::load::<StoredServer>(&config.state_dir).await.filter(|stored| stored.name == host.name);
    let resolved = match stored {
        None => names.resolve(&host.name).await,
        Some(stored) => match tokio::time::timeout(WAIT_FOR_FRESH_ADDRESSES, names.resolve(&host.name)).await {
            Ok(Ok(fresh)) => Ok(fresh),
            _ => {
                tracing::warn!("the name {} does not resolve, so its last addresses stand in", host.name);
                Ok(stored.addresses)
            }
        },
    };
    match resolved {
        Ok(mut addresses) => {
            addresses.sort();
            (addresses, None)
        }
        Err(why) => {
            warn(&why);
            (Vec::new(), if host.is_behind_proxy { None } else { Some(why) })
        }
    }
}

impl Survey {
    pub async fn take(config: &Config) -> Result<Survey, Failure> {
        Survey::with(config, instance(config).await?, None).await
    }

    /// `own` is the server's copy of our Node, on which a kubelet may have named its address.
    pub async fn with(config: &Config, instance: Option<Instance>, own: Option<&Node>) -> Result<Survey, Failure> {
        let (server, unresolved) = server_addresses(config).await;
        let stored: StoredChoice = store::load(&config.state_dir).await.unwrap_or_default();
        let mut netlink = Netlink::open().map_err(kernel_failure)?;
        let host = Host::read(&mut netlink, &server, &stored).await.map_err(kernel_failure)?;
        let selection = address::select(Evidence {
            host: &host,
            config: &config.addresses,
            provided: own.and_then(|own| node::provided_node_ip(own, !config.is(Mode::Kubelet))),
            from_provider: instance.as_ref().map_or(&[], |instance| &instance.addresses),
            stored: &stored,
            current: &[],
        });
        let doubt = unresolved.filter(|_| address::depends_on_server_route(&selection, &host, &config.addresses));
        Ok(Survey { machine: Machine::read(), instance, server, doubt, usable: address::usable_on(&host), selection })
    }

    pub fn name(&self, config: &Config) -> Result<String, Failure> {
        name(config, &self.machine, self.instance.as_ref()).map_err(Failure::Config)
    }

    pub fn identity(&self, config: &Config, name: &str) -> Result<Identity, Failure> {
        Identity::new(config, &self.machine, name, self.instance.as_ref()).map_err(Failure::Config)
    }
}
