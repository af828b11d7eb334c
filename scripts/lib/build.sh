# shellcheck shell=bash disable=SC2154  # choose_variant sets `variant` and `architectures`
# From a fresh checkout to a built target.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/packages.sh"
source "${BASH_SOURCE[0]%/*}/cuda.sh"

KEEL_BUILD=$(cd -- "$KEEL_ROOT" && realpath --canonicalize-missing -- "${KEEL_BUILD_DIR:-build}")
# What the calling script adds to CMake's options.
own_options=()

check_platform() {
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "the pinned packages are for Linux on x86-64, and this is $(uname -sm)." \
      "On another Linux machine, build with CMake against your own libraries, as docs/building.md describes." 2
}

# Whether this compiler has all that Keel needs: GCC 12's library or a later one, OpenMP's header, and in a CUDA build
# the consent of nvcc, which refuses compilers and C libraries that are newer than itself.
compiles_keel() {
  "$1" -std=c++20 -fopenmp -fsyntax-only -x c++ - 2>/dev/null <<'CPP' || return
#include <omp.h>
#include <version>
static_assert(_GLIBCXX_RELEASE >= 12);
CPP
  [[ $variant != cpu ]] || return 0
  "$KEEL_TOOLS/nvcc" -ccbin "$1" -std=c++20 --ptx -x cu /dev/null -o "$KEEL_DEPS/.empty.ptx" &>/dev/null
}

# Exports CC and CXX: the user's, else the machine's, else conda-forge's.
choose_compiler() {
  if [[ -n ${CXX:-} ]]; then
    local also=''
    [[ $variant == cpu ]] || also=", or is too new for nvcc ${variant#cuda-}"
    compiles_keel "$CXX" ||
      fail "CXX is $(printf '%q' "$CXX"), which lacks C++20, OpenMP or the library of GCC 12 or later$also." \
        "Unset CXX and CC, and a compiler will be found or installed." 2
  elif has gcc && compiles_keel g++; then
    export CC=gcc CXX=g++
  else
    install_packages "$KEEL_DEPS/compiler" compiler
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

# A build keeps the cards that it has served, so that the machines of a cluster do not rebuild it in turns.
add_earlier_architectures() {
  local file=$KEEL_BUILD/.$variant-architectures all
  if [[ -z ${KEEL_CUDA_ARCHITECTURES:-} && -f $file ]]; then
    read -r -a all <<<"$architectures $(<"$file")"
    architectures=$(sorted_versions "${all[@]}")
  fi
  printf '%s\n' "$architectures" >"$file"
}

# The presets name the programs and libraries in .deps/. This prints the options that name those in KEEL_DEPS instead.
options_for_other_packages() {
  local folder=$KEEL_DEPS/$variant
  [[ $KEEL_DEPS != "$KEEL_ROOT/.deps" ]] || return 0
  printf -- '-DCMAKE_%s\n' "PREFIX_PATH=$folder" "MAKE_PROGRAM=$folder/bin/ninja" \
    "CXX_COMPILER_LAUNCHER=$folder/bin/ccache"
  [[ $variant == cpu ]] ||
    printf -- '-DCMAKE_%s\n' "CUDA_COMPILER=$folder/bin/nvcc" "CUDA_COMPILER_LAUNCHER=$folder/bin/ccache"
}

# Configures afresh whenever the packages, the compiler or the options have changed, or the checkout has moved.
configure() {
  local options elsewhere stamp log=$KEEL_BUILD/configure.log what="the CPU build"
  mkdir -p -- "$KEEL_BUILD"
  read -r -a options <<<"${KEEL_CMAKE_OPTIONS:-}"
  mapfile -t elsewhere < <(options_for_other_packages)
  options=("${elsewhere[@]}" "${own_options[@]}" "${options[@]}")
  if [[ $variant != cpu ]]; then
    add_earlier_architectures
    options=("-DTORCH_CUDA_ARCH_LIST=$architectures" "${options[@]}")
    what="the CUDA ${variant#cuda-} build for $architectures"
  fi
  stamp="$(<"$KEEL_DEPS/$variant/.installed") $CXX ${options[*]}"
  [[ -f $KEEL_BUILD/.configured && $(<"$KEEL_BUILD/.configured") == "$stamp" && -f $KEEL_BUILD/build.ninja ]] && return

  say "configuring $what with ${CXX##*/}"
  rm -f -- "$KEEL_BUILD/.configured"
  if ! CUDAHOSTCXX=$CXX "$KEEL_TOOLS/cmake" --fresh -S "$KEEL_ROOT" -B "$KEEL_BUILD" --preset "$variant" \
    "${options[@]}" >"$log" 2>&1; then
    tail -n 30 -- "$log" >&2
    fail "CMake could not configure the build." "Its message is above, and whole in $log."
  fi
  printf '%s\n' "$stamp" >"$KEEL_BUILD/.configured"
}

install_variant() {
  if [[ $variant == cpu ]]; then
    install_packages "$KEEL_DEPS/cpu" common cpu
  else
    # The solver would otherwise ask this machine's driver, and there may be none.
    CONDA_OVERRIDE_CUDA=${variant#cuda-} install_packages "$KEEL_DEPS/$variant" common cuda "$variant"
  fi
}

set_up_and_build() {
  # `module load cuda` puts another toolkit's headers there, and the compiler would prefer them.
  [[ $variant == cpu ]] || unset CPATH
  install_variant
  choose_compiler
  configure
  # Ninja has something to say even when there is nothing to do.
  "$KEEL_TOOLS/ninja" -C "$KEEL_BUILD" -j "$(parallel_jobs)" "$@" 2>&1 |
    sed --unbuffered -e '/^ninja: \(Entering\|no work\)/d' -e '/Re-checking globbed\|Reading the commit\|Checking the layers/d' >&2 ||
    fail "the build failed." "The compiler's message is above. If it was killed, free some memory and run this again."
}

# build TARGET...: also sets `variant`, and KEEL_TOOLS to its packages' programs.
build() {
  check_platform
  choose_variant
  KEEL_TOOLS=$KEEL_DEPS/$variant/bin
  exclusively set_up_and_build "$@"
}
