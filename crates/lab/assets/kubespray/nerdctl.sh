#!/bin/bash
# Stands in for nerdctl, which neither Debian nor conda-forge has: what Kubespray asks of it, done with ctr.
set -euo pipefail

case " $* " in
' completion '*) ;;
*' images '*) exec /usr/local/bin/ctr --namespace k8s.io images list --quiet ;;
*' pull '*) exec /usr/local/bin/ctr --namespace k8s.io images pull --plain-http "${@: -1}" >/dev/null ;;
*)
    echo "the lab's stand-in for nerdctl cannot do \"$*\"; use ctr" >&2
    exit 2
    ;;
esac
