# shellcheck shell=sh
# Sets up the kernel, containerd and the kubelet's unit, and leaves alone what is right already.
: "${OWN_RUNTIME?}" "${CONTAINERD_CONFIG?}" "${CONTAINERD_HOSTS?}" "${SANDBOX_IMAGE?}" "${INSTALLED?}"

check_programs() {
    found=$(kubelet_version)
    [ "$found" = "$KUBELET_VERSION" ] ||
        fail "$(command -v kubelet) is ${found:-unable to run} after installing $KUBELET_VERSION; check the source, and remove any other kubelet"
    found=$(kubeadm_version)
    [ "$found" = "$KUBEADM_VERSION" ] ||
        fail "$(command -v kubeadm) is ${found:-unable to run} after installing $KUBEADM_VERSION; check the source, and remove any other kubeadm"
    for program in ${OWN_RUNTIME:+containerd runc}; do
        quietly "$program" --version || fail "$program does not run here; use a build for this system"
    done
}

configure_kernel() {
    loadable=
    for module in overlay br_netfilter; do
        # This fails where the module is built in and the kernel's files are not installed.
        ! modprobe $module 2>/dev/null || loadable="$loadable $module"
    done
    # shellcheck disable=SC2086 # One module on each line.
    [ -z "$loadable" ] || put "$MODULES_FILE" "$(printf '%s\n' $loadable)" || true

    settings=
    for key in net/ipv4/ip_forward net/bridge/bridge-nf-call-iptables net/bridge/bridge-nf-call-ip6tables; do
        [ -e /proc/sys/$key ] || continue
        [ "$(cat /proc/sys/$key)" = 1 ] || echo 1 >/proc/sys/$key || fail "cannot set /proc/sys/$key"
        settings="$settings $key=1"
    done
    # shellcheck disable=SC2086 # One setting on each line.
    put "$SYSCTL_FILE" "$(printf '%s\n' $settings | tr / .)" || true
}

# Puts runc on systemd's cgroup driver, and CNI plugins where network add-ons put them. Debian's
# package looks in /usr/lib/cni.
for_kubernetes() {
    awk -v "image=$SANDBOX_IMAGE" -v "has_hosts=${CONTAINERD_HOSTS:+yes}" '
        image && /^ *sandbox(_image)? *=/ { sub(/=.*/, "= \"" image "\"") }
        /^ *\[/ { in_registry = /\.registry\]/ }
        has_hosts && in_registry && /^ *config_path *= *(""|\047\047)/ { sub(/=.*/, "= \"/etc/containerd/certs.d\"") }
        /^ *bin_dirs? *=/ && !/\/opt\/cni\/bin/ { sub("/usr/lib/cni", "/opt/cni/bin") }
        /^ *\[/ { in_runc = /runtimes\.runc\.options\]/ }
        in_runc && /SystemdCgroup/ { next }
        { print }
        in_runc && /^ *\[/ { print "            SystemdCgroup = true" }
    '
}

without_indents() {
    printf '%s\n' "$1" | sed 's/^ *//' | sort
}

containerd_file=/etc/containerd/config.toml

set_containerd_file() {
    kept=$containerd_file.before-poolkeeper
    [ ! -e $containerd_file ] || [ -e $kept ] || cp -p $containerd_file $kept
    # It may hold a registry's password.
    ! put $containerd_file "$1" 600 || CHANGED=yes
}

adapt_containerd() {
    # Docker's package turns CRI off, and while it is off containerd does not show its settings.
    if [ -e $containerd_file ]; then
        with_cri=$(sed -E "/^ *disabled_plugins/ s/[\"'](io\.containerd\.grpc\.v1\.)?cri[\"'] *,?//" $containerd_file)
        [ "$with_cri" = "$(cat $containerd_file)" ] || set_containerd_file "$with_cri"
    fi
    present=$(containerd config dump 2>/dev/null) || fail "containerd cannot read $containerd_file; fix or remove it"
    wanted=$(printf '%s\n' "$present" | for_kubernetes)
    case $wanted in
    *'SystemdCgroup = true'*) ;;
    *) fail "cannot turn on systemd's cgroup driver in $containerd_file; give a whole file as containerdConfig" ;;
    esac
    [ "$(without_indents "$wanted")" = "$(without_indents "$present")" ] || set_containerd_file "$wanted"
}

# add_unit FILE TEXT
add_unit() {
    ! put "/etc/systemd/system/$1" "$2" || reload=yes
}

configure_units() {
    reload=$CHANGED
    if [ -n "$OWN_RUNTIME" ] && ! systemctl cat containerd.service >/dev/null 2>&1; then
        add_unit containerd.service "[Unit]
Description=containerd container runtime
After=network.target

[Service]
Type=notify
ExecStart=$(command -v containerd)
Restart=always
RestartSec=5
# Containers have their own cgroups, and outlive a restart of containerd.
Delegate=yes
KillMode=process
TasksMax=infinity
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target"
    fi
    unit=$(systemctl cat kubelet.service 2>/dev/null) || add_unit kubelet.service "[Unit]
Description=Kubernetes node agent
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
ExecStart=$(command -v kubelet)
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target"
    case $unit in
    *kubeadm-flags.env*) ;;
    *) add_unit kubelet.service.d/10-kubeadm.conf "[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStart=
ExecStart=$(command -v kubelet) --config=/var/lib/kubelet/config.yaml \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
    --kubeconfig=/etc/kubernetes/kubelet.conf \$KUBELET_KUBEADM_ARGS \$KUBELET_EXTRA_ARGS" ;;
    esac
    quietly systemctl enable --no-reload kubelet ${OWN_RUNTIME:+containerd}
    [ -z "$reload" ] || quietly systemctl daemon-reload
}

[ -z "$INSTALLED" ] || check_programs
configure_kernel
if [ -n "$CONTAINERD_CONFIG" ]; then
    set_containerd_file "$CONTAINERD_CONFIG"
elif [ -n "$OWN_RUNTIME" ]; then
    adapt_containerd
fi
printf '%s\n' "$CONTAINERD_HOSTS" | while read -r text path; do
    [ -z "$path" ] || put "/etc/containerd/certs.d/$path" "$(printf '%s' "$text" | base64 -d)" 600 || true
done
configure_units
# A kubelet that a package started would hold the port that kubeadm checks.
stop_kubelet
if [ -n "$OWN_RUNTIME" ] && ! quietly systemctl "${CHANGED:+re}start" containerd; then
    journalctl -u containerd -n 30 -o cat --no-pager | grep '^containerd:' | tail -n 1
    fail "containerd does not start; see: journalctl -u containerd"
fi
