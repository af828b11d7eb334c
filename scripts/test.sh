#!/usr/bin/env bash
# scripts/test.sh [CTEST ARGS]: the set-up of run.sh, then all tests. `-R Resume` picks some by name.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"

build all
status=0
"$KEEL_TOOLS/ctest" --test-dir "$KEEL_BUILD" --output-on-failure --no-tests=error --parallel "$(parallel_jobs)" "$@" ||
  status=$?
reasons=$(skips_of "$KEEL_BUILD" | cut -f 2 | sort | uniq -c)
[[ -z $reasons ]] || printf '\nReasons for the skipped tests:\n%s\n' "$reasons"
exit "$status"
