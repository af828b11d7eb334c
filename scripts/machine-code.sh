#!/usr/bin/env bash
# scripts/machine-code.sh [FILE [BLOCKS]]: prints each kernel's registers on each architecture, and fails if any but a
# recurrent kernel uses local memory, or a chunked one of WKV6 or WKV7 no tensor cores or narrow stores. With BLOCKS,
# the output of keel_fused_blocks, it also shows from the sm_90 code that each fused bf16 kernel can fill the memory
# bus. Without FILE it makes the CUDA build's kernels, and checks those at the presets' widths.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"

file=${1:-$KEEL_BUILD/bin/keel_card_check} blocks=${2:-}
if (($# == 0)); then
  KEEL_CUDA=1 build keel_card_check keel_fused_blocks
  PATH=$KEEL_TOOLS:$PATH
  if [[ " $architectures " == *" 9.0 "* ]]; then
    blocks=$KEEL_BUILD/fused_blocks.txt
    sed -n 's/^ *width: *\([0-9]*\).*/\1/p' -- "$KEEL_ROOT"/configs/*.yaml |
      xargs "$KEEL_BUILD/bin/keel_fused_blocks" >"$blocks"
  else
    say "The fused kernels' loads are checked only in a build for sm_90: set KEEL_CUDA_ARCHITECTURES=9.0."
  fi
fi
for tool in cuobjdump nvdisasm; do
  has "$tool" || fail "$tool is not on PATH." "Add the bin folder of a CUDA toolkit." 2
done

status=0
cuobjdump --dump-resource-usage --dump-sass "$file" |
  grep -E '^arch = |Function|REG:|HMMA|STG' | c++filt --no-params | awk -f "$lib/machine_code.awk" || status=$?
[[ -z $blocks ]] ||
  cuobjdump --gpu-architecture sm_90 --dump-resource-usage --dump-sass "$file" | c++filt --no-params |
  awk -f "$lib/fused_loads.awk" "$blocks" - || status=$?
exit "$status"
