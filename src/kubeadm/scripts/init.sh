#!/bin/bash
# Starts a control plane on the etcd data that the machine has, which is none for a new cluster.
# shellcheck disable=SC2154
put "$own/kubeadm.yaml" "$CONFIGURATION"
# Otherwise kubeadm only warns of a field that it doesn't know.
kubeadm config validate --config "$own/kubeadm.yaml"
reset_node
rm -rf "$pki" /etc/kubernetes/*.conf
install_authorities
install_kubelet
with_kubelet_log kubeadm init --config "$own/kubeadm.yaml" --skip-token-print
put "$own/control-plane" "$CONTROL_PLANE"
touch "$own/joined"
sync -f "$own"
