# shellcheck shell=bash
# Each judge_* reads the FILE that a command of gpu-check.sh has printed, notes its main figures, and fails if it shows a
# problem that the command's exit status does not. None judges speed. Needs common.sh and stages.sh.

# Above 0, and neither inf nor nan.
POSITIVE='([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)'
STEP_SPEED="$POSITIVE ms per step, $POSITIVE images/s"

# must_say FILE PATTERN WHAT
must_say() { grep -q -E -- "$2" "$1" || fail "the output lacks $3." "It is above."; }

# must_not_say FILE PATTERN WHAT
must_not_say() { ! grep -E -- "$2" "$1" || fail "the output shows $3." "The lines are repeated above."; }

# note_lines FILE PATTERN
note_lines() { sed -n -E "\\#$2#s/^/note: /p" -- "$1"; }

# Keel goes on with a warning where a kernel fails, which makes the figures those of another path. They are still worth
# having, so this comes after their notes. A slow loader and a profile without the GPU's times are no faults.
judge_warnings() {
  local findings='^warning: .*(waiting for data|CUPTI has reported no kernel)'
  note_lines "$1" "$findings"
  must_not_say <(grep -v -E -- "$findings" "$1") '^warning: ' "a warning"
}

judge_doctor() {
  local scan
  must_not_say "$1" '^[a-z]+ +PROBLEM' "a problem"
  must_say "$1" "^gpu .* multiprocessors, runs Keel's code" "a usable GPU"
  must_say "$1" '^choice .*WKV6.*auto takes' "the choice of a kernel for WKV6"
  must_say "$1" '^choice .*WKV7.*auto takes' "the choice of a kernel for WKV7"
  for scan in WKV4 'selective scan'; do
    must_say "$1" "^kernel +[a-z]+:[0-9]+, $scan, .* passed" "a check of the GPU's $scan kernel"
  done
  must_say "$1" '^fused +[a-z]+:[0-9]+: the fused operators .* passed' "the GPU's fused operators"
  must_say "$1" '^fused +[a-z]+:[0-9]+: the fused update passed' "the GPU's fused update"
  note_lines "$1" '^(gpu|choice) '
}

# judge_all_reduce FILE RANKS
judge_all_reduce() {
  if (($2 == 1)); then
    must_say "$1" '^ranks +an .* over 1 rank with NCCL .*in its kernel for one rank' "NCCL's kernel for one rank"
    note "NCCL has run its kernel for one rank only. Those that exchange data COULD NOT RUN: they need two GPUs."
  else
    must_say "$1" "^ranks +an .* over $2 ranks with NCCL takes" "an all-reduce over $2 GPUs"
  fi
  note_lines "$1" '^ranks '
}

# judge_training FILE METRICS: of a run that was stopped and resumed, with a row of metrics for every tenth step.
judge_training() {
  awk '
    function field(name) {
      return match($0, "\"" name "\":[^,}]*") ? substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 3) : ""
    }
    function refuse(cause) { print "error: " cause "."; exit failed = 1 }
    field("loss") !~ /^[0-9]/ { refuse("the loss at step " field("step") " is not finite") }
    field("event") == "\"eval\"" { last = field("loss"); damaged += field("damaged"); top1 = field("top1") }
    field("event") == "\"train\"" {
      if (field("step") + 0 != (step += 10)) refuse("step " step " is missing from the metrics")
      if (step == 10) first = field("loss")
      if (field("images_per_s") + 0 > best) best = field("images_per_s") + 0
    }
    END {
      if (failed) exit 1
      if (step < 20 || last == "") refuse("the metrics end before the resumed run has been evaluated")
      printf "note: %d steps: the loss fell from %.2f to %.2f, top-1 %.1f%%; at best %.0f images/s\n", step, first, last,
             top1, best
      if (damaged > 0) refuse("some images could not be read")
      if (last + 0 > 0.9 * first) refuse("the loss has fallen by less than a tenth")
    }' "$2" >&2 || exit
  judge_warnings "$1"
  must_say "$1" '^compute: .*operators fused, update fused' "the fused kernels"
  must_say "$1" '^resuming after step 10,' "the resume"
}

