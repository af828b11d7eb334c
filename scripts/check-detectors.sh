#!/usr/bin/env bash
# scripts/check-detectors.sh: trains a small VRWKV7 and a small VMamba in Keel on generated shapes, and then Mask R-CNN,
# Mask2Former and Deformable DETR on each, on the CPU. Fails unless every loss halves and gradients reach the stem.
# shellcheck disable=SC2154  # find_keel sets `keel`, and build_package `python`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/python.sh"

[[ $# == 0 ]] || fail "this script takes no arguments." "For your own weights, run python/examples/detect.py." 2
find_keel
build_package
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT

example() { "$python" -s -B "$KEEL_ROOT/python/examples/$1" "${@:2}"; }

# check ARCH KEY=VALUE...
check() {
  say "== $1"
  "$keel" train quickstart "model.arch=$1" "${@:2}" model.image_size=48 train.batch_size=32 train.epochs=4 \
    launch.devices=cpu "data.root=$work/shapes" "output=$work/$1" &>"$work/log" ||
    fail "$(<"$work/log")" "keel cannot train the backbone."
  example detect.py "$work/$1"
}

example shapes.py "$work/shapes"
check vrwkv7 model.patch_size=8 model.width=32
check vmamba model.width=16 model.depths=1,1,1,1
