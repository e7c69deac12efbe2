#!/bin/bash
# Joins the cluster afresh. A master comes with no etcd data, as a learner that kubeadm promotes once it has caught up.
# shellcheck disable=SC2154
put "$own/discovery.conf" "$KUBECONFIG_TEXT"
put "$own/join.yaml" "$CONFIGURATION"
kubeadm config validate --config "$own/join.yaml"
reset_node
if [[ -n $CONTROL_PLANE ]]; then
  rm -rf /var/lib/etcd/before-join-* "$pki"
  set_etcd_data_aside before-join
  install_authorities
fi
install_kubelet
with_kubelet_log kubeadm join --config "$own/join.yaml"
rm "$own/discovery.conf"
if [[ -n $CONTROL_PLANE ]]; then put "$own/control-plane" "$CONTROL_PLANE"; fi
touch "$own/joined"
sync -f "$own"
