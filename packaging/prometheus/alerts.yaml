# Prometheus alerting rules. They expect the agents to be scraped under the job name kube-node-agent.
groups:
  - name: kube-node-agent
    rules:
      - alert: KubeNodeAgentDown
        expr: up{job="kube-node-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer, so its routes no longer follow the cluster.
      - alert: KubeNodeAgentNotReady
        expr: kube_node_agent_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} cannot do part of its job. Its /readyz says why.
      - alert: KubeNodeAgentHeartbeatLate
        expr: kube_node_agent_heartbeat_age_seconds > 40
        labels: {severity: critical}
        annotations:
          summary: The Lease of {{ $labels.instance }} has run out.
      - alert: KubeNodeAgentPeersUnrouted
        expr: kube_node_agent_peers{state=~"held|waiting|skipped|conflict|failed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some pods cannot be reached from {{ $labels.instance }}. Run "kube-node-agent routes" there.
      - alert: KubeNodeAgentPodNetworkDegraded
        expr: kube_node_agent_pod_network_degraded == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pods on {{ $labels.instance }} cannot talk to some others. "kube-node-agent status" names the cause.
      - alert: KubeNodeAgentKeepsRepairing
        expr: rate(kube_node_agent_repairs_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} keeps changing the agent's routes, tunnel or NAT table.
      - alert: KubeNodeAgentMetadataStale
        expr: kube_node_agent_metadata_age_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} has not read its cloud's metadata for 15 minutes.
      # For certificates that last more than ten days. Shorter ones come this close before a normal renewal.
      - alert: KubeNodeAgentCertificateExpiring
        expr: kube_node_agent_certificate_expiry_timestamp_seconds - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: The client certificate of {{ $labels.instance }} expires within a day.
