# shellcheck shell=bash
# Chooses between the CPU build and the CUDA builds, from what the driver reports. Needs common.sh.

NVIDIA_MODULE=/proc/driver/nvidia/version
NVIDIA_SMI_SECONDS=20

# Prints its arguments, which are versions, in order and once each.
sorted_versions() { printf '%s\n' "$@" | sort --version-sort --unique | xargs; }

# Sets `driver` to a version such as 580.65.06 and `cards` to capabilities such as (8.0 9.0); empty where unknown.
ask_driver() {
  local answer='' line
  driver='' cards=()
  if has nvidia-smi; then
    # read has its own limit, since not even SIGKILL ends a process that is stuck in the driver.
    read -r -d '' -t "$NVIDIA_SMI_SECONDS" answer < <(exec timeout --signal KILL $((NVIDIA_SMI_SECONDS + 1)) \
      nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>&1) || true
    while IFS= read -r line; do
      [[ $line =~ ^([0-9]+\.[0-9.]+),\ *([0-9]+\.[0-9])? ]] || continue
      driver=${BASH_REMATCH[1]}
      [[ -z ${BASH_REMATCH[2]} ]] || cards+=("${BASH_REMATCH[2]}")
    done <<<"$answer"
    answer=${answer:-no answer within $NVIDIA_SMI_SECONDS s}
    ((${#cards[@]} > 0)) || say "warning: nvidia-smi names no GPU: ${answer%%$'\n'*}"
  fi
  if [[ -z $driver && -r $NVIDIA_MODULE && $(<"$NVIDIA_MODULE") =~ \ ([0-9]{3,}\.[0-9.]+)\  ]]; then
    driver=${BASH_REMATCH[1]}
  fi
}

# no_cuda CAUSE FIX: an error if CUDA was asked for, and otherwise a reason for the CPU build.
no_cuda() {
  [[ ${KEEL_CUDA:-} != 1 ]] || fail "$1." "$2, or set KEEL_CUDA=0 to build for the CPU." 2
  say "warning: $1, so Keel is built for the CPU."
  say "         $2, or set KEEL_CUDA=0 to say no more of it."
}

check_cuda_variables() {
  [[ ${KEEL_CUDA:-} =~ ^[01]?$ ]] ||
    fail "KEEL_CUDA is $(printf '%q' "$KEEL_CUDA")." "Set it to 1 or 0, or leave it unset." 2
  [[ ${KEEL_CUDA_VERSION:-} =~ ^(12\.9|13\.0)?$ ]] ||
    fail "KEEL_CUDA_VERSION is $(printf '%q' "$KEEL_CUDA_VERSION")." "Set it to 12.9 or 13.0, or leave it unset." 2
  [[ ${KEEL_CUDA_ARCHITECTURES:-} =~ ^([1-9][0-9]?\.[0-9]( +|$))*$ ]] ||
    fail "KEEL_CUDA_ARCHITECTURES is $(printf '%q' "$KEEL_CUDA_ARCHITECTURES")." \
      "Set it to compute capabilities, such as \"8.0 9.0\", or leave it unset." 2
}

# Sets `variant` to cpu, cuda-12.9 or cuda-13.0, and `architectures` to what the kernels are compiled for.
# shellcheck disable=SC2034  # for the files that source this one
choose_variant() {
  local driver cards card usable=() old=() why_12=''
  variant=cpu architectures=''
  check_cuda_variables
  [[ ${KEEL_CUDA:-} != 0 ]] || return 0
  ask_driver
  [[ -n $driver || ${KEEL_CUDA:-} == 1 ]] || return 0

  if [[ -n $driver ]] && ((${driver%%.*} < 525)); then
    no_cuda "the NVIDIA driver is $driver, and CUDA 12.9 needs 525 or later" "Update the driver"
    return
  fi
  [[ -z ${KEEL_CUDA_ARCHITECTURES:-} ]] || read -r -a cards <<<"$KEEL_CUDA_ARCHITECTURES"
  for card in "${cards[@]}"; do
    if ((${card/./} < 70)); then old+=("$card"); else usable+=("$card"); fi
  done
  if ((${#old[@]} > 0)); then
    local cause
    cause="Keel needs a GPU of compute capability 7.0 or later, not $(sorted_versions "${old[@]}")"
    if ((${#usable[@]} == 0)); then
      no_cuda "$cause" "Use a V100, a GeForce RTX or a later card"
      return
    fi
    say "warning: $cause, so it is built for the other cards. Choose those with launch.devices."
  fi

  architectures=$(sorted_versions "${usable[@]}")
  if [[ $architectures =~ ^7\.[0-4] ]]; then why_12="has dropped compute capability ${BASH_REMATCH[0]}"; fi
  if [[ -n $driver ]] && ((${driver%%.*} < 580)); then why_12="needs driver 580 or later, and this is $driver"; fi
  [[ -z $why_12 || ${KEEL_CUDA_VERSION:-} != 13.0 ]] ||
    fail "KEEL_CUDA_VERSION is 13.0, which $why_12." "Unset KEEL_CUDA_VERSION to build with CUDA 12.9." 2
  if [[ -n $why_12 ]]; then variant=cuda-12.9; else variant=cuda-${KEEL_CUDA_VERSION:-13.0}; fi
  architectures=${architectures:-$(<"$KEEL_ROOT/cmake/default_architectures.txt")}
}
