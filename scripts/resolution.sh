#!/usr/bin/env bash
# scripts/resolution.sh [OPTIONS] [KEY=VALUE...]: time and memory per token from small images to large ones, as a table
# and a plot. --help lists the options, and docs/performance.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

help_if_asked resolution.py "$@"
find_keel
find_python plot
measure resolution.py "$@"
