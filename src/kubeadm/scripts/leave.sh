#!/bin/bash
# For a master whose etcd member has been removed.
# shellcheck disable=SC2154
rm -f "$own/joined"
park etcd
