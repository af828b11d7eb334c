# shellcheck shell=bash
# What each stage of gpu-check.sh does. Needs build.sh, stages.sh, gpu_pack.sh and gpu_judges.sh.

work=$KEEL_ROOT/build-gpu-check
card_check=$work/kernels/card_check
keel=${KEEL_CHECK_PROGRAM:-$work/keel/bin/keel}
read -r -a user_settings <<<"${KEEL_CHECK_SETTINGS:-}"
python=${PYTHON:-python3}
jobs=$(parallel_jobs)
photographs=$work/photographs
export XDG_CACHE_HOME=$work/cache PYTHONUNBUFFERED=1

# keep NAME COMMAND...: shows all that the command prints, and sets `output` to a file with the same.
keep() {
  output=$work/outputs/$1.txt
  "${@:2}" 2>&1 | tee -- "$output"
}

# keys_of COMMAND: a pattern for the keys that it uses. It would refuse the others.
keys_of() {
  local compute='launch\.|train\.(precision|tf32|batch_size)'
  case $1 in
    train*) echo . ;;
    'bench step') echo "$compute|(model|data|augment|optimizer)\.|train\.(micro_batch|memory_limit|recompute|keep_act)" ;;
    'bench loader') echo "$compute|(data|augment)\.|model\.image_size" ;;
    *) echo "$compute|model\." ;;
  esac
}

# run_keel ARGUMENT...: on the first GPU, unless a later setting says otherwise. The user's PATTERN:KEY=VALUE is only
# for the presets whose names begin with the pattern.
run_keel() {
  local word words=() settings=(launch.devices=0) keys
  for word; do if [[ $word == *=* ]]; then settings+=("$word"); else words+=("$word"); fi; done
  keys=$(keys_of "${words[*]:0:2}")
  for word in "${user_settings[@]}"; do
    if [[ ${word%%=*} == *:* ]]; then
      [[ ${words[*]} =~ \ (${word%%:*})[a-z0-9]*_ ]] || continue
      word=${word#*:}
    fi
    if [[ $word =~ ^($keys) ]]; then settings+=("$word"); fi
  done
  printf '\n$ keel %s\n' "${words[*]} ${settings[*]}"
  "$keel" "${words[@]}" "${settings[@]}"
}

# Building

describe_machine() {
  git rev-parse HEAD 2>/dev/null || true
  uname --kernel-release
  printf '%s cores\n' "$(OMP_NUM_THREADS='' nproc)"
  nvcc --version | grep release
  g++ --version | sed -n 1p
  nvidia-smi || note "nvidia-smi finds no GPU"
}

architectures() {
  # shellcheck disable=SC2034  # ask_driver sets both
  local cards driver
  read -r -a cards <<<"${KEEL_CUDA_ARCHITECTURES:-}"
  ((${#cards[@]} > 0)) || ask_driver
  ((${#cards[@]} > 0)) ||
    fail "there is no GPU to compile for." "Name one, as in KEEL_CUDA_ARCHITECTURES=9.0, to build without."
  sorted_versions "${cards[@]}"
}

build_program() {
  local torch list start=$SECONDS first=$work/keel/.first_build
  if [[ -z ${KEEL_CHECK_PROGRAM:-} ]]; then
    list=$(architectures)
    if [[ $(cat -- "$work/keel/.configured" 2>/dev/null) != "$python $list" ]]; then
      # Importing PyTorch would take seconds.
      torch=$("$python" -c 'from importlib import metadata; print(metadata.distribution("torch").locate_file("torch"))')
      cmake --fresh -S . -B "$work/keel" -G Ninja --log-level WARNING "-DCMAKE_PREFIX_PATH=$torch/share/cmake;$KEEL_PACK" \
        -DKEEL_CUDA=ON -DKEEL_NCCL=ON -DKEEL_EMULATOR=OFF -DKEEL_OPENCV=OFF -DKEEL_CURL=OFF \
        -DKEEL_PHOTOS=OFF -DKEEL_LIBARCHIVE=OFF -DKEEL_PARQUET=OFF \
        "-DKEEL_TEST_DATA=$KEEL_PACK/data" "-DTORCH_CUDA_ARCH_LIST=$list"
      printf '%s\n' "$python $list" >"$work/keel/.configured"
      rm -f -- "$first"
    fi
    cmake --build "$work/keel" --parallel "$jobs" --target keel_program
    [[ -f $first ]] || note "the first build took $((SECONDS - start)) s on $jobs cores" >"$first"
    cat -- "$first"
  fi
  "$keel" --version
}

build_tests() { cmake --build "$work/keel" --parallel "$jobs"; }

# tests/card needs nvcc alone.
build_kernels() {
  local flags=(-std=c++20 -O3 -lineinfo --expt-relaxed-constexpr -I. -Itests -isystem "$KEEL_PACK/include") list card
  local targets=() scans=(kernels/*/reference.cpp)
  [[ ! -f $card_check || -n $(find kernels tests/card -newer "$card_check" -print -quit) ]] || return 0
  list=$(architectures)
  for card in $list; do targets+=(-gencode "arch=compute_${card/./},code=sm_${card/./}"); done
  rm -rf -- "$work/kernels"
  find kernels tests/card -type d -exec mkdir -p -- "$work/kernels/{}" \;
  find kernels/cuda "${scans[@]%/*}" tests/card \
    \( -name '*.cu' -o -name reference.cpp -o -path 'tests/card/*.cpp' \) -print0 |
    xargs --null --max-procs "$jobs" -I {} nvcc "${flags[@]}" "${targets[@]}" --compile {} --output-file "$work/kernels/{}.o"
  find "$work/kernels" -name '*.o' -exec nvcc "${targets[@]}" --output-file "$card_check.partial" {} +
  mv -- "$card_check.partial" "$card_check"
}

# Measuring

# Its verdicts are cached, which spares the later stages their checks. The stage `kernels` covers heads of 64.
run_doctor() {
  keep doctor run_keel doctor model.head_size=32
  judge_doctor "$output"
}

# Each photograph is a class. Training has it many times over, so that an epoch has many batches, and validation once.
lay_out_photographs() {
  local copy
  [[ ! -d $photographs ]] || return 0
  rm -rf -- "$photographs.partial"
  mkdir -p -- "$photographs.partial"/{train,val}
  cp --recursive -- "$KEEL_PACK"/data/data/imagenet-sample/*/ "$photographs.partial/val"
  for copy in {1..32}; do
    tar --create --directory "$photographs.partial/val" . |
      tar --extract --directory "$photographs.partial/train" --transform "s,\.[^./]\+\$,-$copy&,"
  done
  mv -- "$photographs.partial" "$photographs"
}

# train NAME ARCH SETTINGS...: the tiny model must begin to learn the photographs by heart, across a stop and a resume.
train() {
  local run=$work/runs/$1
  lay_out_photographs
  rm -rf -- "$run"
  keep "$1" stop_and_resume train "$2_tiny" "data.root=$photographs" "output=$run" train.batch_size=128 train.steps=300 \
    optimizer.lr=1e-3 optimizer.lr_reference_batch=null schedule.warmup_epochs=0.5 train.keep_checkpoints=1 \
    train.log_every=10 data.score_seen=true "${@:3}"
  cat -- "$run/metrics.jsonl"
  note "$2_tiny:"
  judge_training "$output" "$run/metrics.jsonl"
}

stop_and_resume() {
  run_keel "$@" train.stop_after=10
  run_keel "$@"
}

# time_step ARCH BATCH
time_step() {
  lay_out_photographs
  keep "step-$1-$2" run_keel bench step "$1_tiny" "data.root=$photographs" "train.batch_size=$2" "train.micro_batch=$2" \
    --profile --trace "$work/outputs/trace-$1-$2.json"
  judge_step "$output"
}

# for_each COMMAND CASE...: a case is the command's arguments in one word. A failure costs only its own figures.
for_each() {
  local case status=0
  for case in "${@:2}"; do
    # shellcheck disable=SC2086  # a case is several arguments
    ("$1" $case) &
    wait "$!" || status=$?  # unlike a plain `||`, this leaves `set -e` in force in the command
  done
  return "$status"
}

train_on_photographs() { for_each train 'train vrwkv7' 'train-vrwkv4 vrwkv4' 'train-vmamba vmamba'; }

time_steps() { for_each time_step {vrwkv7,vit,vrwkv6}\ {256,128} 'vrwkv4 256' 'vmamba 128'; }

# time_against_copy BENCHMARK PRESET [SCAN...]
time_against_copy() {
  keep "$1-$2" run_keel bench "$1" "$2"
  "judge_$1" "$output" "${@:3}"
}

time_kernels() {
  for_each time_against_copy 'wkv vrwkv7_tiny wkv6 wkv7' 'wkv vrwkv4_tiny wkv4' 'wkv vmamba_tiny selective_scan' \
    fused\ vrwkv7_{tiny,small,base}
}

time_loader() {
  lay_out_photographs
  keep loader run_keel bench loader vrwkv7_tiny "data.root=$photographs" --repeats 2
  judge_loader "$output"
}

# time_pytorch ARCH BATCH [--compile]: a copy stands in for the scan there.
time_pytorch() {
  local keels=$work/outputs/step-$1-$2.txt
  [[ $keels -nt $keel && -n $(images_per_second "$keels") ]] || (time_step "$1" "$2") || true  # judged below
  keep "pytorch-$1-$2${3:-}" "$python" -B benchmarks/baseline.py step "$1" --device cuda --precision bf16 --batch "${@:2}"
  judge_pytorch "$output" "$keels" "${3:+compiled }PyTorch, $1, batch $2"
  judge_step "$keels" >/dev/null
}

time_eager_pytorch() { for_each time_pytorch {vrwkv7,vit,vrwkv6,vrwkv4}\ 256 {vrwkv7,vmamba}\ 128; }

time_compiled_pytorch() { for_each time_pytorch vrwkv7\ {256,128}\ --compile; }

# Testing

# NCCL refuses two ranks on one GPU.
check_nccl() {
  local gpus devices=0 ranks=1 watched=(launch.max_restarts=1)  # a watched rank has a group, even alone
  gpus=$("$python" -c 'import torch; print(torch.cuda.device_count())')
  if ((gpus > 1)); then
    devices=0,1 ranks=2 watched=()
    keep all-reduce run_keel doctor launch.devices=0,1 model.head_size=32
  else
    # As a rank of another launcher, the doctor checks only the all-reduce.
    RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 keep all-reduce run_keel doctor
  fi
  judge_all_reduce "$output" "$ranks"
  train nccl vrwkv7 "launch.devices=$devices" launch.timeout=60 "${watched[@]}"
  must_say "$output" "summed over $ranks ranks? with NCCL" "gradients that NCCL has summed"
}

check_kernels() {
  keep kernels "$card_check"
  judge_kernels "$output"
}

# run_tests --tests-regex | --exclude-regex: those that need a GPU, or the others. The stage `kernels` is CardCheck.
run_tests() {
  local pattern='(^|/)Gpu'
  [[ $1 == --tests-regex ]] || pattern+='|^CardCheck'
  test_without_skips "$work/keel" --parallel "$jobs" "$1" "$pattern"
}

sanitize() { compute-sanitizer --error-exitcode 1 --print-limit 10 --tool "$@"; }

sanitize_scans() {
  keep "$1" sanitize "$1" "$card_check" --quick
  judge_sanitizer "$output"
  judge_kernels "$output"
}

# The fused kernels' twins need LibTorch, so their tests are sanitized instead. Without LibTorch's cache each tensor has
# bounds of its own. initcheck would have to watch LibTorch's kernels too.
sanitize_fused() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 keep "fused-$1" sanitize "$1" --kernel-name kns=keel "$work/keel/bin/keel_tests" \
    '--gtest_filter=*GpuFused*:GpuUpdate.*'
  judge_sanitizer "$output"
  judge_google_test "$output"
}
