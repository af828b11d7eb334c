#!/usr/bin/env bash
# scripts/machine-code.sh [FILE]: prints each kernel's registers on each architecture, and fails if a chunked or fused
# kernel uses local memory, or a chunked one no tensor cores or narrow stores. Without FILE it makes the CUDA build's
# kernels and reads those.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"

if (($# == 0)); then
  KEEL_CUDA=1 build keel_card_check
  PATH=$KEEL_TOOLS:$PATH
fi
for tool in cuobjdump nvdisasm; do
  has "$tool" || fail "$tool is not on PATH." "Add the bin folder of a CUDA toolkit." 2
done
cuobjdump --dump-resource-usage --dump-sass "${1:-$KEEL_BUILD/bin/keel_card_check}" |
  grep -E '^arch = |Function|REG:|HMMA|STG' | c++filt --no-params | awk -f "$lib/machine_code.awk"
