//! The kubelet's drop-ins, each of which starts the agent with the kubelet, enabled or not.

use std::fs;
use std::path::Path;

use super::pod_network::remove_file;
use super::{Line, unit};
use crate::base::store;
use crate::kubelet::DROP_IN;

const DIRECTORY: &str = "/etc/systemd/system/kubelet.service.d";
const NODE_IP: &str = include_str!("../../systemd/kubelet/20-node-ip.conf");
const SHIPPED: [(&str, &str); 3] = [
    ("20-external.conf", include_str!("../../systemd/kubelet/20-external.conf")),
    ("20-node-ip.conf", NODE_IP),
    ("20-register-first.conf", include_str!("../../systemd/kubelet/20-register-first.conf")),
];

const KUBEADMS_COMMAND: &str =
    "/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS";

/// Installs `20-node-ip.conf`, and returns a line for the operator. The drop-in repeats kubeadm's command line, so it
/// would break a kubelet that has another.
pub async fn install_node_ip() -> Result<String, String> {
    let command = unit::kubelet_command().await?.unwrap_or_default();
    if Path::new(DROP_IN).exists() {
        unit::reload().await?;
        return Ok(format!("kept {DROP_IN}"));
    }
    if command != KUBEADMS_COMMAND && !command.contains("$KUBELET_NODE_IP_ARGS") {
        return Ok("left the kubelet alone, as kubeadm's kubelet.service does not start it; give it the --node-ip \
                   that `kube-node-agent addresses -o node-ip` prints"
            .to_owned());
    }
    store::write(DROP_IN.into(), NODE_IP.into(), store::PUBLIC).await?;
    unit::reload().await?;
    Ok(format!("wrote {DROP_IN}, which gives the kubelet its address from its next start"))
}

pub fn remove() -> Vec<Line> {
    SHIPPED.iter().filter_map(|(name, shipped)| remove_one(&Path::new(DIRECTORY).join(name), shipped)).collect()
}

/// One that was edited, or is an earlier release's, gets a name that systemd does not read.
fn remove_one(path: &Path, shipped: &str) -> Option<Line> {
    let found = fs::read_to_string(path).ok().filter(|text| text.contains("kube-node-agent.service"))?;
    if found == shipped {
        return remove_file(path);
    }
    let aside = path.with_added_extension("off");
    Some(match fs::rename(path, &aside) {
        Ok(()) => Ok(format!("renamed {} to {}", path.display(), aside.display())),
        Err(error) => Err(format!("cannot rename {}: {error}", path.display())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;

    #[test]
    fn only_an_unchanged_copy_is_deleted_and_a_namesake_stays() {
        let (name, shipped) = SHIPPED[0];
        for (contents, expected) in [
            (shipped.to_owned(), vec![]),
            (format!("{shipped}Nice=1\n"), vec![format!("{name}.off")]),
            ("[Service]\nNice=1\n".to_owned(), vec![name.to_owned()]),
        ] {
            let scratch = Scratch::new();
            fs::write(scratch.path().join(name), &contents).unwrap();
            remove_one(&scratch.path().join(name), shipped);
            let left = fs::read_dir(scratch.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
            assert_eq!(Vec::from_iter(left), expected);
        }
    }
}
