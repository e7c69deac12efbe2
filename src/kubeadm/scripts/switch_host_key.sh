#!/bin/bash
if [[ -e /etc/ssh/hullctl_next_key ]]; then mv /etc/ssh/hullctl_next_key /etc/ssh/hullctl_host_key; fi
sync /etc/ssh/hullctl_host_key /etc/ssh
systemctl try-reload-or-restart ssh.service || systemctl try-reload-or-restart sshd.service
