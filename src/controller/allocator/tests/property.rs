//! No block is ever on two Nodes, whatever happens to two controllers, the Nodes, the ranges and etcd.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use proptest::prelude::*;
use tokio::time::{Instant, sleep_until};

use super::*;
use crate::controller::election::Election;

/// Small, so that blocks are soon reused, and in sizes that overlap each other's.
const EDITS: [&str; 6] = [
    "{cidr: 10.244.0.0/22}",
    "{cidr: 10.244.0.0/23, nodeMaskSize: 26}",
    "{cidr: 10.244.2.0/23, nodeSelector: pool=edge}, {cidr: '10.244.0.0/23,fd00::/62', nodeMaskSize: '25,64'}",
    "{cidr: 10.96.0.0/15, nodeMaskSize: 17}, {cidr: 10.244.0.0/22, nodeMaskSize: 23}",
    "{cidr: 10.244.0.0/22}, {cidr: 10.244.0.0/23}",
    "",
];

#[derive(Clone, Debug)]
enum Step {
    /// Creates the Node, or relabels it.
    Label(u8, bool),
    Delete(u8),
    Edit(usize),
    Kill(usize),
    Pause(usize, u64),
    BackUp,
    Restore,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..12_u8, any::<bool>()).prop_map(|(node, is_edge)| Step::Label(node, is_edge)),
        5 => (0..12_u8).prop_map(Step::Delete),
        3 => (0..EDITS.len()).prop_map(Step::Edit),
        3 => (0..2_usize).prop_map(Step::Kill),
        4 => (0..2_usize, 1..60_u64).prop_map(|(controller, seconds)| Step::Pause(controller, seconds)),
        1 => Just(Step::BackUp),
        1 => Just(Step::Restore),
    ]
}

struct Controller {
    task: JoinHandle<()>,
    paused_until: Rc<Cell<Instant>>,
}

impl Controller {
    /// Without an election, both always think that they lead.
    fn start(cluster: &FakeCluster, is_elected: bool) -> Controller {
        let paused_until = Rc::new(Cell::new(Instant::now()));
        let (cluster, until) = (cluster.clone(), paused_until.clone());
        let task = spawn_local(async move {
            let health = Health::default();
            let allocate = async || run(&cluster, &health).await;
            let election = Election::new(&cluster, &health, "host");
            let mut work = pin!(async { if is_elected { election.lead(allocate).await } else { allocate().await } });
            loop {
                sleep_until(until.get()).await;
                poll_fn(
                    |context| if Instant::now() < until.get() { Poll::Ready(()) } else { work.as_mut().poll(context) },
                )
                .await;
            }
        });
        Controller { task, paused_until }
    }
}

async fn play(steps: Vec<(Step, u64)>, seed: u64, is_elected: bool) {
    fastrand::seed(seed);
    let cluster = FakeCluster::default();
    cluster.share(&format!("podRanges: [{}]", EDITS[0]));
    cluster.state().delays = Some(fastrand::Rng::with_seed(seed));
    let mut controllers = [(); 2].map(|()| Controller::start(&cluster, is_elected));
    let mut backup = cluster.state().etcd.clone();
    for (step, millis) in steps {
        match step {
            Step::Label(number, is_edge) => {
                let node = labelled(&format!("n{number}"), if is_edge { "edge" } else { "core" });
                match cluster.node(&node.name) {
                    Some(known) => cluster.state().put(FakeNode { labels: node.labels, ..known }),
                    None => cluster.state().create(node),
                }
            }
            Step::Delete(number) => cluster.state().delete(&format!("n{number}")),
            Step::Edit(index) => cluster.share(&format!("podRanges: [{}]", EDITS[index])),
            Step::Kill(index) => {
                std::mem::replace(&mut controllers[index], Controller::start(&cluster, is_elected)).task.abort()
            }
            Step::Pause(index, seconds) => {
                controllers[index].paused_until.set(Instant::now() + Duration::from_secs(seconds))
            }
            Step::BackUp => backup = cluster.state().etcd.clone(),
            // Only the election's deadline makes a leader forget what a restore has undone.
            Step::Restore if !is_elected => {}
            Step::Restore => {
                cluster.state().is_down = true;
                pass(Duration::from_secs(10)).await;
                let mut state = cluster.state();
                (state.etcd, state.is_down) = (backup.clone(), false);
                state.restart();
            }
        }
        pass(Duration::from_millis(millis)).await;
    }
    pass(Duration::from_secs(70)).await;
    controllers[1].task.abort();
    cluster.state().delays = None;
    cluster.share("podRanges: [{cidr: 10.244.0.0/16}]");
    pass(Duration::from_secs(120)).await;
    let state = cluster.state();
    assert_eq!(state.overlaps, [""; 0]);
    assert!(state.etcd.nodes.values().all(|node| !node.pod_cidrs.is_empty()), "{:?}", state.etcd.nodes);
}

proptest! {
    #![proptest_config(crate::base::testing::seeded(60))]
    #[test]
    fn no_block_is_given_twice_and_each_node_gets_one_in_the_end(
        steps in prop::collection::vec((step(), prop_oneof![0..400_u64, 0..6000_u64]), 30..80),
        seed in any::<u64>(),
        is_elected in any::<bool>(),
    ) {
        with_paused_time(play(steps, seed, is_elected));
    }
}
