//! The machine's identity and addresses, and its Node.

use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::access::own_identity;
use super::node_address;
use crate::address::Published;
use crate::api::NODE_USER_PREFIX;
use crate::base::node_address::NodeAddress;
use crate::base::text::{join, printable};
use crate::config::{Config, Mode};
use crate::doctor::facts::Facts;
use crate::doctor::finding::{Finding, fail, failures, given, pass, skip};
use crate::doctor::remedy::{RESTART, edit, note, quote};
use crate::node::{
    Change, Identity, NodeSources, Problem, Wanted, check_ownership, conflict, difference, differing_write_once_fields,
    internal_ips, is_uninitialized, local_node, needs_duplicate_check,
};
use crate::peers::AddressOwner;

pub fn metadata(facts: &Facts) -> Finding {
    if let Some(why) = &facts.metadata_failure {
        let change = "Fix the cause, or correct cloudProvider and the settings that say where its metadata is.";
        return fail(why, edit(&facts.file, change));
    }
    given(&facts.survey, |survey| match survey.instance.as_ref().and_then(|instance| instance.provider_id.as_ref()) {
        Some(id) => pass(format!("this machine is {id}")),
        None => pass("it was read, and gives no providerID"),
    })
}

pub fn address(facts: &Facts) -> Finding {
    if facts.metadata_failure.is_some() {
        return skip("needs cloud metadata");
    }
    given(&facts.survey, |survey| {
        let selection = &survey.selection;
        match selection.shortfall() {
            Some(why) => {
                let change =
                    "Add an address, or correct nodeIP, interface, subnet, ipFamily or the kubelet's --node-ip.";
                fail(why, format!("kube-node-agent addresses\n{}", edit(&facts.file, change)))
            }
            None if selection.picks.is_empty() => pass(join(&selection.addresses, ", ")),
            None => {
                let picks = join(selection.picks.iter().map(|it| format!("{} on {}", it.address, it.interface)), ", ");
                pass(join([&picks].into_iter().chain(&selection.warning), "; "))
            }
        }
    })
}

pub fn node(facts: &Facts, found: Option<&Node>) -> Finding {
    let Facts { config, machine, file, .. } = facts;
    let (name, identity) = match (&facts.name, &facts.identity) {
        (Ok(name), Ok(identity)) => (name, identity.clone()),
        (Err(why), _) | (_, Err(why)) => return skip(why),
    };
    if let Some(why) = facts.clone_conflict() {
        return fail(printable(why), new_identity(config));
    }
    if let Some(failure) = failures(held_by_others(facts, name, &identity, found)) {
        return failure;
    }
    let Some(node) = found else {
        return match &identity.pod_cidrs {
            Err(why) => fail(why, edit(file, "Correct podCIDR or clusterCIDR.")),
            Ok(_) if config.node.register => pass(format!("the name {name} is free; the service registers it")),
            Ok(_) => fail(
                format!("the kubelet has registered no Node {name}"),
                format!("{}\nsystemctl start kubelet", note("If the kubelet uses another name, set nodeName to it.")),
            ),
        };
    };
    let replace = format!(
        "{}\nkubectl delete node {}",
        note("Only if this machine replaces that Node, whose pods go with it; as the cluster's administrator:"),
        quote(name)
    );
    if config.is(Mode::Standalone)
        && let Err(why) = check_ownership(node, machine, identity.provider_id.as_deref())
    {
        return fail(why, format!("{replace}\n# On this host:\n{RESTART}"));
    }
    let (complete, addresses) = (!identity.awaits_cloud, &Published::default());
    let wanted = NodeSources {
        config,
        name,
        machine,
        identity,
        addresses,
        network: None,
        findings: None,
        diagnosis: None,
        stand_in: &Default::default(),
        notices: None,
        host: None,
    };
    let problems = difference(node, &Wanted::new(wanted, Some(node))).problems.into_iter().map(|(reason, why)| {
        let remedy = match reason {
            Problem::ProviderIdMismatch | Problem::PodCidrMismatch if config.is(Mode::Kubelet) => {
                format!("{replace}\n# On this host:\nsystemctl restart kubelet")
            }
            Problem::ProviderIdMismatch | Problem::PodCidrMismatch => replace.clone(),
            Problem::NewerAgent => format!("{}\n{RESTART}", note("Install the newer release of the agent, then:")),
            Problem::NoProviderId => edit(file, "Set cloudProvider, to none if there is no cloud, or set providerID."),
            Problem::InvalidPodCidr => edit(file, "Correct podCIDR or clusterCIDR."),
        };
        (why, remedy)
    });
    if let Some(failure) = failures(problems.chain(stale_address(facts, name, node))) {
        return failure;
    }
    if complete {
        pass(format!("Node {name} agrees with this machine"))
    } else {
        skip("needs cloud metadata, to compare the providerID")
    }
}

