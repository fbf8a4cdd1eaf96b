# shellcheck shell=sh
# Follows survey.sh, and writes the files that it has passed to descriptor 3.

# shellcheck disable=SC2086 # It is a list of checked paths.
tar --create --format=gnu --blocking-factor=512 --no-recursion --hard-dereference --file - ${files?} >&3
