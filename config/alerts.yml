groups:
  - name: nomad-volumes
    rules:
      - alert: NomadVolumeMissing
        expr: nomad_enrich_volume_problem{code="missing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ $labels.volume }} is needed in namespace {{ $labels.namespace }} and does not exist."
      - alert: NomadVolumeProblem
        expr: nomad_enrich_volume_problem{code!="missing"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ $labels.volume }} has the problem {{ $labels.code }}."
      - alert: NomadVolumeMapIncomplete
        expr: nomad_enrich_volume_warnings > 0 or nomad_enrich_volume_namespaces_may_be_hidden > 0 or up{job="nomad-volumes"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The volume map cannot be read in full, so its silence proves nothing."

  - name: nomad-enrich
    rules:
      - alert: NomadEnrichUpstreamUnhealthy
        expr: nomad_enrich_upstream_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Nomad at {{ $labels.upstream }} is unreachable, silent or without a leader."
      - alert: NomadEnrichTurnsCallersAway
        expr: increase(nomad_enrich_watchers_refused_total[10m]) + increase(nomad_enrich_queue_timeouts_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The proxy has too few connections to Nomad, or too little memory."
      - alert: NomadEnrichLostConnections
        expr: max_over_time(nomad_enrich_upstream_lost_connections[5m]) > 0
        for: 15m

        labels: {severity: warning}
        annotations:
          summary: "Nomad keeps refusing connections, because it counts some that are gone. Restart that agent, or raise its limit."
      - alert: NomadEnrichWatchersAreLate
        expr: histogram_quantile(0.99, rate(nomad_enrich_watcher_round_seconds_bucket[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pages update late. Raise the limit on connections, or run more proxies."
      - alert: NomadEnrichFieldsAreNull
        expr: rate(nomad_enrich_nulls_total{cause=~"failed|timed_out|malformed"}[5m]) > 0 or rate(nomad_enrich_bodies_not_understood_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nomad is overloaded, or its answers have changed shape."
      - alert: NomadEnrichKeptOldCertificates
        expr: increase(nomad_enrich_reload_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reload failed. The old certificates are still in use, and will expire."
