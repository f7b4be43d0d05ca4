//! The loop against a scripted kernel. Time is paused, so a sleep only moves the clock.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use tokio::sync::Notify;

use super::*;
use crate::address::host::Host;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::testing::Scratch;
use crate::base::text::join;
use crate::config::tests::parse;
use crate::netlink::{Address, Event, Link, Object, Route, Verb};

const ETH0: u32 = 2;
const ETH1: u32 = 3;
/// Long enough for the loop to act on an event, and far shorter than any of its timers.
const MOMENT: Duration = Duration::from_millis(100);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn address(link: u32, net: &str) -> Address {
    Address { link, net: net.parse().unwrap(), permanent: true, ..Address::default() }
}

/// A host with 192.0.2.11 on eth0, which leads to the API server, and 198.51.100.7 on eth1; and all that the
/// loop did on it.
#[derive(Default)]
struct FakeHost {
    host: RefCell<Host>,
    events: RefCell<VecDeque<Event>>,
    event_sent: Notify,
    reads_fail: Cell<bool>,
    reads: Cell<u32>,
    new_sources: Cell<u32>,
    /// Each value that was published, as its addresses.
    published: RefCell<Vec<String>>,
    health: Rc<Health>,
    instance: watch::Sender<Option<Instance>>,
    provided: watch::Sender<Option<String>>,
    scratch: Scratch,
}

impl Kernel for &FakeHost {
    fn resubscribe(&mut self, _: &[IpAddr]) -> Result<(), netlink::Error> {
        self.events.borrow_mut().clear();
        Ok(())
    }

    async fn read_host(&mut self, server: &[IpAddr], _: &StoredChoice) -> Result<Host, netlink::Error> {
        self.reads.set(self.reads.get() + 1);
        if self.reads_fail.get() {
            return Err(netlink::Error::Interrupted);
        }
        let mut host = Host { server: server.to_vec(), ..self.host.borrow().clone() };
        if let Some(source) = host.addresses.iter().find(|address| address.link == ETH0) {
            host.toward_server.push(Route { link: Some(ETH0), source: Some(source.ip()), ..Route::default() });
        }
        Ok(host)
    }

    async fn wait_for(&mut self, matters: impl Fn(&Event) -> bool) {
        while !self.events.take().iter().any(&matters) {
            self.event_sent.notified().await;
        }
    }
}

impl FakeHost {
    fn new() -> FakeHost {
        let link =
            |index, name: &str| Link { index, name: name.into(), enabled: true, carrier: true, ..Link::default() };
        let host = Host {
            links: [(ETH0, link(ETH0, "eth0")), (ETH1, link(ETH1, "eth1"))].into(),
            addresses: vec![address(ETH0, "192.0.2.11/24"), address(ETH1, "198.51.100.7/24")],
            ..Host::default()
        };
        FakeHost { host: RefCell::new(host), ..FakeHost::default() }
    }

    /// Runs the loop for as long as `scenario` lasts, which starts after the first reading.
    async fn run(&self, settings: &str, scenario: impl Future<Output = ()>) {
        let config = Rc::new(Config { state_dir: self.state_dir(), ..parse(settings).unwrap() });
        let (_server, server) = watch::channel(Some(vec!["203.0.113.1".parse().unwrap()]));
        let inputs = Inputs {
            server,
            awaits_server: watch::channel(false).1,
            instance: self.instance.subscribe(),
            provided: self.provided.subscribe(),
        };
        let (output, mut published) = watch::channel(Published::default());
        let on_new_source = || self.new_sources.set(self.new_sources.get() + 1);
        let record = async {
            while published.changed().await.is_ok() {
                let shown = match &published.borrow_and_update().addresses {
                    Some(addresses) => join(addresses.iter().map(|entry| &entry.address), ","),
                    None => "left alone".to_owned(),
                };
                self.published.borrow_mut().push(shown);
            }
        };
        let scenario = async {
            sleep(MOMENT).await;
            scenario.await;
        };
        tokio::select! {
            ended = follow(self, config, self.health.clone(), inputs, output, on_new_source) => panic!("{ended:?}"),
            () = record => panic!("the loop dropped its output"),
            () = scenario => {}
        }
    }

    fn send(&self, event: Event) {
        self.events.borrow_mut().push_back(event);
        self.event_sent.notify_one();
    }

    fn add(&self, link: u32, net: &str) {
        self.host.borrow_mut().addresses.push(address(link, net));
        self.send(Event::Changed(Verb::Added, Object::Address(address(link, net))));
    }

