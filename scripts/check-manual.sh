#!/usr/bin/env bash
# scripts/check-manual.sh [--keel PROGRAM] [--list] [PAGE...]: runs the commands in the `sh` blocks of README.md and
# docs/, or of the given pages, as they are written. --list only says what runs each command, and needs no program.
#
# The commands run on the CPU and offline, in a temporary folder with small generated data under the manual's names.
# Each page starts from the files that the README's commands leave. A command that installs, builds or needs other
# hardware is not run here: lib/manual.sh names the test or script that runs it, or the reason why none can.
#
# To keep the check short, `keel` gets these additions, unless the command has that key or flag:
#   train, distill          train.stop_after=6
#   train, distill, bench   model.depth=1, where the model is not read from weights or from new-vrwkv's config
#   bench                   --repeats 1
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/manual.sh"

only_list=false pages=()
while (($# > 0)); do
  case $1 in
    --list) only_list=true ;;
    --keel)
      (($# > 1)) || fail "--keel has no value." "Give the program, as in --keel build/bin/keel." 2
      KEEL=$2
      shift
      ;;
    *)
      [[ -f $1 ]] ||
        fail "$(printf '%q' "$1") is not a page." "The arguments are [--keel PROGRAM] [--list] [PAGE...]." 2
      pages+=("$(realpath -- "$1")")
      ;;
  esac
  shift
done
readme=$KEEL_ROOT/README.md
((${#pages[@]} > 0)) || pages=("$readme" "$KEEL_ROOT"/docs/*.md)

unmatched=0
for page in "${pages[@]}"; do
  while IFS= read -r command; do
    runner=$(runner_of "$command") || runner="NOTHING runs it" unmatched=$((unmatched + 1))
    if $only_list || [[ $runner != here ]]; then printf '%s: %s\n    %s\n' "${page##*/}" "$command" "$runner"; fi
  done < <(commands_of "$page")
done
((unmatched == 0)) ||
  fail "nothing runs $unmatched of the manual's commands." "Name their test in runner_of, in scripts/lib/manual.sh."
! $only_list || exit 0

find_keel
keel=$(realpath -- "$(command -v -- "$keel")")
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
export CUDA_VISIBLE_DEVICES='' HF_HUB_OFFLINE=1 HF_HUB_CACHE=$work/hub XDG_CACHE_HOME=$work/cache

# Stands for the program in the manual's commands.
keel() {
  local words=" $* " more=()
  [[ ! $1 =~ ^(train|distill|compare)$ || $words =~ \ (train.stop_after=|--eval|--throughput) ]] ||
    more+=(train.stop_after=6)
  [[ ! $1 =~ ^(train|distill|compare|bench)$ || $words =~ \ (model.depth=|model.weights=|--cfg|--resume|loader) ]] ||
    more+=(model.depth=1)
  [[ $1 != bench || $words == *\ --repeats* ]] || more+=(--repeats 1)
  "$keel" "$@" "${more[@]}"
}

failed=0
# run_page PAGE: in the current folder.
run_page() {
  local command start
  write_config_files "$1"
  while IFS= read -r command; do
    [[ $(runner_of "$command") == here ]] || continue
    start=$SECONDS
    if (eval "$command") </dev/null &>"$work/log"; then
      printf '%s: %s\n    passed in %d s\n' "${1##*/}" "$command" $((SECONDS - start))
    else
      printf '%s: %s\n    FAILED with status %d\n' "${1##*/}" "$command" $?
      tail -n 10 -- "$work/log"
      failed=$((failed + 1))
    fi
  done < <(commands_of "$1")
}

mkdir -- "$work/start"
cd -- "$work/start"
write_sample_data
run_page "$readme"
for page in "${pages[@]}"; do
  [[ $page != "$readme" ]] || continue
  cp -a -- "$work/start" "$work/page"
  cd -- "$work/page"
  run_page "$page"
  cd -- "$work"
  rm -rf -- "$work/page"
done
((failed == 0)) || fail "$failed of the manual's commands failed." "Their output is above."
say "passed in $SECONDS s"
