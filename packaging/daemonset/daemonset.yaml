apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-node-agent
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kube-node-agent}
  updateStrategy:
    # Two agents cannot share a host, and routes stay while none runs.
    rollingUpdate: {maxSurge: 0, maxUnavailable: @MAX_UNAVAILABLE@}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kube-node-agent}
      annotations:
        # The pod's config file, which wins over the cluster's settings.
        kube-node-agent/config: @SETTINGS@
    spec:
      serviceAccountName: kube-node-agent
      hostNetwork: true
      priorityClassName: system-node-critical
      enableServiceLinks: false
      # A standalone Node has no such label.
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: @IMAGE@
          args: [@COMMAND@]
          env:
            - name: KUBE_NODE_AGENT_POD_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Some installers give the plugins' directory to another user than root.
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, DAC_OVERRIDE]}
            seccompProfile: {type: RuntimeDefault}
            # SELinux lets no other type of container write the host's files.
            seLinuxOptions: {type: spc_t}
          # Nothing listens while the pod waits for the package's agent to stop.
          startupProbe:
            httpGet: {host: @PROBE_HOST@, port: @PROBE_PORT@, path: /healthz}
            periodSeconds: 2
            failureThreshold: 1000000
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
            - {name: state, mountPath: /var/lib/kube-node-agent}
            - {name: run, mountPath: /run/kube-node-agent}
            - {name: leases, mountPath: /var/lib/cni}
            - {name: cni-conf, mountPath: @CNI_CONF_DIR@}
            - {name: cni-bin, mountPath: @CNI_BIN_DIR@}
            - {name: containerd, mountPath: /etc/containerd, readOnly: true}
            - {name: sysctls, mountPath: /host/proc/sys/net}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['kube-node-agent/config']"}
        # kubeadm's. It has an address of the API server that works before kube-proxy does.
        - name: kube-proxy
          configMap: {name: kube-proxy, optional: true}
        - name: tmp
          emptyDir: {}
        - name: state
          hostPath: {path: /var/lib/kube-node-agent, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/kube-node-agent, type: DirectoryOrCreate}
        - name: leases
          hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: @CNI_CONF_DIR@, type: DirectoryOrCreate}
        - name: cni-bin
          hostPath: {path: @CNI_BIN_DIR@, type: DirectoryOrCreate}
        # It says where the runtime looks for plugins.
        - name: containerd
          hostPath: {path: /etc/containerd, type: DirectoryOrCreate}
        - name: sysctls
          hostPath: {path: /proc/sys/net, type: Directory}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
