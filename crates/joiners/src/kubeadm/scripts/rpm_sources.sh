# shellcheck shell=sh

# REPOSITORIES has a line "ID ADDRESS KEY" for each repository.
# They are enabled only for poolkeeper's scripts, so that no upgrade moves a node to another version.
list_rpm_sources() {
    sections=$(printf '%s\n' "$REPOSITORIES" | while read -r id address key; do
        printf '[poolkeeper-%s]\nname=poolkeeper-%s\nbaseurl=%s\nenabled=0\ngpgcheck=1\ngpgkey=%s\n\n' \
            "$id" "$id" "$address" "$key"
    done)
    put /etc/yum.repos.d/poolkeeper.repo "$sections" || true
}
