#!/usr/bin/env bash
# scripts/test.sh [CTEST ARGS]: the set-up of run.sh, then all tests. `-R Resume` picks some by name.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/common.sh"
source "$lib/packages.sh"
source "$lib/build.sh"

# CTest names the tests that were skipped, but keeps their reasons in its log.
print_reasons_for_skips() {
  local log=$KEEL_BUILD/Testing/Temporary/LastTest.log reasons
  [[ -f $log ]] || return 0
  reasons=$(awk '/: Skipped$/ { getline; print }' "$log" | sort | uniq -c)
  [[ -z $reasons ]] || printf '\nReasons for the skipped tests:\n%s\n' "$reasons"
}

build all
status=0
"$KEEL_TOOLS/ctest" --test-dir "$KEEL_BUILD" --output-on-failure --no-tests=error --parallel "$(parallel_jobs)" "$@" ||
  status=$?
print_reasons_for_skips
exit "$status"
