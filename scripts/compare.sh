#!/usr/bin/env bash
# scripts/compare.sh [OPTIONS]: Keel's training step against PyTorch's, turn about. --help lists the options, and
# docs/performance.md has the method.
# shellcheck disable=SC2154  # find_keel sets `variant`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

help_if_asked compare.py "$@"
find_keel
if [[ $variant == cpu ]]; then find_python yardstick-cpu; else find_python yardstick-cuda yardstick-wheels; fi
export TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$KEEL_DEPS/inductor-cache}
measure compare.py "$@"
