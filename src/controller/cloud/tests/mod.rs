//! The cloud's loops, against a cluster and a cloud in memory.

mod machines;
mod routes;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

use super::*;
use crate::base::testing::{pass, with_paused_time};
use crate::config::CloudControl;
use crate::controller::fake::{FakeCluster, FakeNode};
use crate::health::Health;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const TABLES: [&str; 2] = ["a", "b"];

#[derive(Clone, Default)]
struct Account {
    machines: BTreeMap<String, Machine>,
    routes: Vec<Route>,
}

#[derive(Default)]
struct CloudState {
    account: Account,
    /// What reads show instead.
    stale: Option<Account>,
    failure: Option<Failure>,
    refuses_writes: bool,
    /// For each table.
    quota: Option<usize>,
    requests: usize,
    writes: Vec<Write>,
}

#[derive(Clone, Default)]
struct FakeCloud(Rc<RefCell<CloudState>>);

impl FakeCloud {
    fn state(&self) -> RefMut<'_, CloudState> {
        self.0.borrow_mut()
    }

    fn read(&self) -> Result<Account, CloudError> {
        let mut state = self.state();
        state.requests += 1;
        match state.failure {
            Some(failure) => Err(CloudError::new(failure, "scripted")),
            None => Ok(state.stale.as_ref().unwrap_or(&state.account).clone()),
        }
    }
}

impl Cloud for FakeCloud {
    fn machine_id<'a>(&self, provider_id: &'a str) -> Option<&'a str> {
        provider_id.strip_prefix("fake://")
    }

    async fn machines(&self, ids: &[&str]) -> Result<BTreeMap<String, Machine>, CloudError> {
        Ok(self.read()?.machines.into_iter().filter(|(id, _)| ids.contains(&id.as_str())).collect())
    }

    async fn routes(&self, _: &BTreeSet<String>) -> Result<Vec<Route>, CloudError> {
        Ok(self.read()?.routes)
    }

    async fn write(&self, write: &Write) -> Result<(), CloudError> {
        self.read()?;
        let state = &mut *self.state();
        state.writes.push(write.clone());
        let (routes, fail) = (&mut state.account.routes, |failure| Err(CloudError::new(failure, "scripted")));
        match write.clone() {
            _ if state.refuses_writes => return fail(Failure::Refused),
            Write::StopSourceCheck { interface } => {
                let interfaces = state.account.machines.values_mut().filter_map(|machine| machine.interface.as_mut());
                interfaces.filter(|it| it.id == interface).for_each(|it| it.checks_source = false);
            }
            Write::Create { table, destination, interface } => {
                let in_table = || routes.iter().filter(|route| route.table == table);
                if in_table().any(|route| route.destination == destination) {
                    return fail(Failure::Stale);
                } else if state.quota.is_some_and(|quota| in_table().count() >= quota) {
                    return fail(Failure::Quota);
                }
                routes.push(route(&table, &destination.to_string(), &interface[4..]));
            }
            Write::Replace { table, destination, interface } => {
                routes.retain(|route| (&route.table, route.destination) != (&table, destination));
                routes.push(route(&table, &destination.to_string(), &interface[4..]));
            }
            Write::Delete { table, destination } => {
                routes.retain(|it| (&it.table, it.destination) != (&table, destination))
            }
        }
        Ok(())
    }
}

/// A machine has its Node's name, and its interface has that after `eni-`.
fn route(table: &str, destination: &str, machine: &str) -> Route {
    let (interface, machine) = (Some(format!("eni-{machine}")), Some(machine.to_owned()));
    Route {
        table: table.to_owned(),
        destination: destination.parse().unwrap(),
        machine,
        interface,
        is_blackhole: false,
    }
}

struct Rig {
    cluster: FakeCluster,
    cloud: FakeCloud,
    settings: CloudControl,
    health: Rc<Health>,
    task: Option<JoinHandle<()>>,
}

impl Rig {
    /// With the Ready Nodes n0, n1 and so on, none of them new, and no controller yet.
    async fn new(nodes: usize, settings: CloudControl) -> Rig {
        let (cluster, cloud, health) = Default::default();
        let rig = Rig { cluster, cloud, settings, health, task: None };
        rig.cluster.share("clusterCIDR: 10.244.0.0/16");
        (0..nodes).for_each(|n| rig.add(&format!("n{n}"), &format!("10.244.{n}.0/24")));
        pass(10 * MINUTE).await;
        rig
    }

    async fn restart(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
        let Rig { cluster, cloud, settings, health, .. } = self;
        let (cluster, cloud, settings, health) = (cluster.clone(), cloud.clone(), settings.clone(), health.clone());
        self.task = Some(spawn_local(async move { run(&cluster, &cloud, &settings, &health).await }));
        pass(20 * SECOND).await;
    }

    fn add(&self, name: &str, pod_cidr: &str) {
        let interface = Some(Interface { id: format!("eni-{name}"), checks_source: true });
        self.cloud
            .state()
            .account
            .machines
            .insert(name.to_owned(), Machine { state: MachineState::Running, interface });
        let (provider_id, pod_cidrs) = (format!("fake://{name}"), vec![pod_cidr.parse().unwrap()]);
        self.cluster.state().create(FakeNode { provider_id, pod_cidrs, ..FakeNode::named(name) });
        self.set_ready(name, "True");
    }

    fn set_ready(&self, name: &str, status: &str) {
        let last_renewal = Some(self.cluster.state().now());
        self.cluster.state().edit(name, |node| {
            node.conditions.insert("Ready".into(), (status.into(), String::new()));
            node.last_renewal = last_renewal;
        });
    }
}
