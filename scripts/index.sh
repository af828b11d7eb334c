#!/usr/bin/env bash
# scripts/index.sh [folders|tar|list|list10]...: the time from a start to the end of a tiny model's first update, and
# the size of the index, for ImageNet's 1,281,167 entries in 1,000 classes; list10 is ten times as long.
# Needs 8 GB in TMPDIR. docs/performance.md has the figures.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

all=(folders tar list list10)
cases=("$@")
((${#cases[@]} > 0)) || cases=("${all[@]}")
for case in "${cases[@]}"; do
  [[ " ${all[*]} " == *" $case "* ]] || fail "'$case' is not a case." "Use some of: ${all[*]}." 2
done
has python3 || fail "python3 is not installed." "Install it: it makes the images and the lists." 2
find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
cd -- "$work"

# Small images that all differ, under names like ImageNet's. The lists are not sorted within a class.
python3 - <<'PYTHON'
import os, random
count, classes = 1_281_167, 1000
random.seed(0)
lists = {}
for repeats, root in (1, "list"), (10, "list10"):
    os.mkdir(root)
    os.symlink("../folders", f"{root}/folders")
    lists[repeats] = open(f"{root}/whole_map_train.txt", "w")
for label in range(classes):
    name = f"n{label * 7919:08}"
    os.makedirs(f"folders/{name}")
    numbers = random.sample(range(100_000), count // classes + (label < count % classes))
    paths = [f"folders/{name}/{name}_{number}.JPEG" for number in numbers]
    for path in paths:
        with open(path, "wb") as image:
            image.write(b"P6 8 8 255\n" + random.randbytes(192))
    for repeats, file in lists.items():
        file.write(("," if label else "[") + ",".join(f'["{path}", {label}]' for path in paths * repeats))
for file in lists.values():
    file.write("]")
    file.close()
PYTHON

# start ROOT: prints the seconds, the CPU seconds and the peak memory of a run that stops after one update.
start() {
  local TIMEFORMAT='%1R s (%1U s user, %1S s system)'
  rm -rf run
  { time "$keel" train quickstart "data.root=$1" data.index_folder=index output=run model.depth=1 \
    launch.devices=cpu train.batch_size=8 train.stop_after=1 >log 2>&1; } 2>elapsed ||
    fail "keel failed: $(tail -n 2 -- log)" "Mend that first."
  echo "$(<elapsed), peak $(($(sed -n 's/.*peak resident bytes: //p' -- run/train.log) >> 20)) MiB"
}

for case in "${cases[@]}"; do
  [[ $case != tar ]] || tar -cf tar folders
  rm -rf index
  for turn in first second third; do
    figures=$(start "$case")
    echo "$case, $turn start: $figures"
  done
  echo "$case, index: $(($(cat index/* | wc -c) / 1000000)) MB"
done
