# Keeps a host from choosing its own pod CIDR, and so from taking the traffic for another's pods. The ranges then come
# from kube-controller-manager or from an administrator. Leave this file out if you use the setting podCIDR.
#
# It needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-node-agent-pod-cidr
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes]
  matchConditions:
    - name: is-a-node-or-an-agent
      expression: >-
        request.userInfo.groups.exists(group, group in ['system:nodes', 'kube-node-agents']) ||
        request.userInfo.username == 'system:serviceaccount:kube-system:kube-node-agent'
  validations:
    # The API server fills in podCIDRs from podCIDR before it asks a policy.
    - expression: >-
        object.?spec.?podCIDRs.orValue([]) == (oldObject == null ? [] : oldObject.?spec.?podCIDRs.orValue([]))
      # The agent takes Forbidden for a missing right, and would advise another identity.
      reason: Invalid
      message: >-
        a host may not choose its pod CIDR. Remove the setting podCIDR; or, to keep it, leave out the manifest
        pod-cidr-policy: `kube-node-agent manifests pod-cidr-policy | kubectl delete -f -`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-node-agent-pod-cidr
spec:
  policyName: kube-node-agent-pod-cidr
  validationActions: [Deny]
