# shellcheck shell=bash
# Shared by the scripts beside it.

# build PROFILE PROGRAM: builds poolkeeper and the lab's programs, and prints the path of PROGRAM.
build() (
    cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
    # Cargo names the binary itself, wherever its settings put the target folder.
    cargo build --quiet --profile "$1" --package poolkeeper-lab --package poolkeeper \
        --message-format json-render-diagnostics </dev/null |
        sed -n "s|.*\"executable\":\"\([^\"]*/$2\)\".*|\1|p"
)
