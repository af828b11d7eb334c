#!/usr/bin/env bash
# scripts/test-python.sh [PYTEST ARGS]: builds keel and keel-torch, and runs the package's tests. `-k wkv7` picks some.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/python.sh"

find_keel
build_package
test_package "$python" "$@"
