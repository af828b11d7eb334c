# shellcheck shell=bash
# Messages and checked downloads. Standard output belongs to keel, so all of this goes to standard error.

KEEL_ROOT=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck disable=SC2034  # for the files that source this one
KEEL_DEPS=$KEEL_ROOT/.deps

say() { printf '%s\n' "$*" >&2; }

# fail CAUSE FIX [STATUS]
fail() {
  printf 'error: %s\n       %s\n' "$1" "$2" >&2
  exit "${3:-1}"
}

has() { command -v -- "$1" >/dev/null; }

sha256_of_input() { sha256sum | cut -d ' ' -f 1; }

# download URL FILE
download() {
  if has curl; then
    curl --fail --location --silent --show-error --connect-timeout 15 --speed-limit 100 --speed-time 60 \
      --output "$2" -- "$1"
  elif has wget; then
    wget --quiet --timeout 15 --tries 2 --output-document "$2" -- "$1"
  else
    say "neither curl nor wget is installed"
    return 1
  fi
}

# exclusively COMMAND...: calls that start together, as a cluster's jobs do, take turns at changing the checkout.
exclusively() {
  mkdir -p -- "$KEEL_DEPS" 2>/dev/null || true
  [[ -w $KEEL_DEPS ]] ||
    fail "cannot write in $KEEL_DEPS." "Check its permissions, or run build/bin/keel itself if it has been built."
  {
    if has flock && ! flock --nonblock 9; then
      say "waiting for another call of the scripts to finish its set-up"
      flock 9 || true  # some network file systems have no locks
    fi
    "$@" 9>&-
  } 9>"$KEEL_DEPS/.lock"
}

# skips_of BUILD: each test that GoogleTest skipped in CTest's last run, a tab, and the reason, which only the log has.
skips_of() {
  local log=$1/Testing/Temporary/LastTest.log
  [[ -f $log ]] || return 0
  awk '/^[0-9]+\/[0-9]+ Test: / { suite = test = $3 }
    /^\[ RUN +\] / { test = suite substr($4, index($4, ".")) }
    /: Skipped$/ && !seen[test]++ { getline; print test "\t" $0 }' "$log"
}
