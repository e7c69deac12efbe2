#!/bin/bash
# shellcheck disable=SC2154
if [[ -e $own/joined ]]; then unpark; fi
