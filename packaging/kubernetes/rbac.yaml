# The agent's own identity, beside a kubelet: user kube-node-agent:NODE in the group kube-node-agents.
#
# Unlike a node identity, it may lift the "uninitialized" taint. It has no right to Leases. RBAC cannot say "only its
# own Node", so the admission policies do. They need Kubernetes 1.30 or later.
#
# kubectl goes on after an object that is refused, and would grant the rights without the policies. So apply this file
# in two steps, of which the second runs only if the first succeeds:
#
#   kubectl apply -f rbac.yaml -l kube-node-agent/part=policies && kubectl apply -f rbac.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-nodes
  labels: {kube-node-agent/part: policies}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A write to the status can change labels too.
        resources: [nodes, nodes/status]
  matchConditions:
    - name: is-an-agent
      expression: "'kube-node-agents' in request.userInfo.groups"
  variables:
    - name: taints
      expression: object.?spec.?taints.orValue([])
    - name: oldTaints
      expression: "oldObject == null ? variables.taints : oldObject.?spec.?taints.orValue([])"
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: changedLabels
      expression: >-
        variables.labels.filter(key, !(key in variables.oldLabels) || variables.oldLabels[key] != variables.labels[key])
        + variables.oldLabels.filter(key, !(key in variables.labels))
  validations:
    - expression: request.userInfo.username == 'kube-node-agent:' + object.metadata.name
      reason: Forbidden
      message: the user kube-node-agent:NAME may write only the Node NAME
    - expression: >-
        variables.taints.all(taint, taint in variables.oldTaints) &&
        variables.oldTaints.all(taint,
          taint in variables.taints || taint.key == 'node.cloudprovider.kubernetes.io/uninitialized')
      reason: Forbidden
      message: an agent may change no taint, except to remove node.cloudprovider.kubernetes.io/uninitialized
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
        (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]))
      reason: Forbidden
      message: an agent may not change its Node's owner references
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-nodes
  labels: {kube-node-agent/part: policies}
spec:
  policyName: kube-node-agent-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-events
  labels: {kube-node-agent/part: policies}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: is-an-agent
      expression: "'kube-node-agents' in request.userInfo.groups"
  validations:
    - expression: >-
        object.involvedObject.kind == 'Node' &&
        request.userInfo.username == 'kube-node-agent:' + object.involvedObject.name
      reason: Forbidden
      message: the user kube-node-agent:NAME may report Events only about the Node NAME
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-events
  labels: {kube-node-agent/part: policies}
spec:
  policyName: kube-node-agent-events
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-node-agent
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, create, patch]
  # Its address tells whether the Service range lies inside the cluster range.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-node-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-node-agent
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: kube-node-agents
