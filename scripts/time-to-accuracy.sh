#!/usr/bin/env bash
# scripts/time-to-accuracy.sh [OPTIONS]: the accuracy and the CPU time of the preset fast beside those of AdamW, as a
# table and a plot. --help lists the options, and docs/performance.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

help_if_asked time_to_accuracy.py "$@"
find_keel
find_python plot
measure time_to_accuracy.py --device cpu "$@"
