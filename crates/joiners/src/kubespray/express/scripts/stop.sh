# shellcheck shell=sh
# Stops a drained worker's kubelet, and its proxy to the API servers. A new kubelet would start a second
# proxy beside the first, find the port taken, and have no API for ten seconds.

require_its_node
lock
stop_kubelet
for proxy in nginx-proxy haproxy; do
    for pod in $(crictl pods --quiet --namespace kube-system --name "^$proxy-${NAME?}\$" 2>/dev/null 3<&- 9<&-); do
        quietly crictl stopp "$pod" 3<&- || true
    done
done
