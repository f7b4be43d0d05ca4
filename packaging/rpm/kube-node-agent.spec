# scripts/package.sh supplies the finished tree, its list of files and the macros that begin with agent_.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: kube-node-agent
Version: %{agent_version}
Release: 1
Summary: Addresses, identity and pod routes for a Kubernetes Node
# The second is that of the C library, which is linked in.
License: Apache-2.0 AND LGPL-2.1-or-later
Requires: nftables
Suggests: containernetworking-plugins

%description
%include %{agent_description}

%install
cp -a %{agent_tree}/. %{buildroot}

%files -f %{agent_files}
%defattr(-,root,root,-)

# A first install enables nothing. An upgrade restarts a running agent, which disturbs no traffic.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" = 1 ] || systemctl try-restart kube-node-agent.service kube-node-agent-controller.service || :
fi

# Without a running systemd this is a chroot, whose network is another system's.
%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now kube-node-agent.service kube-node-agent-controller.service || :
    systemctl stop kube-node-agent-kubelet.path kube-node-agent-guard.service || :
    kube-node-agent cleanup || kube-node-agent cleanup --config /dev/null || :
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi
