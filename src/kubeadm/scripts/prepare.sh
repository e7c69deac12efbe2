#!/bin/bash
# Checks a machine, and gives it containerd and one release's programs and images. It starts no part of Kubernetes.
# shellcheck disable=SC2154,SC1091
programs=/opt/hullctl/$VERSION
clock_is_right
if [[ $(cat "$programs/prepared" 2>/dev/null) == "$IMAGE_REPOSITORY" ]]; then return; fi

case $(. /etc/os-release && echo "$ID ${VERSION_ID:-99}") in
  "debian 1"[2-9] | "debian "[2-9]? | "ubuntu 2"[2-9].* | "ubuntu "[3-9]?.*) ;;
  *) die "the machine runs $(. /etc/os-release && echo "$PRETTY_NAME"), and hullctl installs Kubernetes only on Debian 12, Ubuntu 22.04 and later ones" ;;
esac
architecture=$(dpkg --print-architecture)
[[ $architecture == amd64 || $architecture == arm64 ]] || die "the machine is $architecture, and only amd64 and arm64 will do"
free=$(df --output=avail --block-size=1M /var | tail -n 1)
((free >= 2000)) || die "/var has only $((free)) MB free, and Kubernetes needs 2000"

# A cloud config may set up mirrors, and holds apt's lock meanwhile.
(wait_for 420 'cloud-init to finish' test -e /var/lib/cloud/instance/boot-finished) ||
  { tail -n 20 /var/log/cloud-init-output.log; die "cloud-init has not finished"; }

install_packages() {
  local packages=(containerd containernetworking-plugins iptables curl ca-certificates openssl)
  # An image may bring a containerd of its own.
  if command -v containerd; then packages=("${packages[@]:1}"); fi
  if [[ $(dpkg-query --show --showformat '${db:Status-Abbrev}' "${packages[@]}" 2>&1) =~ ^(ii\ )+$ ]]; then return; fi
  local apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -q -y -o DPkg::Lock::Timeout=180 -o Acquire::Retries=3
    -o DPkg::Options::=--force-confold)
  # The lock of the lists has no timeout, and a new machine's own updates may hold it.
  wait_for 120 'apt-get update to succeed' "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends "${packages[@]}"
}

download() { # NAME
  local url=$DOWNLOADS/$VERSION/bin/linux/$architecture/$1 sum
  local curl=(curl --fail --silent --show-error --location --retry 3 --connect-timeout 15 --speed-limit 1000 --speed-time 30)
  [[ ! -x $programs/$1 ]] || return 0
  sum=$("${curl[@]}" "$url.sha256") || die "can't download the checksum of $1 $VERSION"
  "${curl[@]}" --output "$programs/.$1" "$url" || die "can't download $1 $VERSION"
  [[ $(openssl dgst -sha256 -r "$programs/.$1") == "${sum::64} "* ]] || die "the download of $1 doesn't match its checksum"
  chmod 755 "$programs/.$1"
  mv "$programs/.$1" "$programs/$1"
}

mkdir -p "$programs"
if ! command -v curl || ! command -v openssl; then install_packages; fi
jobs=()
for name in $PROGRAM_NAMES; do
  download "$name" &
  jobs+=($!)
done
install_packages
for job in "${jobs[@]}"; do wait "$job"; done

put /etc/modules-load.d/kubernetes.conf $'overlay\nbr_netfilter\n' 644
modprobe --all overlay br_netfilter
put /etc/sysctl.d/90-kubernetes.conf $'net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n' 644
sysctl --quiet --load /etc/sysctl.d/90-kubernetes.conf
if (($(wc -l </proc/swaps) > 1)); then
  swapoff --all
  sed -i -E 's/^([^#].*\sswap\s)/#\1/' /etc/fstab
fi
mkdir -p /opt/cni/bin
# Copies, since a Pod network that installs its own would write through a link.
cp --no-clobber /usr/lib/cni/{bridge,host-local,loopback,portmap} /opt/cni/bin/ || true

images=$(kubeadm config images list --kubernetes-version "$VERSION" --image-repository "$IMAGE_REPOSITORY")
pause=$(grep /pause: <<<"$images")
configuration="# Written by hullctl.
version = 2

[plugins.\"io.containerd.grpc.v1.cri\"]
sandbox_image = \"$pause\"
cni.bin_dir = \"/opt/cni/bin\"
registry.config_path = \"/etc/containerd/certs.d\"
containerd.runtimes.runc.runtime_type = \"io.containerd.runc.v2\"
containerd.runtimes.runc.options.SystemdCgroup = true"
present=$(cat /etc/containerd/config.toml 2>/dev/null || true)
# One that the image or the cloud config has made fit for Kubernetes stays.
if [[ $present != "$configuration" && ($present == '# Written by hullctl.'* || $present != *'SystemdCgroup = true'*) ]]; then
  put /etc/containerd/config.toml "$configuration"$'\n' 644
  # Containers live through this.
  systemctl restart containerd
fi
systemctl start containerd

# Only to save time: kubeadm and the kubelet pull what is missing, and say why they can't.
pull() { timeout 300 ctr --namespace k8s.io images pull --hosts-dir /etc/containerd/certs.d "$1" >/dev/null || true; }
pull "$pause"
for image in $(grep -E "/($IMAGE_NAMES):" <<<"$images") $NETWORK_IMAGES; do pull "$image" & done
wait
put "$programs/prepared" "$IMAGE_REPOSITORY" 644
