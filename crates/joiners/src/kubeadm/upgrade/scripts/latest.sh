# shellcheck shell=sh
# Tells the releases of one minor version that the source has: from its LIST, or from a repository.
: "${LIST?}" "${APT?}" "${RPM?}"

if [ -n "$LIST" ]; then
    get "$(for_this_host "$LIST")" "${work?}/latest"
    tell release "$(cat "$work/latest")"
else
    if have apt-get; then repository=$APT; else repository=$RPM; fi
    releases "$(for_this_host "$repository")" kubeadm >"$work/latest"
    sed 's/^/::release /' "$work/latest"
fi
