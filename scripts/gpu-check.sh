#!/usr/bin/env bash
# scripts/gpu-check.sh [GROUP | STAGE]...: measures and checks Keel on this machine's GPU, without a network. Each
# command adds to one report. With no argument, it starts a new report and runs every stage.
# scripts/gpu-check.sh pack: on a machine with a network, gathers what must travel with the checkout.
# docs/testing.md has the commands, and gpu-check.md beside this file the stages.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/stages.sh"
source "$lib/gpu_pack.sh"
source "$lib/gpu_judges.sh"
source "$lib/gpu_stages.sh"

# In the order in which they run. The limits are in seconds, for 16 cores.
#   stage            group       limit  needs          command
TABLE='
    machine          measure     30     -              describe_machine
    build            measure     300    machine        build_program
    doctor           measure     180    build          run_doctor
    train            measure     240    build          train_on_photographs
    steps            measure     240    build          time_steps
    bandwidth        measure     120    build          time_kernels
    loader           measure     60     build          time_loader
    pytorch          measure     240    build          time_eager_pytorch
    nccl             tests       150    build          check_nccl
    build-kernels    tests       120    machine        build_kernels
    kernels          tests       120    build-kernels  check_kernels
    build-tests      tests       300    build          build_tests
    gpu-tests        tests       300    build-tests    run_tests --tests-regex
    cpu-tests        tests       300    build-tests    run_tests --exclude-regex
    memcheck         sanitizers  120    build-kernels  sanitize_scans memcheck
    racecheck        sanitizers  120    build-kernels  sanitize_scans racecheck
    synccheck        sanitizers  120    build-kernels  sanitize_scans synccheck
    initcheck        sanitizers  120    build-kernels  sanitize_scans initcheck
    fused-memcheck   sanitizers  240    build-tests    sanitize_fused memcheck
    fused-racecheck  sanitizers  240    build-tests    sanitize_fused racecheck
    fused-synccheck  sanitizers  240    build-tests    sanitize_fused synccheck
    torch-compile    -           540    build          time_compiled_pytorch'

# stages_named WORD: those of that group, or the one of that name.
stages_named() { awk -v word="$1" 'NF && ($1 == word || $2 == word && word != "-") { print $1 }' <<<"$TABLE"; }

# run_stage NAME: after those that it needs, and once in each command.
run_stage() {
  local limit needs words command
  [[ " ${ran[*]} " != *" $1 "* ]] || return 0
  read -r _ _ limit needs words < <(awk -v name="$1" '$1 == name' <<<"$TABLE")
  read -r -a command <<<"$words"
  if [[ $needs != - ]]; then
    run_stage "$needs"
    has_passed "$needs" || command=(fail "this stage needs the stage $needs, which has failed." "Mend that first.")
  fi
  ran+=("$1")
  stage "$1" $((limit * ((16 + jobs - 1) / jobs))) "${command[@]}"
}

if [[ $* == pack ]]; then
  make_pack
  exit
fi
mapfile -t all < <(awk 'NF { print $1 }' <<<"$TABLE")
wanted=() ran=()
for word; do
  mapfile -t named < <(stages_named "$word")
  ((${#named[@]} > 0)) ||
    fail "gpu-check.sh has no stage '$word'." "Give it pack alone, or any of: measure tests sanitizers ${all[*]}." 2
  wanted+=("${named[@]}")
done
[[ -d $KEEL_PACK ]] ||
  fail "$KEEL_PACK is absent." "Run scripts/gpu-check.sh pack on a machine with a network, and bring that folder." 2
has nvcc || fail "nvcc is not on PATH." "Add the bin folder of a CUDA toolkit, such as /usr/local/cuda/bin." 2
check_cuda_variables
report=$(realpath --canonicalize-missing -- "${KEEL_CHECK_REPORT:-$work/report.txt}")
mkdir -p -- "$work/outputs" "${report%/*}"
cd -- "$KEEL_ROOT"

if (($# == 0)); then
  wanted=("${all[@]}")
  rm -rf -- "$work/stages"
fi
open_report "$work" "$report"
for name in "${wanted[@]}"; do run_stage "$name"; done
close_report "${ran[@]}"
