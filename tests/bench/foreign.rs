//! What other programs' routes, links and addresses cost the agent.

use lab::*;

use crate::measure::{Bench, cost};
use crate::table::{mib, time};

impl Bench<'_> {
    fn batch(&self, count: usize, commands: impl Fn(usize) -> String) {
        let file = write("foreign.batch", (0..count).map(|number| commands(number) + "\n").collect::<String>());
        self.host.sh(&format!("ip -batch {file}"));
    }

    /// As a BGP daemon with a large table, a container runtime, and kube-proxy in IPVS mode would make them.
    pub fn foreign_churn(&mut self, agent: &Process) {
        const ROUTES: usize = 100_000;
        let address = |number: usize| format!("100.{}.{}.{}", 64 + (number >> 16), number >> 8 & 255, number & 255);
        let route = |verb: &str, number| format!("route {verb} {}/32 via 198.18.0.1 proto 12", address(number));

        let adding = cost(agent, || self.batch(ROUTES, |number| route("add", number)));
        self.deleted_route("… beside 100,000 foreign routes");
        let deleting = cost(agent, || self.batch(ROUTES, |number| route("del", number)));
        self.table.add("CPU for 100,000 foreign routes added and deleted", "", time(adding + deleting));

        let links = cost(agent, || {
            self.batch(200, |n| format!("link add pod{n} group 9 up type veth peer name end{n}\nlink set end{n} up"));
            self.host.sh("ip link del group 9");
        });
        self.table.add("CPU for 200 veth pairs added and deleted", "", time(links));

        self.host.sh("ip link add services type bridge");
        let addresses = cost(agent, || {
            for verb in ["add", "del"] {
                self.batch(2000, |number| format!("address {verb} {}/32 dev services", address(number)));
            }
        });
        self.host.sh("ip link del services");
        self.table.add("CPU for 2,000 foreign addresses added and deleted", "", time(addresses));
        self.table.add("Peak memory after all that churn", "≤ 20 MiB", mib(agent.usage().peak_mib));
    }
}
