#!/usr/bin/env bash
# scripts/index.sh [folders|list]...: the time from a start to the end of a tiny model's first update, and the size of
# the index, for ImageNet's 1,281,167 entries in 1,000 class folders and for a JSON list ten times as long.
# Needs 1.5 GB in TMPDIR. docs/data.md has the figures.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

cases=("$@")
((${#cases[@]} > 0)) || cases=(folders list)
has python3 || fail "python3 is not installed." "Install it: it makes the links and the list." 2
find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
cd -- "$work"

# Hard links to one small image per class, under names as long as ImageNet's. The list names each link ten times.
python3 - <<'PYTHON'
import os, random
count, classes = 1_281_167, 1000
random.seed(0)
with open("whole_map_train.txt", "w") as listing:
    for label in range(classes):
        name = f"n{label * 7919:08}"
        os.makedirs(f"folders/{name}")
        numbers = random.sample(range(100_000), count // classes + (label < count % classes))
        paths = [f"folders/{name}/{name}_{number}.JPEG" for number in numbers]
        with open(paths[0], "wb") as image:
            image.write(b"P6 8 8 255\n" + random.randbytes(192))
        for path in paths[1:]:
            os.link(paths[0], path)
        listing.write(("," if label else "[") + ",".join(f'["{path}", {label}]' for path in paths * 10))
    listing.write("]")
PYTHON

# start ROOT: prints the seconds, the CPU seconds and the peak memory of a run that stops after one update.
start() {
  local TIMEFORMAT='%1R s (%1U s user, %1S s system)'
  rm -rf -- "$runs/run"
  { time "$keel" train quickstart "data.root=$1" "data.index_folder=$runs/index" "output=$runs/run" model.depth=1 \
    launch.devices=cpu train.batch_size=8 train.stop_after=1 >"$runs/log" 2>&1; } 2>"$runs/time" ||
    fail "keel failed: $(tail -n 2 -- "$runs/log")" "Mend that first."
  echo "$(<"$runs/time"), peak $(($(sed -n 's/.*peak resident bytes: //p' -- "$runs/run/train.log") >> 20)) MiB"
}

runs=$(mktemp -d)
trap 'rm -rf -- "$work" "$runs"' EXIT
for case in "${cases[@]}"; do
  [[ $case == list ]] && root=$work || root=$work/folders
  rm -rf -- "$runs/index"
  for turn in first second third; do
    figures=$(start "$root")
    echo "$case, $turn start: $figures"
  done
  echo "$case, index: $(($(cat -- "$runs"/index/* | wc -c) / 1000000)) MB"
done
