#!/bin/bash
# Brings the kubelet to the cluster's version and configuration.
with_kubelet_log kubeadm upgrade node phase kubelet-config
install_kubelet
systemctl restart kubelet
find /opt/hullctl -mindepth 1 -maxdepth 1 ! -name "$VERSION" -exec rm -rf {} +
