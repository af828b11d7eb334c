#!/usr/bin/env bash
# scripts/lint.sh: the linters on all code, and the type checker on Python that is not a test.
# The tools are installed into ~/.cache/keel. clang-tidy reads the build's unity files, one per layer.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/common.sh"
source "$lib/packages.sh"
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
build all
KEEL_DEPS=$cache exclusively install_packages lint "$cache/lint"
PATH=$cache/lint/bin:$PATH
cd -- "$KEEL_ROOT"

status=0
lint "clang-format --dry-run --Werror" '*.cpp' '*.h' || status=1
lint shellcheck '*.sh' .ci/run || status=1
lint "ruff check --no-cache" '*.py' || status=1
lint "mypy --strict --cache-dir=/dev/null" '*.py' ':!tests/' || status=1
say "clang-tidy"
run-clang-tidy -quiet -p "$KEEL_BUILD" -config-file .clang-tidy -j "$(parallel_jobs)" || status=1
exit "$status"
