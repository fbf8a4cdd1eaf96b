# shellcheck shell=sh
# Written by poolkeeper. systemd runs this before each start of the kubelet, with the pool's flags as
# its arguments. It ends the drop-in beside it with the unit's command as it is now, and those flags.
set -euf
export LC_ALL=C
drop_in=${0%.sh}.conf

# The command as it would be without the drop-in, which comes last.
command=$(systemctl cat kubelet.service 2>/dev/null | sed "\\|^# $drop_in\$|,\$d" | tr -d '\r' | grep -v '^[[:space:]]*[#;]' |
    sed -e ':join' -e '/\\$/{N;s/\\\n[[:space:]]*/ /;b join' -e '}' | grep '^[[:space:]]*ExecStart *= *[^ ]' | tail -n 1)
[ -n "$command" ]
variables=$(printf '%s\n' "$command" | grep -oE '\$\{?[A-Za-z0-9_]+' | tr -cd 'A-Za-z0-9_\n')
# shellcheck disable=SC2086 # It is a list of names.
arguments=$(printf '%s %s' "$command" "${variables:+$(printenv $variables || true)}" | tr -d "\"'" | tr -s '[:space:]' ' ')

own_flag() {
    printf '%s\n' "$arguments" | sed -n "s/.* $1[= ]\\([^ ]*\\).*/\\1/p"
}

# The kubelet's files, in the order in which it reads them, without comments or quotes.
configuration() {
    folder=$(own_flag --config-dir)
    { own_flag --config; [ -z "$folder" ] || find "$folder" -name '*.conf' | sort; } |
        xargs -r sed -E -e 's/^\xef\xbb\xbf//' -e 's/(^|[[:space:]])#.*//' -e "s/[\"'\\r]//g"
}

# own_entries FIELD SIGN: that map, in YAML's block or flow style, as the start of a flag's value.
own_entries() {
    configuration | awk -v field="$1" -v sign="$2" '
        !NF { next }
        !is_flow && match($0, /[^ ]/) <= indent { is_in = 0 }
        match($0, "(^ *|[{,] *)" field " *:") { is_in = 1; $0 = substr($0, RSTART + RLENGTH); indent = RLENGTH - length(field) }
        is_in {
            if (/\{/) is_flow = 1
            if (sub(/\}.*/, "")) is_in = is_flow = 0
            gsub(/[{ \t]/, "")
            count = split($0, entries, ",")
            for (at = 1; at <= count; at++) if (split(entries[at], pair, ":") == 2 && pair[2] != "") printf "%s%s%s,", pair[1], sign, pair[2]
        }' | tr -cd 'A-Za-z0-9.,=<%-'
}

own_thresholds() {
    own=$(own_entries evictionHard '<')
    if [ -z "$own" ] || configuration | grep -q 'mergeDefaultEvictionSettings *: *true'; then
        printf '%s' 'memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%,imagefs.available<15%,imagefs.inodesFree<5%,'
    fi
    printf '%s' "$own"
}

# A map's first flag replaces the file's map, and later ones add to it. So what the pool does not
# name is repeated, unless the command has that flag already.
kept() {
    [ -z "$(own_flag "$1")" ] || return 0
    case $1 in
    --system-reserved) own_entries systemReserved = ;;
    --kube-reserved) own_entries kubeReserved = ;;
    --eviction-hard) own_thresholds ;;
    --eviction-soft) own_entries evictionSoft '<' ;;
    --eviction-soft-grace-period) own_entries evictionSoftGracePeriod = ;;
    --cpu-manager-policy-options) own_entries cpuManagerPolicyOptions = ;;
    --topology-manager-policy-options) own_entries topologyManagerPolicyOptions = ;;
    esac
}

flags=$(for flag; do printf ' %s=%s%s' "${flag%%=*}" "$(kept "${flag%%=*}")" "${flag#*=}"; done | sed 's/%/%%/g')
wanted=$(printf '%s\nExecStart=\n%s%s' "$(sed '/^ExecStart=/,$d' "$drop_in")" "$command" "$flags")
[ "$wanted" != "$(cat "$drop_in")" ] || exit 0
printf '%s\n' "$wanted" >"$drop_in.new"
sync "$drop_in.new"
mv "$drop_in.new" "$drop_in"
systemctl daemon-reload
