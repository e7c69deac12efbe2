#!/bin/sh
# cloud-init runs this early in every boot, before sshd starts. It gives hullctl a way in, once for each machine.
set -eu
if [ "$(cat /etc/ssh/hullctl_instance 2>/dev/null)" = "${INSTANCE_ID:-machine}" ]; then exit; fi
umask 077
printf '%s' "$HOST_KEY" >/etc/ssh/hullctl_host_key
id hullctl >/dev/null 2>&1 || useradd --system --create-home --shell /bin/sh --password '*' hullctl
install -d -o hullctl -m 700 ~hullctl/.ssh
printf '%s\n' "$AUTHORIZED_KEY" | install -o hullctl -m 600 /dev/stdin ~hullctl/.ssh/authorized_keys
if [ "$MAY_SUDO" = yes ]; then echo 'hullctl ALL=(ALL) NOPASSWD: ALL' | install -D -m 440 /dev/stdin /etc/sudoers.d/hullctl; fi
echo 'HostKey /etc/ssh/hullctl_host_key' | install -D -m 644 /dev/stdin /etc/ssh/sshd_config.d/00-hullctl.conf
grep -q '^Include /etc/ssh/sshd_config.d/' /etc/ssh/sshd_config || sed -i '1i HostKey /etc/ssh/hullctl_host_key' /etc/ssh/sshd_config
echo "${INSTANCE_ID:-machine}" >/etc/ssh/hullctl_instance
systemctl --no-block try-reload-or-restart ssh.service sshd.service 2>/dev/null || true
