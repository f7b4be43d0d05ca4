# Settings for kube-node-agent. "man kube-node-agent.yaml" lists them all.
# A worker in a kubeadm cluster needs none: run "kube-node-agent join".
# Put what all Nodes share in the ConfigMap kube-system/kube-node-agent. A key in this file wins over that.
# After a change here, run "systemctl restart kube-node-agent", which disturbs no traffic.

# With no mode, a host with a kubelet is a worker, which takes the kubelet's credentials and kubeadm's range.
# Any other host needs a mode, and a file that names one never takes kubeadm's range.
#   kubelet      a worker, beside its kubelet
#   standalone   a Node with no kubelet, which runs no pods
#   routes-only  a host that only needs to reach pods, and is no Node
#mode: kubelet

# Credentials: a kubeconfig that exists, such as the kubelet's, ...
#kubeconfig: /etc/kubernetes/kubelet.conf
# ... or one with a bootstrap token, from which the agent obtains and renews its own.
#bootstrapKubeconfig: /etc/kube-node-agent/bootstrap.conf

# The ranges that hold all pod CIDRs. With none from here or the cluster, no route is touched.
#clusterCIDR: 10.244.0.0/16
# With that range, a worker gets our CNI plugin and its file, NAT to the outside, and rules that let its pods through a host firewall.
# These switch them off, as for another pod network.
#cniConfDir: none
#masquerade: false
#acceptForwarding: false
# Destinations that see a pod's own address in spite of NAT.
#masqueradeExcept: [172.16.0.0/12, "::/0"]
# Encrypt pod traffic with WireGuard, which also crosses NAT. In hosts' files, set prefer everywhere before require.
#encrypt: prefer
# How often a sample of peers is probed, for the condition PodNetworkDegraded. 0 is never.
#probeInterval: 10s

# Take the providerID, the topology labels and the addresses from instance metadata.
#cloudProvider: auto

# "kube-node-agent addresses" shows which address is chosen, and why. These steer the choice.
#interface: ["eth*", "!eth2"]
#subnet: [192.0.2.0/24]

#nodeName: worker-1
#nodeLabels: [example.com/rack=r12]

# Serve /metrics, /healthz and /readyz, with no authentication.
#metricsAddress: 127.0.0.1:9107
