#!/bin/bash
# Renews a master's certificates. etcd reads its own anew for each connection, and the other programs are restarted.
# shellcheck disable=SC2154
put "$own/kubeadm.yaml" "$CONFIGURATION"
kubeadm certs renew all --config "$own/kubeadm.yaml"
park kube-{apiserver,controller-manager,scheduler}
trap unpark EXIT
for port in 6443 10257 10259; do wait_for 120 "port $port to close" port_is_closed "$port"; done
