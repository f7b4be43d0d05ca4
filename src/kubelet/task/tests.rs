//! The loop, with paused time and a scripted host.

use std::cell::{Cell, RefCell};

use super::*;
use crate::base::testing::{pass, with_paused_time};

const SECOND: Duration = Duration::from_secs(1);
const OLD: [u8; 4] = [192, 0, 2, 11];
const NEW: [u8; 4] = [192, 0, 2, 99];

#[derive(Default)]
struct FakeHost {
    usable: RefCell<Vec<IpAddr>>,
    is_server_unreachable: Cell<bool>,
    requests: Cell<usize>,
    health: Rc<Health>,
    addresses: watch::Sender<Published>,
    own: watch::Sender<Option<OwnNode>>,
    provided: watch::Sender<Option<String>>,
}

impl Host for Rc<FakeHost> {
    async fn usable_addresses(&self) -> Result<Vec<IpAddr>, String> {
        Ok(self.usable.borrow().clone())
    }

    async fn server_answers(&self) -> bool {
        !self.is_server_unreachable.get()
    }

    async fn request_restart(&self) -> Result<(), String> {
        self.requests.set(self.requests.get() + 1);
        Ok(())
    }
}

impl FakeHost {
    async fn start() -> Rc<FakeHost> {
        let host = Rc::new(FakeHost::default());
        let inputs = Inputs {
            families: Family::BOTH.into(),
            addresses: host.addresses.subscribe(),
            own: host.own.subscribe(),
            provided: host.provided.subscribe(),
        };
        tokio::task::spawn_local(run(host.clone(), host.health.clone(), inputs));
        host.host_has(OLD);
        host.node_has(OLD);
        pass(60 * SECOND).await;
        host
    }

    fn host_has(&self, address: [u8; 4]) {
        self.usable.replace(vec![address.into()]);
        self.addresses.send_replace(Published { ips: vec![address.into()], ..Published::default() });
    }

    fn node_has(&self, address: [u8; 4]) {
        self.own.send_replace(Some(OwnNode { kubelet_addresses: Some(vec![address.into()]), ..OwnNode::default() }));
    }
}

#[test]
fn a_changed_address_is_asked_for_until_the_node_has_it() {
    with_paused_time(async {
        let host = FakeHost::start().await;
        host.host_has(NEW);
        pass(3 * SECOND).await;
        assert_eq!(host.requests.get(), 1);
        assert!(host.health.concerns()[0].message.contains("192.0.2.11"));
        pass(10 * SECOND).await;
        assert_eq!(host.requests.get(), 2);
        host.node_has(NEW);
        pass(3600 * SECOND).await;
        assert_eq!((host.requests.get(), host.health.concerns()), (2, vec![]));
    })
}

#[test]
fn a_flap_asks_for_nothing() {
    with_paused_time(async {
        let host = FakeHost::start().await;
        for address in [NEW, OLD].repeat(10) {
            host.host_has(address);
            pass(SECOND).await;
        }
        pass(3600 * SECOND).await;
        assert_eq!((host.requests.get(), host.health.concerns()), (0, vec![]));
    })
}

#[test]
fn nothing_is_asked_for_while_the_api_server_is_out_of_reach() {
    with_paused_time(async {
        let host = FakeHost::start().await;
        host.is_server_unreachable.set(true);
        host.host_has(NEW);
        pass(3600 * SECOND).await;
        assert_eq!(host.requests.get(), 0);
        host.is_server_unreachable.set(false);
        pass(LONGEST_RETRY).await;
        assert_eq!(host.requests.get(), 1);
    })
}

#[test]
fn addresses_that_are_the_agents_concern_the_kubelet_only_through_its_annotation() {
    with_paused_time(async {
        let host = FakeHost::start().await;
        host.own.send_replace(Some(OwnNode::default()));
        host.host_has(NEW);
        pass(60 * SECOND).await;
        assert_eq!(host.requests.get(), 0);
        host.provided.send_replace(Some("192.0.2.11".to_owned()));
        pass(3 * SECOND).await;
        assert_eq!(host.requests.get(), 1);
    })
}

#[test]
fn a_family_that_the_node_lacks_is_asked_for_once_the_host_has_it() {
    with_paused_time(async {
        let host = FakeHost::start().await;
        let ips = vec![OLD.into(), "2001:db8::11".parse().unwrap()];
        host.addresses.send_replace(Published { ips: ips.clone(), ..Published::default() });
        pass(3 * SECOND).await;
        assert!(host.health.concerns()[0].message.contains("2001:db8::11"));
        host.usable.replace(ips.clone());
        host.own.send_replace(Some(OwnNode { kubelet_addresses: Some(ips), ..OwnNode::default() }));
        pass(3600 * SECOND).await;
        assert_eq!((host.requests.get(), host.health.concerns()), (1, vec![]));
    })
}
