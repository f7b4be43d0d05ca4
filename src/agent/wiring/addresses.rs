//! Starts the tasks that find this host's addresses and identity.

use std::rc::Rc;

use futures_util::future::{OptionFuture, join};

use super::{Tasks, Wiring, netlink_failure, spawn};
use crate::address;
use crate::agent::metadata::{self, ThisCloud};
use crate::agent::resolver::Resolver;
use crate::cloud::Source;
use crate::config::Notices;

impl Wiring {
    pub(super) fn start_resolver(&self, tasks: &mut Tasks) {
        let task = Resolver {
            config: self.config.clone(),
            api: self.api.clone(),
            health: self.health.clone(),
            addresses: self.latest.server.clone(),
            port: self.latest.server_port.clone(),
            trusts_stored: !self.once,
            is_awaited: self.latest.awaits_server.clone(),
        };
        spawn(tasks, task.run());
    }

    pub(super) fn start_cloud(&self, tasks: &mut Tasks) {
        let cloud = self.config.cloud.clone().filter(|_| self.has_node());
        let polls_notices =
            self.config.notices != Notices::Off && cloud.as_ref().is_some_and(|cloud| cloud.provider.has_notices());
        if !polls_notices {
            self.latest.notices.send_replace(Some(Vec::new()));
        }
        let Some(cloud) = cloud else { return };
        let source = Rc::new(Source::new(cloud));
        let refresh = metadata::refresh(
            ThisCloud::open(source.clone(), &self.health),
            self.config.clone(),
            self.health.clone(),
            self.machine.boot_id.clone(),
            self.latest.instance.clone(),
        );
        let notices =
            polls_notices.then(|| metadata::poll_notices(source, self.health.clone(), self.latest.notices.clone()));
        spawn(tasks, join(refresh, OptionFuture::from(notices)));
    }

    pub(super) fn start_addresses(&self, tasks: &mut Tasks) {
        let inputs = address::Inputs {
            awaits_server: self.latest.awaits_server.subscribe(),
            server: self.latest.server.subscribe(),
            instance: self.latest.instance.subscribe(),
            provided: self.latest.provided.subscribe(),
        };
        // Called only when the source address changes while the server's do not, so this loop settles.
        let api = self.api.clone();
        let reconnect = move || api.reconnect();
        let output = self.latest.addresses.clone();
        let task = address::run(self.config.clone(), self.health.clone(), inputs, output, reconnect);
        tasks.spawn_local(async { task.await.map_err(netlink_failure) });
    }
}
