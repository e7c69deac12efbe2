#!/bin/bash
# The API server fails its readiness check for a while before it closes, so a load balancer has time to turn away.
park kube-{apiserver,controller-manager,scheduler}
wait_for 120 'the API server to stop' port_is_closed 6443
