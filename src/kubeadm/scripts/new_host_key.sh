#!/bin/bash
# Makes the host key that takes the place of the one in the user data, and answers with its public half.
[[ -e /etc/ssh/hullctl_next_key ]] || ssh-keygen -q -t ed25519 -N '' -C '' -f /etc/ssh/hullctl_next_key
cat /etc/ssh/hullctl_next_key.pub >&3
