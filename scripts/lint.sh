#!/usr/bin/env bash
# scripts/lint.sh: the linters on all code, and the type checker on Python that is not a test.
# The tools are installed into ~/.cache/keel. clang-tidy reads the build's unity files, one per layer.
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
lint "mypy --strict --cache-dir=/dev/null" '*.py' ':!tests/' || status=1
say "clang-tidy"
[[ $variant != cpu ]] || say "warning: only with KEEL_CUDA=1 does clang-tidy read the sources of the CUDA build"
# clang-tidy cannot read nvcc's commands. It meets the kernels where the emulator compiles them as C++.
mkdir -p -- "$KEEL_BUILD/lint"
jq 'map(select(.command | contains(" -x cu ") | not))' "$KEEL_BUILD/compile_commands.json" \
  >"$KEEL_BUILD/lint/compile_commands.json"
run-clang-tidy -quiet -p "$KEEL_BUILD/lint" -config-file .clang-tidy -j "$(parallel_jobs)" || status=1
exit "$status"
