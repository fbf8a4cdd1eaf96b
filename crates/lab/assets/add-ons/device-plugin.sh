#!/bin/sh
# Stands in for NVIDIA's device plugin: once it runs, the node offers a GPU.
set -eu
: "${NODE:?}"
# shellcheck source=api.sh
. /api.sh

trap 'exit 0' TERM
gpus='{"nvidia.com/gpu": "1"}'
until api "nodes/$NODE/status" -o /dev/null -X PATCH -H 'Content-Type: application/merge-patch+json' \
    --data "{\"status\": {\"capacity\": $gpus, \"allocatable\": $gpus}}"; do
    sleep 1
done
sleep 365d &
wait
