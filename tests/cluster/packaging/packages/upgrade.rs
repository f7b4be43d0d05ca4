//! Unattended upgrades from a package whose config file was another, and has been edited.

use lab::*;

use super::CONFIG;
use super::container::Container;
use crate::support::*;

/// Like the packages of releases 0.1.0 and 0.2.0, these own the config file.
const OLD_PACKAGES: &str = r"
    mkdir -p old/DEBIAN old/etc/kube-node-agent; echo '#mode: kubelet' > old/etc/kube-node-agent/config.yaml
    echo /etc/kube-node-agent/config.yaml > old/DEBIAN/conffiles
    printf '%s\n' 'Package: kube-node-agent' 'Version: 0.1' 'Architecture: all' 'Maintainer: a' 'Description: a' \
        > old/DEBIAN/control
    dpkg-deb --build old old.deb
    printf '%s\n' 'Name: kube-node-agent' 'Version: 0.1' 'Release: 1' 'Summary: a' 'License: a' '%description' \
        '%install' 'cp -r /root/old/etc %{buildroot}' '%files' '%config(noreplace) /etc/kube-node-agent/config.yaml' \
        > old.spec
    rpmbuild -bb --quiet --define '_rpmdir /root' --define '_rpmfilename old.rpm' old.spec";

#[test]
#[ignore = "needs root"]
fn an_edited_config_file_stops_no_upgrade_and_stays() {
    sealed_as_root(|| {
        let network = Network::new();
        let system = Container::boot(&network.host(1));
        sh(&format!("cp {}/* {}/root", package("deb rpm", "1.0"), system.root));
        system.sh(OLD_PACKAGES);
        // This system's packages are not in rpm's database.
        for (install, old, new, purge) in [
            ("dpkg --install", "old.deb", "kube-node-agent_*.deb", "dpkg --purge"),
            ("rpm --upgrade --nodeps", "old.rpm", "kube-node-agent-*.rpm", "rpm --erase"),
        ] {
            system.sh(&format!("{install} {old}; echo 'mode: standalone' > {CONFIG}"));
            system.sh(&format!("{install} {new} < /dev/null"));
            assert_eq!(system.sh(&format!("cat {CONFIG}")), "mode: standalone");
            system.sh(&format!("{purge} kube-node-agent"));
            assert!(!system.has(CONFIG));
        }

        // As cloud-init leaves it, before the first install.
        system.sh(&format!("echo 'mode: kubelet' > {CONFIG}; dpkg --install kube-node-agent_*.deb < /dev/null"));
        assert_eq!(system.sh(&format!("cat {CONFIG}")), "mode: kubelet");
    });
}
