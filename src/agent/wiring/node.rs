//! Starts the tasks that keep this host's Node, its Lease and its credentials.

use std::rc::Rc;

use futures_util::future::join;
use tokio::sync::{mpsc, watch};

use super::{EVENTS_IN_FLIGHT, Tasks, Wiring, spawn};
use crate::api::wire::{self, Object};
use crate::api::{self, Selection};
use crate::base::failure::Failure;
use crate::base::ip::Family;
use crate::config::Mode;
use crate::faults::{CredentialFault, watch_credentials};
use crate::kubelet;
use crate::node::{self, LeaseChannels, LeaseTask, NodeTask};
use crate::peers::RecordState;

impl Wiring {
    pub(super) fn start_node(&self, name: Rc<str>, tasks: &mut Tasks) {
        let Wiring { api, config, health, machine, latest, .. } = self;
        let credential_faults = self.start_credentials(name.clone(), tasks);

        // A task of its own, or its progress would hide a stuck Node task from the watchdog.
        let (events, versions) = mpsc::channel(EVENTS_IN_FLIGHT);
        let (watcher, watched) = (api.clone(), name.clone());
        spawn(tasks, async move {
            api::follow(&watcher, Selection::Node(&watched), wire::Node::resource_version, events).await
        });

        let (lease_request, lease_status) = (watch::Sender::default(), watch::Sender::default());
        if config.is(Mode::Standalone) {
            let stopping = self.stopping.clone();
            let channels = LeaseChannels { request: lease_request.subscribe(), status: lease_status.clone(), stopping };
            spawn(tasks, LeaseTask::new(api.clone(), health.clone(), name.clone(), &config.state_dir, channels).run());
        } else {
            self.start_kubelet(&name, tasks);
        }

        if self.once || !config.routes_peers() {
            latest.record.send_replace(RecordState::No);
        }
        let inputs = node::Inputs {
            versions,
            addresses: latest.addresses.subscribe(),
            instance: latest.instance.subscribe(),
            notices: latest.notices.subscribe(),
            network: latest.report.subscribe(),
            findings: latest.findings.subscribe(),
            credential_faults,
            settings_warnings: latest.settings_warnings.subscribe(),
            diagnosis: latest.diagnosis.subscribe(),
            stand_in: latest.stand_in.subscribe(),
            record: latest.record.subscribe(),
            lease_status: lease_status.subscribe(),
        };
        let outputs = node::Outputs {
            lease_request,
            record: latest.wanted_record.clone(),
            clone_conflict: latest.clone_conflict.clone(),
            own: latest.own.clone(),
            provided: latest.provided.clone(),
        };
        let task = NodeTask::new(api.clone(), config.clone(), health.clone(), machine.clone(), name, inputs, outputs);
        tasks.spawn_local(async move { Err(Failure::Config(task.run().await.0)) });
    }

    fn start_credentials(&self, name: Rc<str>, tasks: &mut Tasks) -> watch::Receiver<Option<Vec<CredentialFault>>> {
        let (api, health, bootstrap) =
            (self.api.clone(), self.health.clone(), self.config.bootstrap_kubeconfig.clone());
        let (output, faults) = watch::channel(None);
        spawn(tasks, async move {
            join(api::maintain_certificate(&api, bootstrap.as_deref(), &name), watch_credentials(&api, &health, output))
                .await
        });
        faults
    }

    fn start_kubelet(&self, name: &str, tasks: &mut Tasks) {
        let inputs = kubelet::Inputs {
            families: Family::all_in(&self.config.addresses.cluster_cidrs),
            addresses: self.latest.addresses.subscribe(),
            own: self.latest.own.subscribe(),
            provided: self.latest.provided.subscribe(),
        };
        let host = kubelet::ThisHost { api: self.api.clone(), node_name: name.to_owned() };
        spawn(tasks, kubelet::run(host, self.health.clone(), inputs));
    }
}
