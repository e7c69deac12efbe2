#cloud-config
hostname: {{ node.name | tojson }}
write_files:
  - path: /etc/rancher/k3s/config.yaml
    permissions: "0600"
    content: |
      node-name: {{ node.name | tojson }}
      token: {{ joinToken | tojson }}
      server: https://{{ base.api_address }}:6443
      node-label: ["topology.kubernetes.io/zone={{ node.zone }}"]
runcmd:
  - curl -fsSL --retry 10 --retry-all-errors -o /root/install-k3s https://get.k3s.io
  - INSTALL_K3S_VERSION=v1.33.7+k3s1 sh /root/install-k3s agent
