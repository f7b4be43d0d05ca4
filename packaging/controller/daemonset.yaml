apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-node-agent-controller
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kube-node-agent-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kube-node-agent-controller}
      annotations:
        kube-node-agent/config: @SETTINGS@
    spec:
      serviceAccountName: kube-node-agent-controller
      # No pod has a network of its own until the controller has given its Node a pod CIDR.
      hostNetwork: true
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - operator: Exists
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: controller
          image: @IMAGE@
          args: [controller]
          env:
            - name: KUBE_NODE_AGENT_POD_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          # For the cloud's variables, where the hosts have no role.
          envFrom:
            - secretRef: {name: kube-node-agent-controller, optional: true}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          livenessProbe:
            httpGet: {host: @PROBE_HOST@, port: @PROBE_PORT@, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: @PROBE_HOST@, port: @PROBE_PORT@, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/kube-node-agent, readOnly: true}
            - {name: kube-proxy, mountPath: /var/lib/kube-proxy, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: controller.yaml
                fieldRef: {fieldPath: "metadata.annotations['kube-node-agent/config']"}
        # kubeadm's. It has an address of the API server that works before kube-proxy does.
        - name: kube-proxy
          configMap: {name: kube-proxy, optional: true}
        - name: tmp
          emptyDir: {}
