#!/bin/bash
# Goes before every script. Names in capitals are given by hullctl.
set -euo pipefail
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
umask 022
own=/var/lib/hullctl
pki=/etc/kubernetes/pki
manifests=/etc/kubernetes/manifests
parked=/etc/kubernetes/parked
etcd_data=/var/lib/etcd/data
machine_clock=$(date +%s)

die() { echo "$*" >&2; exit 1; }
kubeadm() { "/opt/hullctl/$VERSION/kubeadm" "$@"; }

# The shell's own printf, so that a secret is never a process's argument.
put() { # PATH TEXT [MODE]
  printf '%s' "$2" | install -D -m "${3:-600}" /dev/stdin "$1.new"
  mv "$1.new" "$1"
}

wait_for() { # SECONDS WHAT COMMAND...
  local deadline=$((SECONDS + $1))
  until "${@:3}"; do
    ((SECONDS < deadline)) || die "gave up after $1 s of waiting for $2"
    sleep 0.2
  done
}

clock_is_right() {
  local skew=$((machine_clock - NOW))
  ((${skew#-} < 240)) || die "the machine's clock is $skew s ahead of hullctl's, so certificates would be refused"
}

# Runs a step to its end even if hullctl goes away, and never beside another. The step answers on descriptor 3.
run_alone() { # NAME FUNCTION
  mkdir -p $own /var/log/hullctl
  chmod 700 $own /var/log/hullctl
  exec 9>/run/hullctl.lock
  flock --wait 900 9 || die "an earlier step still runs on this machine"
  set +e
  (set -e; "$2") 3>&1 >"/var/log/hullctl/$1.log" 2>&1 9>&-
  local status=$?
  ((status == 0)) || tail -n 30 "/var/log/hullctl/$1.log" | cut -c -1000 >&2
  # ssh keeps 255 for its own failures.
  exit $((status != 0))
}

# kubeadm's last words come with a stack trace or advice, so its errors are repeated at the end.
with_kubelet_log() { # COMMAND...
  if "$@" >$own/output 2>&1; then cat $own/output; return; fi
  cat $own/output >>/var/log/hullctl/kubeadm.log
  journalctl --unit kubelet --since "-${SECONDS}s" --lines 6 --output cat --no-pager --quiet | sed 's/^/kubelet: /' || true
  grep -E '^\s*(\[ERROR|error|couldn.t|unable|invalid)' $own/output | uniq | tail -n 12 || tail -n 12 $own/output
  echo "All that kubeadm printed is in /var/log/hullctl/kubeadm.log."
  return 1
}

install_kubelet() {
  mkdir -p $manifests
  ln -sfn "/opt/hullctl/$VERSION/"kube* /usr/local/bin/
  put /etc/systemd/system/kubelet.service "[Unit]
Description=The Kubernetes node agent
Wants=network-online.target containerd.service
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \$KUBELET_KUBEADM_ARGS $KUBELET_ARGUMENTS
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
" 644
  systemctl enable --quiet kubelet
}

install_authorities() {
  put $pki/ca.crt "$CA_CERTIFICATE" 644
  put $pki/ca.key "$CA_KEY"
  put $pki/front-proxy-ca.crt "$FRONT_PROXY_CERTIFICATE" 644
  put $pki/front-proxy-ca.key "$FRONT_PROXY_KEY"
  put $pki/etcd/ca.crt "$ETCD_CERTIFICATE" 644
  put $pki/etcd/ca.key "$ETCD_KEY"
  put $pki/sa.pub "$SERVICE_ACCOUNT_PUBLIC_KEY" 644
  put $pki/sa.key "$SERVICE_ACCOUNT_KEY"
  put /etc/kubernetes/hullctl/encryption.yaml "$ENCRYPTION_CONFIGURATION"
}

# Stops all that an earlier attempt or membership has left. It leaves etcd's data alone.
reset_node() {
  rm -rf $own/joined $parked
  if [[ -e /var/lib/kubelet/config.yaml || -e /etc/kubernetes/kubelet.conf || -e $manifests/kube-apiserver.yaml ]]; then
    kubeadm reset phase cleanup-node
  fi
}

set_etcd_data_aside() { # NAME
  if [[ -e $etcd_data ]]; then mv "$etcd_data" "/var/lib/etcd/$1-$(date -u +%Y%m%dT%H%M%SZ)"; fi
}

port_is_open() { (exec 4<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
port_is_closed() { ! port_is_open "$1"; }

# The kubelet stops a static Pod whose manifest is moved away.
park() { # NAME...
  mkdir -p $parked
  local name
  for name; do
    if [[ -e $manifests/$name.yaml ]]; then mv "$manifests/$name.yaml" $parked/; fi
  done
}

unpark() {
  if compgen -G "$parked/*.yaml" >/dev/null; then mv $parked/*.yaml $manifests/; fi
}

call_etcd() { # PATH BODY [SECONDS]
  curl --silent --show-error --noproxy '*' --max-time "${3:-10}" --cacert $pki/etcd/ca.crt --data "$2" \
    --cert $pki/etcd/healthcheck-client.crt --key $pki/etcd/healthcheck-client.key "https://127.0.0.1:2379/v3/$1"
}

# Only a voting member that has a quorum answers this.
list_members() { call_etcd cluster/member/list '{"linearizable": true}' 5; }
etcd_has_quorum() { [[ $(list_members 2>/dev/null) == *'"members"'* ]]; }
api_is_ready() { [[ $(curl --silent --insecure --noproxy '*' --max-time 5 https://127.0.0.1:6443/readyz) == ok ]]; }

etcd_image() {
  sed -n 's/^ *image: //p' $manifests/etcd.yaml 2>/dev/null | grep . || kubeadm config images list --config $own/kubeadm.yaml | grep /etcd:
}

# The machines have no etcd programs but those in its image.
in_etcd_image() { # PROGRAM ARGUMENT...
  ctr --namespace k8s.io run --rm --net-host --mount type=bind,src=/var/lib/etcd,dst=/var/lib/etcd,options=rbind:rw \
    --mount "type=bind,src=$pki/etcd,dst=$pki/etcd,options=rbind:ro" "$(etcd_image)" "hullctl-$$-$RANDOM" "$@"
}
