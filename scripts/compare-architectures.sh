#!/usr/bin/env bash
# scripts/compare-architectures.sh [OPTIONS]: shows that Keel agrees with each ViT of timm and transformers, or refuses
# it. --help lists the options, and docs/weights.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

# The program needs transformers even for its help, so the set-up comes first.
find_keel
find_python yardstick-weights
exec "$python" -B "$KEEL_ROOT/benchmarks/architectures.py" --keel "$keel" "$@"