/// The pod CIDRs and the providerID that the settings give this Node, and that another Node already has.
fn held_by_others(facts: &Facts, name: &str, identity: &Identity, node: Option<&Node>) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for change in differing_write_once_fields(node, identity) {
        if needs_duplicate_check(&facts.config, &change)
            && let Some(why) = conflict(&change, name, &facts.cluster.holders)
        {
            found.push((why, edit(&facts.file, format!("Give this host its own {}.", change.field()))));
        }
    }
    found
}

pub fn wants_a_held_range(facts: &Facts) -> bool {
    let (Ok(name), Ok(Identity { pod_cidrs: Ok(ours), .. })) = (&facts.name, &facts.identity) else { return false };
    conflict(&Change::PodCidrs(ours.clone()), name, &facts.cluster.holders).is_some()
}

fn new_identity(config: &Config) -> String {
    let advice = note(format!(
        "If this machine is the copy, change its hostname or nodeName and any podCIDR, and replace {}. Then:",
        config.kubeconfig.display()
    ));
    format!("{advice}\nrm /etc/machine-id && systemd-machine-id-setup\n{RESTART}")
}

fn stale_address(facts: &Facts, name: &str, node: &Node) -> Option<(String, String)> {
    // A cloud may list addresses that no interface has.
    if facts.metadata_failure.is_some() {
        return None;
    }
    let survey = facts.survey.as_ref().ok()?;
    let chosen = survey.selection.ips();
    let mut held = survey.usable.clone();
    let owner = local_node(&facts.config, name, Some(node), &chosen).address_owner;
    if owner == AddressOwner::Agent {
        held.extend(survey.selection.addresses.iter().filter_map(NodeAddress::ip));
    }
    node_address::stale(&node_address::AddressFacts {
        on_node: &internal_ips(node),
        owner,
        held: &held,
        chosen: &chosen,
        node_ip: &facts.kubelets_node_ip,
        has_systemd: facts.booted_with_systemd,
    })
}

pub fn taint(node: Option<&Node>, user: Option<&str>, config: &Config, file: &Path) -> Finding {
    match (node, user) {
        (None, _) => skip("the Node is not registered yet"),
        (Some(node), _) if !is_uninitialized(node) => pass("the Node has no uninitialized taint"),
        (_, None) => skip("the Node has the uninitialized taint, and the server does not tell who we are"),
        (Some(node), Some(user)) if user.starts_with(NODE_USER_PREFIX) => fail(
            format!("the Node has the uninitialized taint, which a node identity such as {user} may not lift"),
            own_identity(config, file, &node.name_any()),
        ),
        (_, Some(user)) => pass(format!("{user} is no node identity, so it may lift the uninitialized taint")),
    }
}

/// What the kubelet last heard from the container runtime, which `status` shows too.
pub fn runtime(node: Option<&Node>, has_cni_file: bool, file: &Path) -> Finding {
    let conditions = node.and_then(|node| node.status.as_ref()?.conditions.as_ref());
    let Some(ready) = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready") else {
        return skip("the kubelet has not reported yet");
    };
    let message = ready.message.as_deref().unwrap_or_default();
    if ready.status == "True" {
        pass("the kubelet is Ready, so its container runtime reports a network")
    } else if !message.contains("NetworkPluginNotReady") {
        skip("the kubelet is not Ready, for another reason than its network")
    } else if !has_cni_file {
        skip("needs the CNI file; see `cni-file`")
    } else {
        let change = "If this lasts, set cniConfDir and cniBinDir to the directories that the container runtime uses.";
        fail(format!("the container runtime reports no network: {}", printable(message)), edit(file, change))
    }
}

pub fn kubelet(pid: Option<u32>, file: &Path) -> Finding {
    match pid {
        None => pass("no kubelet runs here"),
        Some(pid) => fail(
            format!("a kubelet runs here (process {pid}), and standalone mode is for hosts without one"),
            edit(file, "Set mode: kubelet. Or keep the mode, and run: systemctl disable --now kubelet"),
        ),
    }
}
