//! The loop, with paused time and a scripted host.

use std::cell::{Cell, RefCell};

use super::*;
use crate::base::testing::{pass, with_paused_time};

const SECOND: Duration = Duration::from_secs(1);
const OLD: [u8; 4] = [192, 0, 2, 11];
const NEW: [u8; 4] = [192, 0, 2, 99];

#[derive(Default)]
struct Scene {
    usable: RefCell<Vec<IpAddr>>,
    is_cut_off: Cell<bool>,
    requests: Cell<usize>,
    health: Rc<Health>,
    addresses: watch::Sender<Published>,
    own: watch::Sender<Option<OwnNode>>,
    provided: watch::Sender<Option<String>>,
}

impl Host for Rc<Scene> {
    async fn usable_addresses(&self) -> Result<Vec<IpAddr>, String> {
        Ok(self.usable.borrow().clone())
    }

    async fn server_answers(&self) -> bool {
        !self.is_cut_off.get()
    }

    async fn request_restart(&self) -> Result<(), String> {
        self.requests.set(self.requests.get() + 1);
        Ok(())
    }
}

impl Scene {
    async fn start() -> Rc<Scene> {
        let scene = Rc::new(Scene::default());
        let inputs = Inputs {
            addresses: scene.addresses.subscribe(),
            own: scene.own.subscribe(),
            provided: scene.provided.subscribe(),
        };
        tokio::task::spawn_local(run(scene.clone(), scene.health.clone(), inputs));
        scene.host_has(OLD);
        scene.node_has(OLD);
        pass(60 * SECOND).await;
        scene
    }

    fn host_has(&self, address: [u8; 4]) {
        self.usable.replace(vec![address.into()]);
        self.addresses.send_replace(Published { ips: vec![address.into()], ..Published::default() });
    }

    fn node_has(&self, address: [u8; 4]) {
        self.own.send_replace(Some(OwnNode { pod_cidrs: Vec::new(), kubelet_addresses: Some(vec![address.into()]) }));
    }
}

#[test]
fn a_changed_address_is_asked_for_until_the_node_has_it() {
    with_paused_time(async {
        let scene = Scene::start().await;
        scene.host_has(NEW);
        pass(3 * SECOND).await;
        assert_eq!(scene.requests.get(), 1);
        assert!(scene.health.concerns()[0].message.contains("192.0.2.11"));
        pass(10 * SECOND).await;
        assert_eq!(scene.requests.get(), 2);
        scene.node_has(NEW);
        pass(3600 * SECOND).await;
        assert_eq!((scene.requests.get(), scene.health.concerns()), (2, vec![]));
    })
}

#[test]
fn a_flap_asks_for_nothing() {
    with_paused_time(async {
        let scene = Scene::start().await;
        for address in [NEW, OLD].repeat(10) {
            scene.host_has(address);
            pass(SECOND).await;
        }
        pass(3600 * SECOND).await;
        assert_eq!((scene.requests.get(), scene.health.concerns()), (0, vec![]));
    })
}

#[test]
fn nothing_is_asked_for_while_the_api_server_is_out_of_reach() {
    with_paused_time(async {
        let scene = Scene::start().await;
        scene.is_cut_off.set(true);
        scene.host_has(NEW);
        pass(3600 * SECOND).await;
        assert_eq!(scene.requests.get(), 0);
        scene.is_cut_off.set(false);
        pass(LAST_RETRY).await;
        assert_eq!(scene.requests.get(), 1);
    })
}

#[test]
fn addresses_that_are_the_agents_concern_the_kubelet_only_through_its_annotation() {
    with_paused_time(async {
        let scene = Scene::start().await;
        scene.own.send_replace(Some(OwnNode::default()));
        scene.host_has(NEW);
        pass(60 * SECOND).await;
        assert_eq!(scene.requests.get(), 0);
        scene.provided.send_replace(Some("192.0.2.11".to_owned()));
        pass(3 * SECOND).await;
        assert_eq!(scene.requests.get(), 1);
    })
}
