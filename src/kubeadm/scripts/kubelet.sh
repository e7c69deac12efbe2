#!/bin/bash
# Brings the kubelet to the cluster's version and configuration. If it doesn't start with those, it gets its old ones back.
# shellcheck disable=SC2154
trap unpark EXIT
tar --create --absolute-names --file "$own/last-kubelet.tar" /usr/local/bin/kubelet /etc/systemd/system/kubelet.service \
  /var/lib/kubelet/{config.yaml,kubeadm-flags.env}
with_kubelet_log kubeadm upgrade node phase kubelet-config
install_kubelet
systemctl restart kubelet
if ! with_kubelet_log eval "(wait_for 60 'the kubelet to start' port_is_open 10248)"; then
  tar --extract --absolute-names --file "$own/last-kubelet.tar"
  systemctl daemon-reload
  systemctl restart kubelet
  die "the kubelet doesn't start with its new configuration, and has its old one again"
fi
find /opt/hullctl -mindepth 1 -maxdepth 1 ! -name "$VERSION" -exec rm -rf {} +
