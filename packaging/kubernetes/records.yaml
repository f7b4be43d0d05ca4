# Records: each agent publishes what its peers need in a small ConfigMap, so that they need not watch its Node.
# Applying this file switches them on for running agents, and deleting its last object switches them off.
#
# The policy needs Kubernetes 1.30 or later. An agent creates its record only if it sees that the policy is in force.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-records
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-node-agent}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [configmaps]
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.groups.exists(group, group in ['system:nodes', 'kube-node-agents']) ||
        request.userInfo.username == 'system:serviceaccount:kube-system:kube-node-agent'
  variables:
    - name: name
      expression: "(object == null ? oldObject : object).metadata.name"
  validations:
    - expression: >-
        !(variables.name in ['records.kube-node-agent', 'kube-root-ca.crt']) &&
        (request.userInfo.username == 'system:serviceaccount:kube-system:kube-node-agent'
          ? request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [variables.name]
          : request.userInfo.username in ['system:node:' + variables.name, 'kube-node-agent:' + variables.name])
      reason: Forbidden
      message: an agent may write only the record of its own Node
    # Every agent reads every record.
    - expression: >-
        object == null || (
          object.?data.orValue({}).all(key, key in ['node', 'network'] && size(object.data[key]) <= 1024) &&
          !has(object.binaryData) && !has(object.immutable) && !has(object.metadata.generateName) &&
          !has(object.metadata.labels) && !has(object.metadata.annotations) && !has(object.metadata.finalizers))
      reason: Forbidden
      message: a record holds only the keys node and network, of at most 1,024 characters each
    - expression: >-
        object == null || (
          has(object.metadata.ownerReferences) && size(object.metadata.ownerReferences) == 1 &&
          object.metadata.ownerReferences.all(owner,
            owner.apiVersion == 'v1' && owner.kind == 'Node' && owner.name == variables.name && size(owner.uid) <= 64))
      reason: Forbidden
      message: a record must be owned by its Node alone, so that it goes with it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-records
spec:
  policyName: kube-node-agent-records
  validationActions: [Deny]
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-node-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: read-records
  namespace: kube-node-agent
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: write-records
  namespace: kube-node-agent
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: read-records
  namespace: kube-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: read-records}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kube-node-agents}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "kube-node-agent:routes-only"}
---
# The policy confines these two groups and the DaemonSet's pods, and no one else.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: write-records
  namespace: kube-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: write-records}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kube-node-agents}
---
# Without this, a node identity's lists of Nodes share the priority level node-high with the kubelets' heartbeats.
# It also matches a kubelet's watch on its own Node, which has the same identity and verbs.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kube-node-agent
spec:
  # Before Kubernetes' own system-node-high, which has 400.
  matchingPrecedence: 390
  priorityLevelConfiguration: {name: workload-low}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:nodes"}}
        - {kind: Group, group: {name: kube-node-agents}}
        - {kind: Group, group: {name: "kube-node-agent:routes-only"}}
        - {kind: ServiceAccount, serviceAccount: {name: kube-node-agent, namespace: kube-system}}
      resourceRules:
        - {apiGroups: [""], resources: [nodes], verbs: [list, watch], clusterScope: true}
        - {apiGroups: [""], resources: [configmaps], verbs: [list, watch], namespaces: [kube-node-agent]}
---
# Agents use records while they can read this. It comes last, so that all the rest is in place by then.
apiVersion: v1
kind: ConfigMap
metadata:
  name: records.kube-node-agent
  namespace: kube-node-agent