judge_step() {
  note_lines "$1" '(, batch [0-9]+, |^fed from ).* ms per step'
  must_say "$1" "^[a-z0-9_]+, [a-z0-9]+, batch [0-9]+, [a-z]+:[0-9]+: $STEP_SPEED" "the time of a step on a GPU"
  must_say "$1" "^fed from .* workers?: $STEP_SPEED" "the time of a step that the loader feeds"
  must_say "$1" '^Costliest operators' "the profile"
  judge_warnings "$1"
}

# Of the step alone, in a FILE of keel bench step.
images_per_second() { sed -n -E '/, batch [0-9]+, /s/.* per step, ([0-9.]+) images.*/\1/p' -- "$1"; }

# judge_pytorch FILE KEELS_FILE LABEL
judge_pytorch() {
  must_say "$1" "^\{\"images_per_s\": $POSITIVE," "PyTorch's speed"
  sed -n -E 's/^\{"images_per_s": ([0-9.]+),.*/\1/p' -- "$1" |
    awk -v keel="$(images_per_second "$2")" -v label="$3" \
      '{ printf "note: %s: %.0f images/s; Keel makes %.2f times that\n", label, $1, keel / $1 }'
}

FUSED_OPERATORS=(norm add_norm mix_norm residual shift_blend blends shift_mixes wkv7_operands wkv7_output wkv6_output
  wkv4_output gated_norm depthwise_conv squared_relu swiglu tanh sigmoid silu gelu)
TIME_AND_SHARE=" +$POSITIVE +[0-9]+%"

judge_copy() {
  must_say "$1" "^[a-z]+:[0-9]+.*: a copy moves $POSITIVE GB/s" "the bandwidth of a GPU"
  must_not_say "$1" ' -?(nan|inf)%' "a kernel without a time"
}

judge_fused() {
  local operator
  judge_copy "$1"
  for operator in "${FUSED_OPERATORS[@]}"; do
    must_say "$1" "^$operator +[0-9]+$TIME_AND_SHARE$TIME_AND_SHARE " "the operator $operator"
  done
  must_say "$1" "^update$TIME_AND_SHARE " "the update"
  awk '$4 ~ /%$/ && $6 ~ /%$/ { ms += $3 + $5; weighed += $3 * $4 + $5 * $6; if ($1 == "norm") width = $2 }
       $1 == "update" { update = $3 }
       END { printf "note: width %d: the fused operators together reach %.0f%% of the copy, and the update %s\n", width,
                    weighed / ms, update }' "$1"
  judge_warnings "$1"
}

# judge_wkv FILE SCAN...: a row may name a state size after its scan.
judge_wkv() {
  local scan
  judge_copy "$1"
  for scan in "${@:2}"; do
    must_say "$1" "^$scan( N=[0-9]+)? +[a-z]+ +[0-9]+ +[0-9]+$TIME_AND_SHARE$TIME_AND_SHARE" "a kernel of $scan"
  done
  note_lines "$1" 'a copy moves'
  awk '$NF ~ /%$/ && !seen[name = $1 ($2 ~ /^N=/ ? " " $2 : "")]++ {
         print "note: " name " " $(NF - 6) " reaches " $NF " of the copy, forward and backward" }' "$1"
  judge_warnings "$1"
}

judge_loader() {
  local pipeline
  for pipeline in training evaluation; do
    must_say "$1" "^$pipeline, .*: $POSITIVE images/s" "the loader's speed in $pipeline"
  done
  note_lines "$1" '^(training|evaluation), '
  judge_warnings "$1"
}

# Of tests/card.
judge_kernels() {
  local scan
  must_not_say "$1" FAILED "a wrong result"
  for scan in selective_scan wkv4 wkv6 wkv7; do must_say "$1" "^$scan .* passed +error" "a check of $scan"; done
}

# Of compute-sanitizer, whose exit status counts no warning.
judge_sanitizer() {
  local summary='^========= (ERROR|RACECHECK) SUMMARY: '
  must_say "$1" "$summary" "compute-sanitizer's summary"
  must_not_say "$1" "${summary}[^0]" "what compute-sanitizer has found"
}

# Of GoogleTest, which also exits with 0 if it has run nothing.
judge_google_test() {
  must_not_say "$1" '^\[  FAILED  \]' "a failed test"
  must_say "$1" '^\[  PASSED  \] [1-9]' "a test that has run"
}
