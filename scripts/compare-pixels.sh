#!/usr/bin/env bash
# scripts/compare-pixels.sh FOLDER [OPTIONS]: Keel's pixels and random draws against timm's. --help lists the options,
# and docs/augmentation.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

# The program needs timm even for its help, so the set-up comes first.
probe=${KEEL_PROBE:-$KEEL_BUILD/bin/keel_probe}
[[ -n ${KEEL_PROBE:-} ]] || build keel_probe
has "$probe" || fail "KEEL_PROBE is $(printf '%q' "$probe"), which is not a program." "Unset it, and one is built." 2
find_python yardstick-cpu
exec "$python" -B "$KEEL_ROOT/benchmarks/pixels.py" --probe "$probe" "$@"
