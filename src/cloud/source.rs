//! Asks whichever provider the settings name.

use std::cell::RefCell;
use std::time::Duration;

use super::error::Error;
use super::instance::Instance;
use super::local::{self, LocalAddress};
use super::notice::Notice;
use super::provider::Provider;
use super::service::{Client, Service};
use super::settings::Settings;
use super::{alibaba, aws, azure, digitalocean, file, gce, hetzner, linode, openstack, oracle, scaleway, vultr};

/// One provider's metadata. `instance` and `notices` may run at once; they share the rate limit.
pub struct Source {
    settings: Settings,
    client: Client,
    azure_events: azure::Events,
    last_local: RefCell<Vec<LocalAddress>>,
}

impl Source {
    pub fn new(settings: Settings) -> Source {
        let client = Client::new(service(settings.provider), settings.metadata_url.clone());
        Source { settings, client, azure_events: azure::Events::default(), last_local: RefCell::default() }
    }

    /// `previous` settles what metadata leaves open, so that the answer does not flap. A failure to read `local`
    /// fails only the clouds that need it.
    pub async fn instance(
        &self,
        local: Result<Vec<LocalAddress>, Error>,
        previous: Option<&Instance>,
    ) -> Result<Instance, Error> {
        let Source { client, settings, .. } = self;
        let nothing = Instance::default();
        let previous = previous.unwrap_or(&nothing);
        let local = local.map(|now| local::stabilized(&now, &self.last_local.borrow(), previous));
        if let Ok(local) = &local {
            self.last_local.replace(local.clone());
        }
        let instance = match settings.provider {
            Provider::Aws => aws::instance(client, settings, previous).await?,
            Provider::Gce => gce::instance(client, settings).await?,
            Provider::Azure => azure::instance(client, previous).await?,
            Provider::Openstack => openstack::instance(client, settings, &local?, previous).await?,
            Provider::Hetzner => hetzner::instance(client, settings).await?,
            Provider::Digitalocean => digitalocean::instance(client).await?,
            Provider::Oracle => oracle::instance(client, settings).await?,
            Provider::Alibaba => alibaba::instance(client, settings).await?,
            Provider::Scaleway => scaleway::instance(client, settings, &local?, previous).await?,
            Provider::Vultr => vultr::instance(client).await?,
            Provider::Linode => linode::instance(client, settings).await?,
            Provider::File => return file::instance(settings).await,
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

fn service(provider: Provider) -> Service {
    match provider {
        Provider::Aws => aws::SERVICE,
        Provider::Gce => gce::SERVICE,
        Provider::Azure => azure::SERVICE,
        Provider::Openstack => openstack::SERVICE,
        Provider::Oracle => oracle::SERVICE,
        Provider::Alibaba => alibaba::SERVICE,
        Provider::Scaleway => scaleway::SERVICE,
        Provider::Vultr => vultr::SERVICE,
        Provider::Linode => linode::SERVICE,
        _ => Service::PLAIN,
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_service_is_at_its_clouds_address() {
        for provider in Provider::value_variants() {
            let expected = match provider {
                Provider::Alibaba => "http://100.100.100.200/a",
                Provider::Scaleway => "http://169.254.42.42/a",
                _ => "http://169.254.169.254/a",
            };
            assert_eq!(Client::new(service(*provider), None).url("/a"), expected);
        }
    }

    #[tokio::test]
    async fn unread_host_addresses_fail_only_the_clouds_that_need_them() {
        let unread = Error::LocalAddresses("interrupted".into());
        for (provider, fails) in [(Provider::Openstack, true), (Provider::Scaleway, true), (Provider::Vultr, false)] {
            // The scheme is refused before anything is sent.
            let metadata_url = "https://127.0.0.1".parse().ok();
            let source = Source::new(Settings { provider, metadata_url, ..Settings::for_families(&[]) });
            assert_eq!(source.instance(Err(unread.clone()), None).await.unwrap_err() == unread, fails, "{provider}");
        }
    }
}
