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
        # The alert has no label for the reason, so that a change of reason does not start its two minutes again.
        expr: kube_node_agent_pod_network_degraded == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The pod network of {{ $labels.instance }} is degraded. "kube-node-agent status" gives the remedy.
          reason: >-
            {{ range printf "kube_node_agent_pod_network_degraded_reason{instance='%s'} == 1" $labels.instance | query }}
            {{- .Labels.reason }}{{ end }}
      - alert: KubeNodeAgentPacketLoss
        expr: >-
          rate(kube_node_agent_probe_round_trips_lost_total[30m]) / rate(kube_node_agent_probe_round_trips_total[30m])
          > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of the round trips between pods on {{ $labels.instance }} and on its peers are lost.
      - alert: KubeNodeAgentPodAddressesLow
        expr: kube_node_agent_free_pod_addresses < 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.family }} pod CIDR of {{ $labels.instance }} has room for only {{ $value }} more pods.
      - alert: KubeNodeAgentVersionsDiffer
        expr: count(count by (version) (kube_node_agent_build_info)) > 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The agents have run different versions for a day. "kube-node-agent status" lists them.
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
  # These expect the controllers under the job name kube-node-agent-controller, and are silent in a cluster that has none.
  - name: kube-node-agent-controller
    rules:
      - alert: KubeNodeAgentControllerNoLeader
        expr: >-
          count(up{job="kube-node-agent-controller"}) unless count(kube_node_agent_controller_leads == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No controller leads, so new Nodes get no pod CIDR and no cloud routes.
      - alert: KubeNodeAgentPodRangeNearlyFull
        expr: >-
          kube_node_agent_pod_range_spare_blocks < 0.1 * kube_node_agent_pod_range_blocks
          or kube_node_agent_pod_range_spare_blocks < 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value }} more Nodes of the kind in {{ $labels.range }} can get a pod CIDR. Add a range to podRanges.
      - alert: KubeNodeAgentNodesWithoutPodCIDR
        expr: kube_node_agent_nodes_without_pod_cidr > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some Nodes get no pod CIDR. "kube-node-agent status" says why.
      - alert: KubeNodeAgentCloudRoutesFailed
        expr: kube_node_agent_cloud_routed_nodes{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some Nodes lack their cloud routes. Their condition NetworkUnavailable says why.
      - alert: KubeNodeAgentMachinesGone
        expr: kube_node_agent_cloud_machines{state=~"gone|unlisted"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The cloud has no machine for some Nodes. The controller's log names one.
