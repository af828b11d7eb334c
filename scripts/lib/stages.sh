# shellcheck shell=bash
# Runs the stages of a long check, each within a time limit, and gathers one report. Needs common.sh.

# open_report FOLDER SECONDS: no stage runs on after that time, so that the report is whole by then.
open_report() {
  STAGES=$1/stages REPORT=$1/report.txt DEADLINE=$((SECONDS + $2))
  rm -rf -- "$STAGES"
  mkdir -p -- "$STAGES"
  : >"$REPORT"
}

# stage NAME SECONDS COMMAND...: a failure goes into the report and stops nothing. Stages may run side by side.
stage() (
  local log=$STAGES/$1.log start=$SECONDS verdict=passed limit=$((DEADLINE - SECONDS))
  limit=$((limit > $2 ? $2 : limit < 1 ? 1 : limit))
  set -m  # gives the command a process group, so that its children end with it
  ("${@:3}") </dev/null &>"$log" &
  group=$!
  set +m
  trap 'kill -KILL -- "-$group" 2>/dev/null || true' EXIT
  if timeout --foreground "$limit" tail --pid "$group" --sleep-interval 0.1 --follow /dev/null; then
    wait "$group" || verdict="FAILED with status $?"
  else
    verdict="FAILED at its limit of $limit s"
  fi
  printf '%-20s %5d s  %s\n' "$1" $((SECONDS - start)) "$verdict" >>"$STAGES/verdicts"
  printf '\n==== %s: %s\n%s\n' "$1" "$verdict" "$(<"$log")" | tee --append -- "$REPORT"
)

# Fails if any stage has.
close_report() {
  printf '\n==== summary, after %d s\n%s\n' "$SECONDS" "$(<"$STAGES/verdicts")" | tee --append -- "$REPORT"
  say "The report is $REPORT."
  ! grep -q FAILED -- "$STAGES/verdicts"
}

# test_without_skips BUILD [CTEST ARGS]: a skip is a failure, unless the test needs a second GPU, or is not a test of
# the GPU and needs OpenCV, libcurl, another program or more rights.
test_without_skips() {
  local log=$1/Testing/ctest.log status=0 skipped excused
  mkdir -p -- "${log%/*}"
  ctest --test-dir "$1" --output-on-failure --no-tests=error "${@:2}" | tee -- "$log" |
    grep --line-buffered -v -E '^ *Start +[0-9]+: | Passed +[0-9.]+ sec$|[*(]Skipped' || status=$?
  skipped=$(grep -c -E '^\s*[0-9]+ - .* \((Skipped|Disabled)\)' -- "$log" || true)
  skips_of "$1" >"$log.skips"
  excused=$(grep -c -P '\t.*second GPU|^(?![^\t]*Gpu).*\t.*(OpenCV|libcurl|another program|more rights)' -- "$log.skips" || true)
  cut -f 2 -- "$log.skips" | sort | uniq -c
  ((skipped > excused)) || return "$status"
  grep -E '\((Skipped|Disabled)\)' -- "$log"
  fail "$((skipped - excused)) of these tests were skipped for want of something that this check should have." \
    "Their reasons are above."
}
