# For agents that use a node identity (system:node:NAME). Needs peers.yaml.
#
# Since Kubernetes 1.32 a node may read only its own Node. This lets every node, kubelets included, read all
# of them again. To avoid that, give each agent an identity of its own with rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-node-agent:peers-for-all-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-node-agent:peers
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