    fn remove(&self, link: u32, net: &str) {
        self.host.borrow_mut().addresses.retain(|held| *held != address(link, net));
        self.send(Event::Changed(Verb::Removed, Object::Address(address(link, net))));
    }

    fn set_carrier(&self, index: u32, carrier: bool) {
        let link = Link { carrier, ..self.host.borrow().links[&index].clone() };
        self.host.borrow_mut().links.insert(index, link.clone());
        self.send(Event::Changed(Verb::Added, Object::Link(link)));
    }

    fn published(&self) -> Vec<String> {
        self.published.borrow().clone()
    }

    fn concerns(&self) -> String {
        join(self.health.concerns().iter().map(|concern| &concern.message), "; ")
    }

    fn stored(&self) -> String {
        let choice: StoredChoice = std::fs::read(self.state_dir().join("address.json"))
            .map(|bytes| serde_json::from_slice(&bytes).unwrap())
            .unwrap_or_default();
        join(choice.chosen.iter().map(|stored| stored.address), ",")
    }

    fn state_dir(&self) -> PathBuf {
        self.scratch.path().join("state")
    }
}

#[tokio::test(start_paused = true)]
async fn a_flap_shorter_than_the_hold_down_publishes_nothing() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.set_carrier(ETH0, false);
        sleep(seconds(4)).await;
        assert_eq!(fake.concerns(), "waiting briefly for 192.0.2.11, the address chosen before");
        fake.set_carrier(ETH0, true);
        sleep(seconds(60)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11"]);
    assert_eq!(fake.concerns(), "");
}

#[tokio::test(start_paused = true)]
async fn a_longer_outage_moves_to_the_next_best_address_and_back() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.set_carrier(ETH0, false);
        sleep(seconds(5)).await;
        assert_eq!(fake.published(), ["192.0.2.11"]);
        sleep(MOMENT).await;
        assert_eq!(fake.published(), ["192.0.2.11", "198.51.100.7"]);
        assert_eq!(fake.stored(), "192.0.2.11", "a provisional choice is not stored");
        fake.set_carrier(ETH0, true);
        sleep(MOMENT).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "198.51.100.7", "192.0.2.11"]);
}

#[tokio::test(start_paused = true)]
async fn the_default_routes_address_only_stands_in_for_a_lease_that_is_late() {
    let fake = FakeHost::new();
    let default = Route { destination: "0.0.0.0/0".parse().unwrap(), link: Some(ETH1), ..Route::default() };
    fake.host.borrow_mut().default_routes.push(default);
    let scenario = async {
        fake.remove(ETH0, "192.0.2.11/24");
        sleep(seconds(60)).await;
        assert_eq!(fake.stored(), "192.0.2.11");
        fake.add(ETH0, "192.0.2.21/24");
        sleep(MOMENT).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "198.51.100.7", "192.0.2.21"]);
    assert_eq!(fake.stored(), "192.0.2.21");
}

#[tokio::test(start_paused = true)]
async fn a_replaced_address_is_published_at_once_and_renews_connections() {
    let fake = FakeHost::new();
    let scenario = async {
        assert_eq!(fake.new_sources.get(), 0);
        fake.remove(ETH0, "192.0.2.11/24");
        fake.add(ETH0, "192.0.2.21/24");
        sleep(MOMENT).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "192.0.2.21"]);
    assert_eq!(fake.new_sources.get(), 1);
    assert_eq!(fake.stored(), "192.0.2.21");
}

