//! What a cloud's instance metadata says about this host, in the terms of that cloud's own node controller.
//!
//! Each provider is one file that fetches documents and maps them with pure functions. Every answer then
//! passes the same checks, so a bad value fails the whole fetch and the caller keeps what it had.

mod aws;
mod azure;
mod digitalocean;
mod dmi;
mod error;
mod file;
mod gce;
mod hetzner;
mod instance;
mod openstack;
#[cfg(test)]
mod properties;
mod service;

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

pub use self::dmi::detect;
pub use self::error::Error;
pub use self::instance::Instance;
use self::service::{Client, Service};
use crate::base::ip::Family;
use crate::base::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Provider {
    None,
    Auto,
    Aws,
    Gce,
    Azure,
    Openstack,
    Hetzner,
    Digitalocean,
    File,
}

impl Provider {
    /// Whether the first address is a Hostname that is the Node's name, whatever metadata calls the machine.
    pub fn leads_with_node_name(self) -> bool {
        self == Provider::Azure
    }

    pub fn has_notices(self) -> bool {
        matches!(self, Provider::Aws | Provider::Gce | Provider::Azure)
    }

    fn service(self) -> Service {
        match self {
            Provider::Aws => aws::SERVICE,
            Provider::Gce => gce::SERVICE,
            Provider::Azure => azure::SERVICE,
            Provider::Openstack => openstack::SERVICE,
            _ => Service::PLAIN,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub provider: Provider,
    pub metadata_url: Option<http::Uri>,
    pub metadata_file: Option<PathBuf>,
    pub config_drive: Option<PathBuf>,
    pub region: Option<String>,
    pub network: Option<String>,
    /// In order; empty when the operator stated none.
    pub families: Vec<Family>,
    pub secondary_addresses: bool,
}

/// A usable address of this host, with the MAC of its interface. Of one interface's, the best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalAddress {
    pub mac: [u8; 6],
    pub address: IpAddr,
}

/// A cloud's warning that it is going to interrupt this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// CamelCase, for the condition and the Event.
    pub reason: &'static str,
    pub message: String,
    /// False where the host's processes survive, as in a live migration.
    pub disruptive: bool,
}

impl Notice {
    /// The message holds text from the cloud, so it is bounded and escaped.
    fn new(reason: &'static str, disruptive: bool, message: &str) -> Notice {
        let start: String = message.chars().take(200).collect();
        Notice { reason, message: text::printable(&start), disruptive }
    }
}

/// One provider's metadata. `instance` and `notices` may run at once; they share the rate limit.
pub struct Source {
    settings: Settings,
    client: Client,
    azure_events: azure::Events,
}

impl Source {
    pub fn new(settings: Settings) -> Source {
        let client = Client::new(settings.provider.service(), settings.metadata_url.clone());
        Source { settings, client, azure_events: azure::Events::default() }
    }

    /// `previous` settles what metadata leaves open, so that the answer does not flap.
    pub async fn instance(&self, local: &[LocalAddress], previous: Option<&Instance>) -> Result<Instance, Error> {
        let (client, settings, nothing) = (&self.client, &self.settings, Instance::default());
        let previous = previous.unwrap_or(&nothing);
        let instance = match settings.provider {
            Provider::Aws => aws::instance(client, settings, previous).await?,
            Provider::Gce => gce::instance(client, settings).await?,
            Provider::Azure => azure::instance(client, previous).await?,
            Provider::Openstack => openstack::instance(client, settings, local, previous).await?,
            Provider::Hetzner => hetzner::instance(client, settings).await?,
            Provider::Digitalocean => digitalocean::instance(client).await?,
            Provider::File => return file::instance(settings),
            Provider::None | Provider::Auto => return Err(Error::Setting("name a cloud with --cloud-provider".into())),
        };
        // Every cloud knows an address of its instance. An answer without one is incomplete.
        if instance.addresses.iter().all(|entry| entry.ip().is_none()) {
            return Err(Error::NoAddress);
        }
        Ok(instance.checked()?)
    }

    /// The notices in force, disruptive ones first.
    pub async fn notices(&self) -> Result<Vec<Notice>, Error> {
        let mut notices = Vec::new();
        let outcome = match self.settings.provider {
            Provider::Aws => aws::notices(&self.client, &mut notices).await,
            Provider::Gce => gce::notices(&self.client, &mut notices).await,
            Provider::Azure => self.azure_events.notices(&self.client).await.map(|found| notices = found),
            _ => Ok(()),
        };
        notices.sort_by_key(|notice| !notice.disruptive);
        // The most urgent kind is asked for first, and a failure to read a lesser one must not hide it.
        if notices.iter().any(|notice| notice.disruptive) { Ok(notices) } else { outcome.map(|()| notices) }
    }

    pub fn refresh_interval(&self) -> Duration {
        Duration::from_secs(if self.settings.provider == Provider::File { 5 } else { 60 })
    }

    /// AWS warns two minutes ahead and suggests 5 s. GCE and Azure may give only 30 s.
    pub fn notice_interval(&self) -> Duration {
        Duration::from_secs(if self.settings.provider == Provider::Aws { 5 } else { 2 })
    }
}

#[cfg(test)]
impl Settings {
    fn for_families(families: &[Family]) -> Settings {
        Settings {
            provider: Provider::None,
            metadata_url: None,
            metadata_file: None,
            config_drive: None,
            region: None,
            network: None,
            families: families.to_vec(),
            secondary_addresses: false,
        }
    }
}
