#!/usr/bin/env bash
# scripts/compare-loader.sh FOLDER [OPTIONS]: Keel's loader against timm's, turn about. --help lists the options, and
# docs/performance.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

help_if_asked loader.py "$@"
find_keel
find_python yardstick-cpu
measure loader.py "$@"
