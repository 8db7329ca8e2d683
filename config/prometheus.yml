# Scrapes one proxy: the volume map with a Nomad token, and the proxy's own metrics without one.
# Relative paths start at this file.

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: nomad-volumes
    # Each scrape reads Nomad's lists.
    scrape_interval: 1m
    scrape_timeout: 30s
    metrics_path: /_enrich/v1/volumes
    params:
      format: [prometheus]
      namespace: ["*"]
    authorization:
      # A token with the policy in map-policy.hcl.
      credentials_file: nomad-token
    static_configs:
      - targets: ["127.0.0.1:4645"]

    # Where callers need a certificate, this target is the address of --status-listen, and the one above
  # needs `scheme: https` and a `tls_config` with `ca_file`, `cert_file` and `key_file`.
  - job_name: nomad-enrich

    metrics_path: /_enrich/metrics
    static_configs:
      - targets: ["127.0.0.1:4645"]
