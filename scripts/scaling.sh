#!/usr/bin/env bash
# scripts/scaling.sh [KEY=VALUE...]: what the ranks' exchange costs on the CPU. It runs 2 single-thread ranks, and 2
# independent single-thread runs side by side, turn about, at 32 images each. docs/performance.md has the method.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

rounds=${KEEL_ROUNDS:-3}
[[ $rounds =~ ^[1-9][0-9]*$ ]] || fail "KEEL_ROUNDS is '$rounds', not a count." "Use a number such as 3." 2
find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
overrides=("$@")

# speed NAME RANKS: images per second in the second half of a run, whose first half warms up.
speed() {
  rm -rf -- "${work:?}/$1"
  "$keel" train vrwkv7_tiny data.root=synthetic data.workers=1 launch.devices=cpu launch.threads=1 "launch.ranks=$2" \
    "train.batch_size=$((32 * $2))" train.steps=8 train.log_every=4 "output=$work/$1" "${overrides[@]}" \
    2>"$work/$1.log" >/dev/null || {
    cat -- "$work/$1.log" >&2
    return 1
  }
  grep -o '"images_per_s":[^,}]*' -- "$work/$1/metrics.jsonl" | tail -n 1 | cut -d : -f 2
}

for ((round = 1; round <= rounds; ++round)); do
  speed first 1 >"$work/first.speed" &
  second=$(speed second 1)
  wait $!
  ranks=$(speed ranks 2)
  printf '%s %s %s\n' "$(<"$work/first.speed")" "$second" "$ranks"
done | LC_ALL=C awk -v rounds="$rounds" '
  {
    apart += $1 + $2
    together += $3
    printf "round %d: 2 runs %.2f images/s, 2 ranks %.2f images/s, %.0f%%\n", NR, $1 + $2, $3, 100 * $3 / ($1 + $2)
    fflush()
  }
  END { if (NR == rounds) printf "2 ranks reach %.1f%% of 2 independent runs\n", 100 * together / apart }'
