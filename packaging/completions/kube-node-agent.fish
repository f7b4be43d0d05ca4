# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_kube_node_agent_global_optspecs
    string join \n mode= kubeconfig= bootstrap-kubeconfig= state-dir= metrics-address= log-level= node-name= node-labels= register-with-taints= provider-id= register= reregister= node-ip= interface= subnet= ip-family= external-ip= cluster-cidr= pod-cidr= service-cidr= routing= vxlan-port= vxlan-vni= vxlan-checksum-offload= mtu= cni-conf-dir= masquerade= adopt-routes= cloud-provider= metadata-url= metadata-file= config-drive= cloud-region= cloud-network= cloud-secondary-addresses= interruption-notices= config= h/help V/version
end

function __fish_kube_node_agent_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_kube_node_agent_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_kube_node_agent_using_subcommand
    set -l cmd (__fish_kube_node_agent_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -s V -l version -d 'Print version'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "run" -d 'Run the service'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "addresses" -d 'Print the chosen addresses, and why each candidate won or lost'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "node" -d 'Print the Node that `run` would register'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "routes" -d 'Print each peer\'s wanted and installed route, and why they differ'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "doctor" -d 'Check this host\'s set-up and print a remedy for each failure; changes nothing'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "cleanup" -d 'Remove all that the agent made on this host, and nothing else'
complete -c kube-node-agent -n "__fish_kube_node_agent_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -l once -d 'Make one pass, and exit 0 if everything converged'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand run" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -s o -l output -d 'How to print them' -r -f -a "table\t''
json\t''
node-ip\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand addresses" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -s o -l output -d 'How to print it' -r -f -a "yaml\t''
json\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand node" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -s o -l output -d 'How to print them' -r -f -a "table\t''
json\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand routes" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -s o -l output -d 'How to print the findings' -r -f -a "table\t''
json\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l mode -d 'What the agent does on this host; `run` requires it' -r -f -a "standalone\t''
kubelet\t''
routes-only\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l kubeconfig -d 'Credentials for the API server [default: kubeconfig in the state directory]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l bootstrap-kubeconfig -d 'A kubeconfig with a bootstrap token, used to obtain the kubeconfig' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l state-dir -d 'Where state is kept [default: /var/lib/kube-node-agent]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l metrics-address -d 'Serve /metrics, /healthz and /readyz here [default: nothing listens]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l log-level -d 'How much to log [default: info]' -r -f -a "error\t''
warn\t''
info\t''
debug\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l node-name -l hostname-override -d 'The Node\'s name [default: beside a kubelet the certificate\'s, else the cloud\'s, else the hostname]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l node-labels -d 'Labels to keep on the Node' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l register-with-taints -d 'Taints to register the Node with' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l provider-id -d 'The providerID, or `none`; may hold {machineID}, {systemUUID} and {nodeName}' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l register -d 'In kubelet mode, create the Node instead of waiting for it' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l reregister -d 'Register the Node again after it is deleted [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l node-ip -d 'Use this address, or one of each family' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l interface -d 'Consider only these interfaces; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l subnet -d 'Consider only addresses in these ranges; a leading ! excludes' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l ip-family -d 'Address families in order: ipv4, ipv6 [default: those of the cluster range; without one IPv4, else IPv6]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l external-ip -d 'Publish this ExternalIP, for a host behind NAT' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cluster-cidr -d 'The range that holds all pod CIDRs, one per family; without it no route is touched' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l pod-cidr -d 'Give the Node these pod CIDRs, or `cloud` for the cloud\'s, where no allocator does' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l service-cidr -d 'The Service range, which a pod CIDR that the agent assigns must avoid' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l routing -d 'How peers\' pods are reached [default: auto]' -r -f -a "auto\t''
direct\t''
vxlan\t''
off\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l vxlan-port -d 'The UDP port on which this host receives tunnelled packets [default: 8473]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l vxlan-vni -d 'The tunnel\'s network identifier [default: 107]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l vxlan-checksum-offload -d 'Leave checksums of tunnelled packets to the network card [default: true]' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l mtu -d 'The MTU of pods and the tunnel [default: the uplink\'s, less the tunnel\'s overhead]' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cni-conf-dir -d 'Write a CNI file in this directory' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l masquerade -d 'NAT pod traffic that leaves the cluster range' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l adopt-routes -d 'Take over another tool\'s routes to pod CIDRs' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cloud-provider -d 'Where the machine\'s identity comes from; auto reads DMI only [default: none]' -r -f -a "none\t''
auto\t''
aws\t''
gce\t''
azure\t''
openstack\t''
hetzner\t''
digitalocean\t''
file\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l metadata-url -d 'Replaces the scheme, host and port of the metadata service' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l metadata-file -d 'The YAML or JSON file that the file provider reads' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l config-drive -d 'OpenStack: read a config drive mounted here instead of the metadata service' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cloud-region -d 'OpenStack: the region label, which metadata lacks' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cloud-network -d 'Hetzner: the name or ID of the private network that gives the InternalIP' -r
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l cloud-secondary-addresses -d 'Also publish secondary addresses and those of further network cards' -r -f -a "true\t''
false\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l interruption-notices -d 'What to do about spot, preemption and maintenance notices [default: off]' -r -f -a "off\t''
report\t''
cordon\t''"
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -l config -d 'Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]' -r -F
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand cleanup" -s h -l help -d 'Print help'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "run" -d 'Run the service'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "addresses" -d 'Print the chosen addresses, and why each candidate won or lost'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "node" -d 'Print the Node that `run` would register'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "routes" -d 'Print each peer\'s wanted and installed route, and why they differ'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "doctor" -d 'Check this host\'s set-up and print a remedy for each failure; changes nothing'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "cleanup" -d 'Remove all that the agent made on this host, and nothing else'
complete -c kube-node-agent -n "__fish_kube_node_agent_using_subcommand help; and not __fish_seen_subcommand_from run addresses node routes doctor cleanup help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
