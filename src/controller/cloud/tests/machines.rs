use super::super::node::SHUTDOWN_TAINT;
use super::*;
use crate::node::OWNERSHIP_ANNOTATION;

fn deleting() -> CloudControl {
    CloudControl { deletes_gone_nodes: true, ..CloudControl::default() }
}

impl Rig {
    /// `None` takes the machine off the list.
    fn lose(&self, name: &str, state: Option<MachineState>) {
        let machines = &mut self.cloud.state().account.machines;
        machines.remove(name);
        machines.extend(state.map(|state| (name.to_owned(), Machine { state, interface: None })));
        self.set_ready(name, "Unknown");
    }

    fn terminate(&self, name: &str) {
        self.lose(name, Some(MachineState::Terminated));
    }
}

#[test]
fn a_stopped_machines_node_is_tainted_until_it_is_ready() {
    with_paused_time(async {
        let mut rig = Rig::new(2, deleting()).await;
        rig.restart().await;
        rig.cluster.state().edit("n1", |node| node.taints.push("theirs".into()));
        rig.lose("n1", Some(MachineState::Stopped));
        pass(60 * MINUTE).await;
        assert_eq!(rig.cluster.node("n1").unwrap().taints, ["theirs", SHUTDOWN_TAINT]);
        rig.cloud.state().failure = Some(Failure::Unavailable);
        rig.set_ready("n1", "True");
        pass(SECOND).await;
        assert_eq!(rig.cluster.node("n1").unwrap().taints, ["theirs"]);
    })
}

#[test]
fn a_gone_machine_is_reported_and_its_node_is_deleted_only_on_request_and_after_minutes() {
    for (state, deletes_gone_nodes) in [(Some(MachineState::Terminated), true), (None, true), (None, false)] {
        with_paused_time(async {
            let mut rig = Rig::new(2, CloudControl { deletes_gone_nodes, ..deleting() }).await;
            rig.restart().await;
            rig.lose("n1", state);
            pass(5 * MINUTE - SECOND).await;
            assert!(rig.cluster.node("n1").is_some());
            pass(2 * MINUTE).await;
            assert_eq!(rig.cluster.node("n1").is_none(), deletes_gone_nodes);
            let expected = if deletes_gone_nodes { &["MachineGone", "DeletingNode"][..] } else { &["MachineGone"] };
            assert_eq!(rig.cluster.state().reasons("n1"), expected);
        })
    }
}

#[test]
fn no_doubtful_case_deletes_a_node() {
    type Arrange = fn(&Rig);
    let cases: [(&str, Arrange); 10] = [
        ("wrong credentials", |rig| rig.cloud.state().failure = Some(Failure::Credentials)),
        ("an empty list", |rig| rig.cloud.state().account.machines.clear()),
        ("a Ready Node that is hidden", |rig| drop(rig.cloud.state().account.machines.remove("n0"))),
        ("no Ready Node", |rig| (0..6).for_each(|n| rig.set_ready(&format!("n{n}"), "Unknown"))),
        ("many at once", |rig| ["n2", "n3", "n4"].iter().for_each(|name| rig.lose(name, None))),
        ("a Node that is heard from", |rig| rig.set_ready("n1", "False")),
        ("a Lease that is renewed", |rig| {
            rig.cluster.state().edit("n1", |it| it.last_renewal = Some(jiff::Timestamp::MAX))
        }),
        ("another cloud", |rig| rig.cluster.state().edit("n1", |node| node.provider_id = "other://n1".into())),
        ("the control plane", |rig| {
            let label = ("node-role.kubernetes.io/control-plane".to_owned(), String::new());
            rig.cluster.state().edit("n1", |node| node.labels.extend([label]));
        }),
        ("a standalone Node", |rig| {
            let owned = (OWNERSHIP_ANNOTATION.to_owned(), r#"{"version":1,"machine":"a"}"#.to_owned());
            rig.cluster.state().edit("n1", |node| node.annotations.extend([owned]));
        }),
    ];
    for (case, arrange) in cases {
        with_paused_time(async {
            let mut rig = Rig::new(6, deleting()).await;
            rig.restart().await;
            rig.terminate("n1");
            arrange(&rig);
            pass(120 * MINUTE).await;
            assert_eq!(rig.cluster.state().etcd.nodes.len(), 6, "{case}");
        })
    }
}

#[test]
fn a_machine_that_was_never_listed_or_is_listed_now_and_then_keeps_its_node() {
    with_paused_time(async {
        let mut rig = Rig::new(3, deleting()).await;
        rig.lose("n1", None);
        rig.restart().await;
        for state in [None, Some(MachineState::Running)].repeat(10) {
            rig.lose("n2", state);
            rig.cluster.state().edit("n2", |node| node.last_renewal = None);
            pass(3 * MINUTE).await;
        }
        assert_eq!(rig.cluster.state().etcd.nodes.len(), 3);
        assert!(rig.health.concerns()[0].message.contains("n1"));
    })
}
