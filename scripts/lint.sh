#!/usr/bin/env bash
# scripts/lint.sh: the linters on all code, and the type checker on Python that is not a test.
# The tools are installed into ~/.cache/keel. clang-tidy reads the build's unity files.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/keel

# lint "COMMAND ARGS" PATHSPEC...: runs the command on the project's files that match.
lint() {
  local command file files=()
  read -r -a command <<<"$1"
  while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "${@:2}")
  say "${command[0]}: ${#files[@]} files"
  ((${#files[@]} == 0)) || "${command[@]}" "${files[@]}"
}

# prepare_tidy_commands FOLDER: writes the build's commands there for clang-tidy, with the libraries' large headers
# precompiled. It cannot read nvcc's commands, and meets the kernels where the emulator compiles them as C++.
prepare_tidy_commands() {
  local commands=$KEEL_BUILD/compile_commands.json sysroot options
  sysroot=$("$CXX" -print-sysroot)
  # A precompiled header serves only commands that agree with it on these.
  options="--no-default-config --target=$("$CXX" -dumpmachine) --sysroot=${sysroot:-/} -O0 -fPIC -fno-openmp"
  mkdir -p -- "$1"
  printf '#include <%s>\n' ATen/ATen.h torch/csrc/autograd/custom_function.h torch/nn/module.h nlohmann/json.hpp \
    spdlog/fmt/ranges.h gmock/gmock.h filesystem >"$1/libraries.hpp"
  jq -r --arg options "$options" 'first(.[] | select(.output | contains("keel_core.dir"))).command
    | sub("^[^ ]+"; "clang++-22")
    | sub(" -o .*"; " \($options) -w -fpch-instantiate-templates libraries.hpp -o libraries.hpp.pch")' "$commands" |
    (cd -- "$1" && bash)
  jq --arg options "$options" --arg header "$1/libraries.hpp.pch" 'map(select(.command | contains(" -x cu ") | not)
    | if .command | contains("torch/csrc/api") and (test("keel_emulated_tests|/simd/") | not)
      then .command += " \($options) -include-pch \($header | @sh)" end)' "$commands" >"$1/compile_commands.json"
}

git -C "$KEEL_ROOT" rev-parse HEAD >/dev/null ||
  fail "git cannot list the files of $KEEL_ROOT." "Run this in a git checkout of your own."
build build.ninja  # clang-tidy needs the commands, not their results
KEEL_DEPS=$cache exclusively install_packages "$cache/lint" lint
PATH=$cache/lint/bin:$PATH
cd -- "$KEEL_ROOT"

status=0
lint "clang-format --dry-run --Werror" '*.cpp' '*.cu' '*.h' || status=1
lint shellcheck '*.sh' .ci/run || status=1
lint "ruff check --no-cache" '*.py' || status=1
lint "mypy --strict --cache-dir=/dev/null" '*.py' ':!tests/' ':!python/tests/' || status=1
say "clang-tidy"
[[ $variant != cpu ]] || say "warning: only with KEEL_CUDA=1 does clang-tidy read the sources of the CUDA build"
prepare_tidy_commands "$KEEL_BUILD/lint"
run-clang-tidy -quiet -p "$KEEL_BUILD/lint" -config-file .clang-tidy -j "$(parallel_jobs)" || status=1
clang-tidy --quiet python/csrc/*.cpp -- --no-default-config "--target=$("$CXX" -dumpmachine)" \
  "--sysroot=$("$CXX" -print-sysroot)/" -std=c++20 -I. -isystem "$KEEL_DEPS/$variant/include" || status=1
exit "$status"
