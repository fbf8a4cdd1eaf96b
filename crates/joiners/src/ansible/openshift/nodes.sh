# shellcheck shell=sh
# On a master of OpenShift 3: tells each Node as "NAME READY ADDRESS...".

have oc || fail "it has no oc"
# shellcheck disable=SC2016 # This is oc's template, not the shell's.
template='{{range .items}}::node {{.metadata.name}} {{range .status.conditions}}{{if eq .type "Ready"}}{{.status}}{{end}}{{end}}{{range .status.addresses}} {{.address}}{{end}}{{"\n"}}{{end}}'
KUBECONFIG=/etc/origin/master/admin.kubeconfig oc get nodes --request-timeout=30s -o go-template="$template"
