# The controller's objects, and the rights of its user and of its pods. The policy needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kube-node-agent-controller}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-the-controller
      expression: >-
        request.userInfo.username in
        ['kube-node-agent-controller', 'system:serviceaccount:kube-system:kube-node-agent-controller']
  validations:
    - expression: >-
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({}) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.?spec.?providerID.orValue('') == oldObject.?spec.?providerID.orValue('') &&
        object.?spec.?unschedulable.orValue(false) == oldObject.?spec.?unschedulable.orValue(false) &&
        object.?spec.?taints.orValue([]).filter(taint, taint.key != 'node.cloudprovider.kubernetes.io/shutdown') ==
        oldObject.?spec.?taints.orValue([]).filter(taint, taint.key != 'node.cloudprovider.kubernetes.io/shutdown') &&
        object.?status.?addresses.orValue([]) == oldObject.?status.?addresses.orValue([]) &&
        object.?status.?conditions.orValue([]).filter(condition, condition.type != 'NetworkUnavailable') ==
        oldObject.?status.?conditions.orValue([]).filter(condition, condition.type != 'NetworkUnavailable')
      reason: Forbidden
      message: the controller may change only a Node's pod CIDRs, its shutdown taint and NetworkUnavailable
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kube-node-agent-controller}
spec:
  policyName: kube-node-agent-controller
  validationActions: [Deny]
---
# The controller fills these three. Applying them again leaves what it has written.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: kube-node-agent-controller, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-node-agent-pod-cidrs, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-node-agent-cloud-routes, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-node-agent-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kube-node-agent:controller"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kube-node-agent:controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kube-node-agent:controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-node-agent-controller}
  - {kind: ServiceAccount, name: kube-node-agent-controller, namespace: kube-system}
---
# The rules of this role and the next follow the flags for the cloud.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kube-node-agent:controller-cloud"}
rules: @CLOUD_RULES@
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kube-node-agent:controller-cloud"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kube-node-agent:controller-cloud"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-node-agent-controller}
  - {kind: ServiceAccount, name: kube-node-agent-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kube-node-agent:controller", namespace: kube-node-lease}
rules: @LEASE_RULES@
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kube-node-agent:controller", namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kube-node-agent:controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-node-agent-controller}
  - {kind: ServiceAccount, name: kube-node-agent-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kube-node-agent:controller", namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kube-node-agent:controller", namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kube-node-agent:controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-node-agent-controller}
  - {kind: ServiceAccount, name: kube-node-agent-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kube-node-agent:controller", namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-node-agent-controller]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-node-agent-pod-cidrs, kube-node-agent-cloud-routes]
    verbs: [get, patch]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-node-agent, kubeadm-config], verbs: [get]}
  # To read kube-controller-manager's flags.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kube-node-agent:controller", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kube-node-agent:controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-node-agent-controller}
  - {kind: ServiceAccount, name: kube-node-agent-controller, namespace: kube-system}
---
# Lets `status` show the pod ranges when it is run with an agent's credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kube-node-agent:controller-status", namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-node-agent-controller], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-node-agent-pod-cidrs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kube-node-agent:controller-status", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kube-node-agent:controller-status"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: kube-node-agents}
  - {kind: ServiceAccount, name: kube-node-agent, namespace: kube-system}
