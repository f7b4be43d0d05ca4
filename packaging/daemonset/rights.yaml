# The identity of the DaemonSet's pods. A pod's token names its Node, and the policies confine it to that one. They need
# Kubernetes 1.30 or later, and the agent does not start until it has seen them refuse a write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-pod-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        # A write to the status can change labels too.
        resources: [nodes, nodes/status]
  matchConditions:
    - name: is-our-pod
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:kube-node-agent'
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: changedLabels
      expression: >-
        variables.labels.filter(key, !(key in variables.oldLabels) || variables.oldLabels[key] != variables.labels[key])
        + variables.oldLabels.filter(key, !(key in variables.labels))
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      reason: Forbidden
      message: the agent's pod may write only the Node that it runs on
    - expression: object.?spec.?taints.orValue([]) == oldObject.?spec.?taints.orValue([])
      reason: Forbidden
      message: the agent's pod may change no taint
    # The rule of the NodeRestriction admission plugin.
    - expression: >-
        variables.changedLabels.all(key,
          !key.matches('^([^/]+[.])?(kubernetes|k8s)[.]io/') ||
          key.matches('^([^/]+[.])?(kubelet|node)[.]kubernetes[.]io/') ||
          key in [
            'kubernetes.io/hostname', 'kubernetes.io/os', 'kubernetes.io/arch',
            'beta.kubernetes.io/os', 'beta.kubernetes.io/arch', 'beta.kubernetes.io/instance-type',
            'topology.kubernetes.io/region', 'topology.kubernetes.io/zone',
            'failure-domain.beta.kubernetes.io/region', 'failure-domain.beta.kubernetes.io/zone'])
      reason: Forbidden
      message: an agent may change only those labels under kubernetes.io and k8s.io that a kubelet may
    # With an owner, a Node could have itself deleted and come back without its taints.
    - expression: >-
        object.metadata.?ownerReferences.orValue([]) ==
        oldObject.metadata.?ownerReferences.orValue([])
      reason: Forbidden
      message: an agent may not change its Node's owner references
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-pod-nodes
spec:
  policyName: kube-node-agent-pod-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-pod-events
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: is-our-pod
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:kube-node-agent'
  validations:
    - expression: >-
        object.involvedObject.kind == 'Node' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.involvedObject.name]
      reason: Forbidden
      message: the agent's pod may report Events only about the Node that it runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-pod-events
spec:
  policyName: kube-node-agent-pod-events
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-node-agent
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-node-agent:pod
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: read-records-pod
  namespace: kube-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: read-records}
subjects:
  - {kind: ServiceAccount, name: kube-node-agent, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: write-records-pod
  namespace: kube-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: write-records}
subjects:
  - {kind: ServiceAccount, name: kube-node-agent, namespace: kube-system}
---
# This comes last, since the agent takes its own Node's answer as the sign that all its rights are in force.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-node-agent:pod
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kube-node-agent:pod"}
subjects:
  - {kind: ServiceAccount, name: kube-node-agent, namespace: kube-system}
