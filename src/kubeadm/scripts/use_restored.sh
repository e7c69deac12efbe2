#!/bin/bash
mv -T /var/lib/etcd/restored /var/lib/etcd/data
