#!/bin/sh
# Checks, with uv, that every dependency has a wheel for each JetPack's Python and C library.
set -eu
cd "$(dirname "$0")"

resolve() {
    echo "JetPack $1: Python $2, glibc $3"
    pins=$("${UV:-uv}" pip compile --quiet --no-header --no-annotate --only-binary :all: \
        --python-version "$2" --python-platform "aarch64-manylinux_$3" \
        ../pyproject.toml "systemd/jetpack$1.txt")
    echo "$pins" | sed 's/^/  /'
}

resolve 6 3.10 2_35
resolve 7 3.12 2_39
