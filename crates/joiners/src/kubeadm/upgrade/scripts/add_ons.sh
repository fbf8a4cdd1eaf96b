# shellcheck shell=sh
# Tells CoreDNS and kube-proxy as the kubeadm of the host's control plane writes them.

version=$(control_plane_version)
program=$STAGED/$version/kubeadm
[ -e "$program" ] || program=kubeadm
# Not the cluster's configuration, which a later kubeadm may have rewritten by now.
case $version in 1.2?.* | 1.30.*) api=v1beta3 ;; *) api=v1beta4 ;; esac
cat >"${work?}/config" <<END
apiVersion: kubeadm.k8s.io/$api
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "${address?}"}
nodeRegistration: {criSocket: "unix:///unused"}
---
apiVersion: kubeadm.k8s.io/$api
kind: ClusterConfiguration
kubernetesVersion: v$version
END
for add_on in coredns kube-proxy; do
    # shellcheck disable=SC2016 # They are the inner shell's.
    quietly sh -c '"$0" init phase addon "$1" --print-manifest --config "$2/config" >"$2/$1"' "$program" $add_on "$work" ||
        fail "kubeadm cannot show its $add_on"
    tell add-on "$(base64 -w 0 "$work/$add_on")"
done