#[tokio::test(start_paused = true)]
async fn routes_only_mode_renews_connections_and_publishes_nothing() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.remove(ETH0, "192.0.2.11/24");
        fake.add(ETH0, "192.0.2.21/24");
        sleep(MOMENT).await;
    };
    fake.run("mode: routes-only\nclusterCIDR: 10.244.0.0/16", scenario).await;
    assert!(fake.published().is_empty());
    assert_eq!(fake.new_sources.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_keeps_the_last_answer_and_is_retried() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.reads_fail.set(true);
        fake.remove(ETH0, "192.0.2.11/24");
        fake.add(ETH0, "192.0.2.21/24");
        sleep(seconds(5)).await;
        assert_eq!(fake.reads.get(), 4, "at start, after the event, and 2 s and 4 s later");
        assert_eq!(fake.published(), ["192.0.2.11"]);
        assert!(fake.concerns().starts_with("cannot read this host's addresses"));
        fake.reads_fail.set(false);
        sleep(seconds(2)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "192.0.2.21"]);
    assert_eq!(fake.concerns(), "");
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_holds_nothing_up_and_is_retried() {
    let fake = FakeHost::new();
    fs::write(fake.state_dir(), "a file where the directory belongs").unwrap();
    let scenario = async {
        fs::remove_file(fake.state_dir()).unwrap();
        assert_eq!(fake.published(), ["192.0.2.11"]);
        assert!(fake.concerns().starts_with("cannot write"));
        sleep(seconds(30)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.stored(), "192.0.2.11");
    assert_eq!(fake.concerns(), "");
}

#[tokio::test(start_paused = true)]
async fn an_event_storm_is_rate_limited_and_its_last_change_is_seen() {
    let fake = FakeHost::new();
    let scenario = async {
        for _ in 0..3000 {
            fake.send(Event::Lost);
            sleep(Duration::from_millis(10)).await;
        }
        let reads = fake.reads.get();
        assert!((78..=82).contains(&reads), "a burst of 20, then two a second for 30 s, not {reads}");
        fake.remove(ETH0, "192.0.2.11/24");
        fake.add(ETH0, "192.0.2.21/24");
        sleep(seconds(1)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "192.0.2.21"]);
}

#[tokio::test(start_paused = true)]
async fn at_rest_the_host_is_read_every_five_minutes() {
    let fake = FakeHost::new();
    let scenario = async {
        for reads in 1..=3 {
            sleep(seconds(299)).await;
            assert_eq!(fake.reads.get(), reads);
            sleep(seconds(1)).await;
            assert_eq!(fake.reads.get(), reads + 1);
        }
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11"]);
}

#[tokio::test(start_paused = true)]
async fn once_settled_other_addresses_and_renewed_leases_cause_no_read() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.add(ETH1, "198.51.100.8/24");
        fake.set_carrier(ETH1, false);
        fake.send(Event::Changed(Verb::Added, Object::Address(address(ETH0, "192.0.2.11/24"))));
        sleep(seconds(60)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.reads.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_family_is_waited_for_then_named_then_added() {
    let fake = FakeHost::new();
    let scenario = async {
        sleep(seconds(9)).await;
        assert_eq!(fake.concerns(), "waiting briefly for an IPv6 address");
        assert!(fake.published().is_empty());
        sleep(seconds(1)).await;
        assert!(fake.concerns().starts_with("no usable IPv6 address"));
        fake.add(ETH0, "2001:db8::b/64");
        sleep(MOMENT).await;
    };
    fake.run("ipFamily: ipv4,ipv6", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "192.0.2.11,2001:db8::b"]);
    assert_eq!(fake.concerns(), "");
}

#[tokio::test(start_paused = true)]
async fn an_address_that_the_kubelet_names_is_awaited_without_touching_the_node() {
    let fake = FakeHost::new();
    let scenario = async {
        fake.provided.send_replace(Some("198.51.100.8".to_owned()));
        sleep(MOMENT).await;
        fake.add(ETH1, "198.51.100.8/24");
        sleep(MOMENT).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "left alone", "198.51.100.8"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_before_the_cloud_answers() {
    let fake = FakeHost::new();
    let scenario = async {
        sleep(seconds(600)).await;
        let addresses = vec![NodeAddress::new(AddressType::InternalIP, "198.51.100.7")];
        fake.instance.send_replace(Some(Instance { addresses, ..Instance::default() }));
        sleep(MOMENT).await;
    };
    fake.run("cloudProvider: file\nmetadataFile: /unread", scenario).await;
    assert_eq!(fake.published(), ["198.51.100.7"]);
}

#[tokio::test(start_paused = true)]
async fn a_choice_that_cannot_be_read_is_kept_and_counts_once_it_can() {
    let fake = FakeHost::new();
    let (path, target) = (fake.state_dir().join("address.json"), fake.scratch.path().join("late"));
    std::fs::create_dir(fake.state_dir()).unwrap();
    std::os::unix::fs::symlink(&target, &path).unwrap();
    let scenario = async {
        sleep(seconds(60)).await;
        assert!(path.is_symlink() && fake.concerns().contains("could not be read"));
        std::fs::write(&target, r#"{"version":1,"chosen":[{"address":"198.51.100.7","interface":"eth1"}]}"#).unwrap();
        sleep(seconds(31)).await;
    };
    fake.run("", scenario).await;
    assert_eq!(fake.published(), ["192.0.2.11", "198.51.100.7"]);
    assert_eq!(fake.concerns(), "");
}
