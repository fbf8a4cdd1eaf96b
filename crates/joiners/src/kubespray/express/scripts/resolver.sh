# shellcheck shell=sh
# Makes the edits with which Kubespray points a host at the cluster's DNS, and takes them back.

# Each file as it was, or an empty mark for one that was not there, under its own path.
originals=$EXPRESS/originals
absent=$EXPRESS/absent

remember() {
    [ ! -e "$originals$1" ] && [ ! -e "$absent$1" ] || return 0
    if [ -e "$1" ]; then
        mkdir -p "$originals${1%/*}" && cp -p "$1" "$originals$1"
    else
        mkdir -p "$absent${1%/*}" && : >"$absent$1"
    fi
}

reload_resolver() {
    case $1 in
    /etc/systemd/*) quietly systemctl try-restart systemd-resolved ;;
    /etc/NetworkManager/*) quietly systemctl try-reload-or-restart NetworkManager ;;
    esac
}

# edit_resolver PATH TEXT. Files are written in place, since resolv.conf may be a link or a mount.
edit_resolver() {
    rest=
    mode=644
    case $1 in
    /etc/resolv.conf | /etc/dhcp/dhclient.conf | /etc/dhclient.conf)
        rest=$(sed '/^# Ansible entries BEGIN/,/^# Ansible entries END/d' "$1")
        [ "$1" != /etc/resolv.conf ] || rest=$(printf '%s\n' "$rest" | sed -E '/^(search|nameserver|domain|options)\s/d')
        ;;
    /etc/systemd/resolved.conf.d/kubespray.conf) ;;
    /etc/NetworkManager/conf.d/dns.conf) mode=600 ;;
    /etc/dhcp/dhclient-exit-hooks.d/zdnsupdate | /etc/dhcp/dhclient.d/zdnsupdate.sh) mode=755 ;;
    *) fail "$1 is no file of a resolver" ;;
    esac
    remember "$1"
    mkdir -p "${1%/*}"
    printf '%s%s' "$2" "${rest:+$rest
}" >"$1"
    chmod $mode "$1"
    reload_resolver "$1"
}

restore_resolver() {
    for path in $(find "$originals" -type f 2>/dev/null || true); do
        cat "$path" >"${path#"$originals"}"
        reload_resolver "${path#"$originals"}"
    done
    for path in $(find "$absent" -type f 2>/dev/null || true); do
        rm -f "${path#"$absent"}"
        reload_resolver "${path#"$absent"}"
    done
}
