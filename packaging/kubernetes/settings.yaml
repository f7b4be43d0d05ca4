# Lets agents, and `join` with a bootstrap token, read the cluster's settings and kubeadm's ranges. None of them may
# write either. The ConfigMap kube-node-agent is yours to create, so applying this file never overwrites it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-node-agent:settings
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-node-agent, kubeadm-config]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-node-agent:settings
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kube-node-agent:settings"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kube-node-agents}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kube-node-agent:routes-only"}
  - {kind: ServiceAccount, name: kube-node-agent, namespace: kube-system}
