#!/usr/bin/env bash
# scripts/compare-scans.sh [OPTIONS]: a PyTorch training step on the CPU with keel-torch's operators, and with the scans
# looped. --help lists the options.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/python.sh"

choose_variant
build_package
exec "$python" -s -B "$KEEL_ROOT/benchmarks/scans.py" "$@"
