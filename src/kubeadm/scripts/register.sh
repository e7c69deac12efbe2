#!/bin/bash
# Has the kubelet register its Node again, with a new certificate if its own has expired.
if [[ $ONLY_IF_EXPIRED == yes ]] && openssl x509 -checkend 60 -in /var/lib/kubelet/pki/kubelet-client-current.pem; then return; fi
put /etc/kubernetes/bootstrap-kubelet.conf "$KUBECONFIG_TEXT"
systemctl restart kubelet
