#!/bin/sh
# Keeps a live `gateway` key in the file that is named. A key's third part is its id.
set -eu
umask 077
keys=$(aisoc-cost keys list)
if ! { [ -s "$1" ] && echo "$keys" | grep -q "$(cut -d- -f3 "$1") .* live"; }; then
    aisoc-cost keys create --tenant default --scope gateway > "$1"
fi
