# shellcheck shell=bash
# From a fresh checkout to a built target. Needs common.sh and packages.sh.

KEEL_BUILD=$KEEL_ROOT/build
KEEL_TOOLS=$KEEL_DEPS/cpu/bin

check_platform() {
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "the pinned packages are for Linux on x86-64, and this is $(uname -sm)." \
      "On another Linux machine, build with CMake against your own libraries, as docs/building.md describes." 2
  case ${KEEL_CUDA:-} in
    "" | 0) ;;
    1) fail "KEEL_CUDA is 1, but this version of Keel has no CUDA build." "Unset KEEL_CUDA to build for the CPU." 2 ;;
    *) fail "KEEL_CUDA is $(printf '%q' "$KEEL_CUDA")." "Set it to 1 or 0, or leave it unset." 2 ;;
  esac
}

# Whether this compiler has all that Keel needs: GCC 12's library or a later one, and OpenMP's header.
compiles_keel() {
  "$1" -std=c++20 -fopenmp -fsyntax-only -x c++ - 2>/dev/null <<'CPP'
#include <omp.h>
#include <version>
static_assert(_GLIBCXX_RELEASE >= 12);
CPP
}

# Exports CC and CXX: the user's, else the machine's, else conda-forge's.
choose_compiler() {
  if [[ -n ${CXX:-} ]]; then
    compiles_keel "$CXX" ||
      fail "CXX is $(printf '%q' "$CXX"), which cannot compile C++20 with OpenMP and the library of GCC 12 or later." \
        "Unset CXX and CC, and a compiler will be found or installed." 2
  elif has gcc && compiles_keel g++; then
    export CC=gcc CXX=g++
  else
    install_packages compiler "$KEEL_DEPS/compiler"
    export CC=$KEEL_DEPS/compiler/bin/x86_64-conda-linux-gnu-gcc CXX=$KEEL_DEPS/compiler/bin/x86_64-conda-linux-gnu-g++
  fi
}

# The memory that is free, within the limits of this process's control groups (version 2 or 1) and those above them.
usable_kib() {
  local kib controller group limit
  kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  while IFS=: read -r _ controller group; do
    [[ -z $controller || $controller == memory ]] || continue
    group=$group/
    while [[ $group == */* ]]; do
      group=${group%/*}
      limit=$(cat "/sys/fs/cgroup/$controller$group"/memory.{max,limit_in_bytes} 2>/dev/null) || true
      if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
    done
  done < <(cat /proc/self/cgroup 2>/dev/null)
  printf '%s\n' "$kib"
}

# One per core, but a compiler that reads LibTorch's headers takes up to 2 GiB.
parallel_jobs() {
  local cores kib
  cores=$(OMP_NUM_THREADS='' nproc)  # nproc obeys that variable
  kib=$(usable_kib)
  local fitting=$((kib / (2 * 1024 * 1024)))
  printf '%s\n' $((fitting < 1 ? 1 : fitting < cores ? fitting : cores))
}

# Configures afresh whenever the packages, the compiler or the options have changed, or the checkout has moved.
configure() {
  local options stamp log=$KEEL_BUILD/configure.log
  read -r -a options <<<"${KEEL_CMAKE_OPTIONS:-}"
  stamp="$(<"$KEEL_DEPS/cpu/.installed") $CXX ${options[*]}"
  [[ -f $KEEL_BUILD/.configured && $(<"$KEEL_BUILD/.configured") == "$stamp" && -f $KEEL_BUILD/build.ninja ]] && return

  say "configuring the CPU build with ${CXX##*/}"
  if [[ -z ${KEEL_CUDA:-} && -e /proc/driver/nvidia/version ]]; then
    say "warning: this machine has an NVIDIA driver, but this version of Keel runs on the CPU only"
  fi
  mkdir -p -- "$KEEL_BUILD"
  rm -f -- "$KEEL_BUILD/.configured"
  if ! "$KEEL_TOOLS/cmake" --fresh -S "$KEEL_ROOT" --preset cpu "${options[@]}" >"$log" 2>&1; then
    tail -n 30 -- "$log" >&2
    fail "CMake could not configure the build." "Its message is above, and whole in $log."
  fi
  printf '%s\n' "$stamp" >"$KEEL_BUILD/.configured"
}

set_up_and_build() {
  install_packages cpu "$KEEL_DEPS/cpu"
  choose_compiler
  configure
  # Ninja has something to say even when there is nothing to do.
  "$KEEL_TOOLS/ninja" -C "$KEEL_BUILD" -j "$(parallel_jobs)" "$1" 2>&1 |
    sed --unbuffered -e '/^ninja: \(Entering\|no work\)/d' -e '/Re-checking globbed directories/d' >&2 ||
    fail "the build failed." "The compiler's message is above. If it was killed, free some memory and run this again."
}

# build TARGET
build() {
  check_platform
  exclusively set_up_and_build "$1"
}
