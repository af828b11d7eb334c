#!/usr/bin/env bash
# scripts/gpu-check.sh [pack | kernels]: checks and measures Keel on this machine's GPU, without a network, and writes
# one report. docs/testing.md has the details.
#   pack     on a machine with a network: gathers what must travel with the checkout
#   kernels  only the WKV kernels, which need nvcc alone
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/gpu_pack.sh"
source "$lib/stages.sh"

work=$KEEL_ROOT/build-gpu-check
card_check=$work/kernels/card_check
keel=$work/keel/bin/keel
python=${PYTHON:-python3}
jobs=$(parallel_jobs)
# The limits of the stages that only keep cores busy are stated for 16.
slowness=$(((16 + jobs - 1) / jobs))

describe_machine() {
  date --utc
  git rev-parse HEAD 2>/dev/null || true
  uname --kernel-release
  nvcc --version | grep release
  g++ --version | sed -n 1p
  nvidia-smi
}

build_kernels() {
  local flags=(-std=c++20 -O3 -lineinfo --expt-relaxed-constexpr -arch=native -I. -Itests -isystem "$KEEL_PACK/include")
  rm -rf -- "$work/kernels"
  mkdir -p -- "$work/kernels"/{tests/card,kernels}
  find kernels -type d -exec mkdir -p -- "$work/kernels/{}" \;
  find kernels tests/card \( -name '*.cu' -o -name reference.cpp -o -path 'tests/card/*.cpp' \) -print0 |
    xargs --null --max-procs "$jobs" -I {} nvcc "${flags[@]}" --compile {} --output-file "$work/kernels/{}.o"
  find "$work/kernels" -name '*.o' -exec nvcc -arch=native --output-file "$card_check" {} +
}

build_keel() {
  local torch cards driver
  rm -f -- "$keel"
  torch=$("$python" -c 'import torch; print(torch.utils.cmake_prefix_path)')
  ask_driver
  cmake -S . -B "$work/keel" -G Ninja --log-level WARNING "-DCMAKE_PREFIX_PATH=$torch;$KEEL_PACK" \
    -DKEEL_CUDA=ON -DKEEL_NCCL=ON -DKEEL_EMULATOR=OFF -DKEEL_OPENCV=OFF -DKEEL_CURL=OFF \
    "-DKEEL_TEST_DATA=$KEEL_PACK/data" \
    "-DTORCH_CUDA_ARCH_LIST=$(sorted_versions "${cards[@]}")"
  cmake --build "$work/keel" --parallel "$jobs" | sed '/^\[[0-9]*\/[0-9]*\] /d'
  "$keel" --version
}

sanitize() {
  local tool
  for tool in memcheck racecheck synccheck initcheck; do
    stage "$tool" 120 compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 10 "$card_check" --quick
  done
}

# The fused kernels' twins need LibTorch, so their tests are sanitized instead. Without LibTorch's cache each tensor has
# bounds of its own. initcheck would have to watch LibTorch's kernels too.
sanitize_fused() {
  local tool
  for tool in memcheck racecheck synccheck; do
    stage "fused-$tool" 120 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=1 \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 10 --kernel-name kns=keel \
      "$work/keel/bin/keel_tests" '--gtest_filter=*GpuFused*:GpuUpdate.*' &
  done
  wait
}

# train NAME SETTINGS...: a small model must learn a few random images by heart, across a stop and a resume. Chance is a
# loss of 2.3, and label smoothing allows 0.5.
train() {
  local run=$work/$1 loss
  local command=("$keel" train quickstart data.root=synthetic data.synthetic_images=64 model.classes=10
    train.batch_size=32 train.steps=100 train.log_every=10 "output=$run" "${@:2}")
  rm -rf -- "$run"
  "${command[@]}" train.stop_after=50
  "${command[@]}"
  loss=$(grep -o '"loss":[^,}]*' -- "$run/metrics.jsonl" | tail -n 1)
  [[ ${loss#*:} == 0.* ]] || fail "the last loss is ${loss#*:}, not below 1." "The other stages may show the cause."
}

# train_with_nccl RANKS SETTINGS...
train_with_nccl() {
  train "nccl-$1" launch.timeout=60 "${@:2}"
  grep -q -E "summed over $1 ranks? with NCCL" -- "$work/nccl-$1/train.log" ||
    fail "the run did not use NCCL on $1 GPUs." "Its log is above."
}

has_two_gpus() { "$python" -c 'import sys, torch; sys.exit(torch.cuda.device_count() < 2)'; }

# bench_step ARCH: Keel's step, then PyTorch's, in which a copy stands in for WKV.
bench_step() {
  "$keel" bench step "$1_tiny" train.batch_size=128 train.micro_batch=128 train.precision=bf16 launch.devices=0
  printf 'PyTorch: '
  "$python" -B benchmarks/baseline.py step "$1" --device cuda --precision bf16 --batch 128
}

check_kernels() {
  stage machine 30 describe_machine
  stage build-kernels $((120 * slowness)) build_kernels
  stage kernels 120 "$card_check"
}

check_all() {
  local arch
  check_kernels
  # Nothing is timed during these, so they share the machine.
  sanitize &
  stage build-keel $((300 * slowness)) build_keel
  wait
  stage doctor 150 "$keel" doctor launch.devices=0
  sanitize_fused &
  stage train 90 train run launch.devices=0 &
  stage nccl-1 90 train_with_nccl 1 launch.devices=0 launch.max_restarts=1 & # a watched rank has a group, even alone
  stage tests $((180 * slowness)) test_without_skips "$work/keel" --parallel "$jobs" --exclude-regex '^CardCheck'
  wait
  if has_two_gpus; then
    stage nccl-2 90 train_with_nccl 2 launch.devices=0,1
    stage all-reduce 150 "$keel" doctor launch.devices=0,1 model.head_size=32
  else
    printf '\nThere is no second GPU, so nothing has run on two.\n' | tee --append -- "$REPORT"
  fi
  stage bench-wkv 60 "$keel" bench wkv train.batch_size=256 model.image_size=224 model.width=384 train.precision=bf16 \
    launch.devices=0
  for arch in vit vrwkv6 vrwkv7; do stage "bench-step-$arch" 60 bench_step "$arch"; done
}

[[ $* =~ ^(pack|kernels)?$ ]] || fail "gpu-check.sh cannot do '$*'." "Give it pack, kernels, or nothing." 2
if [[ $* == pack ]]; then
  make_pack
  exit
fi
[[ -d $KEEL_PACK ]] ||
  fail "$KEEL_PACK is absent." "Run scripts/gpu-check.sh pack on a machine with a network, and bring that folder." 2
has nvcc || fail "nvcc is not on PATH." "Add the bin folder of a CUDA toolkit, such as /usr/local/cuda/bin." 2
cd -- "$KEEL_ROOT"
open_report "$work" $((570 * slowness))
if [[ $* == kernels ]]; then check_kernels; else check_all; fi
close_report
