#!/usr/bin/env bash
# scripts/memory.sh [CASE...]: peak memory of real runs on one CPU thread, by the operating system's count, beside what
# keel plan expects. Without CASE it runs them all, which takes 10 GiB. docs/memory.md has the cases and their figures.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

all=(growth vmamba patch4 patch4-limit vit1024-limit long)
cases=("$@")
((${#cases[@]} > 0)) || cases=("${all[@]}")
for case in "${cases[@]}"; do
  [[ " ${all[*]} " == *" $case "* ]] || fail "'$case' is not a case." "Use some of: ${all[*]}." 2
done
find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
common=(data.root=synthetic data.workers=1 launch.devices=cpu launch.threads=1 train.precision=bf16
  train.keep_activations=0 "output=$work/run")

# peak CONFIG [KEY=VALUE...]: trains, and prints the most bytes that were resident.
peak() {
  rm -rf -- "${work:?}/run"
  "$keel" train "$1" "${common[@]}" "${@:2}" 2>"$work/log" >/dev/null || {
    cat -- "$work/log" >&2
    return 1
  }
  grep 'ran out of memory' -- "$work/log" >&2 || true
  sed -n 's/.*peak resident bytes: //p' -- "$work/run/train.log"
}

planned() { grep -o "\"$1\":[0-9]*" -- "$work/plan" | cut -d : -f 2; }

# compare NAME CONFIG [KEY=VALUE...]: one line, and the measured peak in `measured`.
compare() {
  "$keel" plan "$2" "${common[@]}" "${@:3}" --json >"$work/plan"
  measured=$(peak "${@:2}")
  LC_ALL=C awk -v name="$1" -v peak="$measured" -v plan="$(planned peak_bytes)" -v images="$(planned micro_batch)" \
    -v layers="$(planned recompute)" 'BEGIN {
    printf "%-24s micro-batch %2d, %2d layers recomputed: peak %5.0f MiB, planned %5.0f MiB (%+.1f%%)\n",
      name, images, layers, peak / 2^20, plan / 2^20, 100 * (plan / peak - 1)
  }'
}

growth() {
  local arch few
  for arch in vit vrwkv4 vrwkv6 vrwkv7 vmamba; do
    compare "${arch}_tiny" "${arch}_tiny" train.steps=2 train.batch_size=8 train.micro_batch=8
    few=$measured
    compare "${arch}_tiny" "${arch}_tiny" train.steps=2 train.batch_size=24 train.micro_batch=24
    LC_ALL=C awk -v bytes=$((measured - few)) -v name="${arch}_tiny" \
      'BEGIN { printf "%-24s grows by %.1f MiB per image\n", name, bytes / 16 / 2^20 }'
  done
}

long() {
  local steps
  for steps in 200 2000; do
    compare "quickstart, $steps steps" quickstart model.depth=2 train.batch_size=4 train.checkpoint_every=50 \
      "train.steps=$steps"
  done
}

twice=(train.steps=2 train.checkpoint_every=1)
patch4=(vrwkv7_tiny model.width=320 model.patch_size=4 train.batch_size=16 "${twice[@]}")
vit1024=(vit_base model.image_size=1024 train.batch_size=2 "${twice[@]}")
for case in "${cases[@]}"; do
  case $case in
    growth) growth ;;
    vmamba)
      for preset in vmamba_tiny vmamba_vanilla_tiny; do
        compare "$preset" "$preset" train.steps=2 train.batch_size=12 train.micro_batch=12
      done
      ;;
    patch4) compare "$case" "${patch4[@]}" train.micro_batch=16 ;;
    patch4-limit) compare "$case" "${patch4[@]}" train.memory_limit=4GiB ;;
    vit1024-limit) compare "$case" "${vit1024[@]}" train.memory_limit=4GiB ;;
    long) long ;;
  esac
done
