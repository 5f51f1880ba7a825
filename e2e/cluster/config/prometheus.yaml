# The targets are fixed, because Debian builds Prometheus without Kubernetes discovery.
global: {scrape_interval: 2s}
scrape_configs:
  - job_name: podfence
    static_configs:
      - {targets: ["172.30.0.1:20245"], labels: {node: node-1}}
      - {targets: ["[fd00:30::2]:20245"], labels: {node: node-2}}
