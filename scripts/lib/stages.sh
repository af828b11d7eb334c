# shellcheck shell=bash
# Runs the stages of a long check, each within a time limit, and keeps one report over any number of commands. The
# report is whole at every moment, so it needs no clean end. Needs common.sh.

# open_report FOLDER FILE: goes on with the stages that the folder holds.
open_report() {
  STAGES=$1/stages REPORT=$2
  mkdir -p -- "$STAGES"
  touch -- "$STAGES/order"
}

# The verdict of each stage, with its notes below.
summary() {
  local name
  printf '==== summary\n'
  while read -r name; do
    cat -- "$STAGES/$name.verdict"
    sed -n 's/^note: /    /p' -- "$STAGES/$name.log"
  done <"$STAGES/order"
}

# The latest stage comes last, so that its output can be appended.
write_report() {
  local name
  {
    summary
    while read -r name; do cat -- "$STAGES/$name.log"; done <"$STAGES/order"
  } >"$REPORT.partial"
  mv -- "$REPORT.partial" "$REPORT"
}

# note TEXT: in a stage, a line that the summary repeats.
note() { printf 'note: %s\n' "$*"; }

# give_verdict NAME SECONDS VERDICT
give_verdict() { printf '%-16s %4s s  %s\n' "$@" >"$STAGES/$1.verdict"; }

has_passed() { grep -q ' passed$' -- "$STAGES/$1.verdict" 2>/dev/null; }

# stage NAME SECONDS COMMAND...: replaces any earlier result of that name. A failure stops nothing.
stage() (
  local log=$STAGES/$1.log start=$SECONDS verdict=passed owner=$BASHPID
  give_verdict "$1" '?' "UNFINISHED: it is running, or was cut off"
  printf '\n==== %s, at %s\n' "$1" "$(date --utc '+%F %T')" | tee -- "$log"
  { grep -v -x -F -- "$1" "$STAGES/order" || true; printf '%s\n' "$1"; } >"$STAGES/order.partial"
  mv -- "$STAGES/order.partial" "$STAGES/order"
  write_report
  set -m  # gives the command a process group, so that its children end with it
  (
    # They end with this script too, even if that is killed.
    for pid in $$ "$owner"; do (wait_for_end "$pid"; kill -KILL 0) &>/dev/null & done
    ("${@:3}") 2>&1 | tee --append -- "$log" "$REPORT"
  ) </dev/null &
  group=$!
  set +m
  trap 'kill -KILL -- "-$group" 2>/dev/null || true' EXIT
  if wait_for_end "$group" "$2"; then
    wait "$group" || verdict="FAILED with status $?"
  else
    verdict="FAILED at its limit of $2 s"
    kill -KILL -- "-$group"
    wait "$group" || true
  fi 2>/dev/null  # or the shell would print the command that was killed
  kill -0 $$ 2>/dev/null || return 0  # the script was cut off, and another may have the report by now
  give_verdict "$1" $((SECONDS - start)) "$verdict"
  write_report
)

# wait_for_end PID [SECONDS]
wait_for_end() { timeout --foreground "${2:-0}" tail --pid "$1" --sleep-interval 0.1 --follow /dev/null; }

# close_report NAME...: fails unless those stages have passed.
close_report() {
  local name
  printf '\n'
  summary
  say "The report is $REPORT."
  for name; do has_passed "$name" || return 1; done
}

# test_without_skips BUILD [CTEST ARGS]: a skip is a failure, unless the test needs a second GPU, or is not a test of
# the GPU and needs an optional library, another program or more rights.
test_without_skips() {
  local log=$1/Testing/ctest.log status=0 suite skipped excused
  mkdir -p -- "${log%/*}"
  ctest --test-dir "$1" --output-on-failure --no-tests=error "${@:2}" | tee -- "$log" |
    grep --line-buffered -v -E '^ *Start +[0-9]+: |[*(]Skipped' || status=$?
  skips_of "$1" >"$log.skips"
  # CTest names only the suites that were skipped whole. One that gave no reason counts too.
  while read -r suite; do
    grep -q -F -e "$suite." -e "$suite"$'\t' -- "$log.skips" || printf '%s\tno reason\n' "$suite" >>"$log.skips"
  done < <(sed -n -E 's/^\s*[0-9]+ - (.*) \((Skipped|Disabled)\).*/\1/p' -- "$log")
  skipped=$(wc -l <"$log.skips")
  note "$(grep -E '^[0-9]+% tests passed' -- "$log"), with $skipped skipped"
  excused=$(grep -c -P '\t.*second GPU|^(?![^\t]*Gpu).*\t.*(OpenCV|libheif|libarchive|Arrow|libcurl|another program|more rights)' -- "$log.skips" || true)
  cut -f 2 -- "$log.skips" | sort | uniq -c
  ((skipped > excused)) || return "$status"
  cut -f 1 -- "$log.skips"
  fail "$((skipped - excused)) of these tests were skipped for want of something that this check should have." \
    "Their reasons are above."
}
