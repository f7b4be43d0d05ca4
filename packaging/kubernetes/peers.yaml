# An agent that routes to pods must list and watch Nodes. This file holds the role for that, and grants
# it to hosts in routes-only mode, whose credentials are in the group kube-node-agent:routes-only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-node-agent:peers
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-node-agent:routes-only
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-node-agent:peers
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: kube-node-agent:routes-only
