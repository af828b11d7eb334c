#!/usr/bin/env bash
# scripts/compare-onnx.sh [OPTIONS]: the exported tiny presets in ONNX Runtime against `keel predict`, on one CPU thread.
# --help lists the options.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/python.sh"

find_keel
build_package
OMP_NUM_THREADS=1 exec "$python" -s -B "$KEEL_ROOT/benchmarks/onnx_speed.py" --keel "$keel" "$@"
