#!/bin/bash
# Tells how a machine is, and changes nothing.
# shellcheck disable=SC2154
if [[ -e $own/joined ]]; then echo joined yes; fi
if [[ -e $etcd_data/member ]]; then echo etcd_data yes; fi
if [[ -e $own/control-plane ]]; then echo control_plane "$(<"$own/control-plane")"; fi
[[ -e $pki/apiserver.crt ]] || return 0
{ cat "$pki"/{apiserver*,front-proxy-client,etcd/{server,peer,healthcheck-client}}.crt || true; } |
  openssl storeutl -noout -text -certs /dev/stdin | sed -n 's/^ *Not After *: /expires /p' &
if api_is_ready; then echo api yes; fi &
echo members "$(list_members)"
wait
