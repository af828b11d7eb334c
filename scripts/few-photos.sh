#!/usr/bin/env bash
# scripts/few-photos.sh WEIGHTS FOLDER: the accuracy of the preset finetune, frozen and not, beside that of kNN on the
# weights that it began from. FOLDER has train/ and val/. docs/own-data.md has the method.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

[[ $# == 2 && -d $2/train && -d $2/val ]] ||
  fail "the arguments are WEIGHTS and a folder with train/ and val/." "For example: hf:facebook/dinov2-small photos" 2
weights=$1 folder=$2
find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT

quietly() {
  "$keel" "$@" 2>"$work/log" || {
    cat -- "$work/log" >&2
    return 1
  }
}

# score FIELD ARGUMENTS...: that figure of keel eval, and the number of images.
score() { quietly eval "${@:2}" --json "data.root=$folder" | sed -E "s/.*\"images\":([0-9]+).*\"$1\":([^,}]*).*/\2 \1/"; }

measure_all() {
  local frozen seed figures
  figures=$(score knn_top1 "$weights" --knn)
  echo "knn - $figures"
  for frozen in true false; do
    for seed in 0 1 2; do
      # A run on train/ alone reaches the same weights, without an evaluation after each epoch.
      quietly train finetune "model.weights=$weights" "data.root=$folder/train" data.holdout=0 "train.seed=$seed" \
        "train.freeze_backbone=$frozen" "output=$work/run" >/dev/null
      figures=$(score top1 "$work/run")
      echo "$frozen $seed $figures"
      rm -r -- "$work/run"
    done
  done
}

measure_all | LC_ALL=C awk '
  BEGIN { name["true"] = "frozen"; name["false"] = "not frozen" }
  $1 == "knn" { knn = $3; printf "kNN: %.2f%% of %d images\n", $3, $4 }
  $1 != "knn" { sum[$1] += $3; printf "%s, seed %d: %.2f%% of %d images\n", name[$1], $2, $3, $4 }
  $2 == 2 { printf "%s, mean: %.2f%%, %+.2f against kNN\n", name[$1], sum[$1] / 3, sum[$1] / 3 - knn }
  { fflush() }'
