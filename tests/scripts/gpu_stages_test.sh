#!/usr/bin/env bash
# The stages of gpu-check.sh that need a card, on the stand-in accelerator, whose program is the third argument.
fixtures=$(realpath -- "$(dirname -- "$0")/../fixtures")
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

unset KEEL_CHECK_REPORT PYTHON
export KEEL_CHECK_PROGRAM=$3 OMP_NUM_THREADS=1
export KEEL_CHECK_SETTINGS="model.image_size=8 model.patch_size=4 model.width=32 model.head_size=32 vit|vrwkv:model.depth=1 \
vmamba:model.depths=1 train.batch_size=4 train.micro_batch=4 train.steps=40 optimizer.lr=4e-3 schedule.warmup_epochs=0.1 augment.pad=1 \
augment.rand_augment=none augment.color_jitter=0"
export KEEL_STAND_IN='{"gpus": 1, "mebibytes": 400}'
stand_in nvcc 'echo release'
mkdir -p .gpu-pack/data/data
((KEEL_WITH_OPENCV)) || skip "this build has no OpenCV"
cp -r -- "$fixtures/format1/data/train" .gpu-pack/data/data/imagenet-sample
report=build-gpu-check/report.txt

# KEEL_RECORD names a folder that gets the outputs, from which those in tests/fixtures/gpu_check are renewed.
check() {
  local status=0
  scripts/gpu-check.sh "$@" || status=$?
  [[ -z ${KEEL_RECORD:-} ]] || cp -r build-gpu-check "$KEEL_RECORD/${FUNCNAME[-2]}"
  return "$status"
}

test_PassesTheDoctorAndNcclOnOneCard() {
  stand_in python3 'echo 1'
  expect check doctor nccl
  expect grep -q '^    .* COULD NOT RUN' "$report"
}

test_TrainsAndMeasures() {
  stand_in python3 "cat $(printf %q "$fixtures/gpu_check/pytorch.txt")"
  expect check train steps bandwidth loader pytorch
  expect test "$(grep -c '^    fed from .*photographs by' "$report")" = 8
  expect test "$(grep -c '^    40 steps: the loss fell' "$report")" = 3
  expect test "$(grep -c -E '^    (wkv[467]|selective_scan N=1) chunked reaches' "$report")" = 4
  expect test "$(grep -c '^    width 32: the fused operators' "$report")" = 3
  expect test "$(grep -c '^    PyTorch, .* times that$' "$report")" = 6
}

test_FailsWhereKeelGoesOnWithoutAKernel() {
  local status=0
  stand_in python3 'echo 1'
  KEEL_STAND_IN='{"gpus": 1, "mebibytes": 400, "update": "wrong"}' check doctor nccl || status=$?
  expect test "$status/$(grep -c -E '^(doctor|nccl) .* FAILED with status 1$' "$report")" = 1/2
  expect grep -q "the output shows a warning" "$report"
}

"test_$1"
