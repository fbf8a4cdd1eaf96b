# shellcheck shell=sh
# On a control-plane host: puts its shared keys in the Secret kubeadm-certs, sealed.
: "${DOCUMENTS?}"

file=$(mktemp /run/poolkeeper-upload.XXXXXX)
trap 'rm -f "$file"' EXIT
printf '%s\n' "$DOCUMENTS" >"$file"
timeout 90 kubeadm init phase upload-certs --upload-certs --skip-certificate-key-print --config "$file"
