#!/bin/bash
# Ends a master's part in the old cluster for good, and keeps its data aside.
reset_node
wait_for 60 'etcd to stop' port_is_closed 2379
set_etcd_data_aside before-restore
