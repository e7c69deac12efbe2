#!/bin/bash
call_etcd "$CALL" "$BODY"
