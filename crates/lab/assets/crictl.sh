#!/bin/bash
# Stands in for crictl, which neither Debian nor conda-forge has: what Kubespray, and kubeadm before
# 1.31, ask of it, done with ctr.
set -euo pipefail
ctr() { /usr/local/bin/ctr --namespace k8s.io "$@"; }
of_kind() { ctr containers list --quiet "labels.\"io.cri-containerd.kind\"==$1${2:-}"; }

verb='' all='' name='' ids=()
while (($#)); do
    case $1 in
    -t | -r | -i | -o | --namespace | --template) shift ;;
    --name) name=",labels.\"io.kubernetes.pod.name\"~=\"$2\"" && shift ;;
    -a) all=yes ;;
    -*) ;;
    *) if [ -z "$verb" ]; then verb=$1; else ids+=("$1"); fi ;;
    esac
    shift
done

# containerd removes a task once it has ended. One that has ended already cannot be signalled.
stop() { for id; do ctr tasks kill --signal KILL "$id" 2>/dev/null || true; done; }

case $verb in
completion) ;;
info) ctr version >/dev/null ;;
inspecti) ctr images list --quiet | grep -qxF "${ids[0]}" ;;
pull) ctr images pull --plain-http "${ids[0]}" >/dev/null ;;
ps) of_kind container ;;
pods) of_kind sandbox "$name" ;;
stop | rm)
    if [ -n "$all" ]; then mapfile -t ids < <(of_kind container); fi
    stop "${ids[@]}"
    ;;
stopp | rmp)
    if [ -n "$all" ]; then mapfile -t ids < <(of_kind sandbox); fi
    for pod in "${ids[@]}"; do
        uid=$(ctr containers info "$pod" | grep -m 1 -oP '"io.kubernetes.pod.uid": "\K[^"]+')
        mapfile -t members < <(of_kind container ",labels.\"io.kubernetes.pod.uid\"==\"$uid\"")
        stop "${members[@]}" "$pod"
    done
    ;;
*)
    echo "the lab's stand-in for crictl has no command \"$verb\"; use ctr" >&2
    exit 2
    ;;
esac
