#!/usr/bin/env bash
# The scripts for several ranks.
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

# shellcheck disable=SC2016  # the stand-ins expand them
test_SlurmRequeuesAJobThatSigusr1HasStoppedAndNoOther() {
  expect_failure 2 sbatch env -u SLURM_JOB_ID scripts/slurm.sh
  export SLURM_JOB_ID=77 KEEL=$keel
  stand_in scontrol 'echo "$@" >requeued'
  stand_in srun 'shift; "$@" & until grep -qs step "my run/metrics.jsonl"; do sleep 0.05; done; kill -USR1 $!; wait $!'
  expect scripts/slurm.sh quickstart data.root=synthetic "output=my run"
  expect test "$(<requeued)" = "requeue 77"
  expect grep -q "saved and stopped" "my run/train.log"

  stand_in srun 'shift; "$@"'
  expect_failure 2 train.epochs scripts/slurm.sh train.epoch=1
  expect scripts/slurm.sh quickstart data.root=synthetic train.steps=1
  expect test "$(calls_of scontrol)" = 1
}

# shellcheck disable=SC2016
test_ScalingComparesTheRanksWithTheSumOfTwoRuns() {
  stand_in keel 'for word; do [[ $word != output=* ]] || run=${word#*=}; done; mkdir "$run"
    case $* in *ranks=2*size=64*) speed=9 ;; *ranks=1*size=32*first*) speed=4 ;; *) speed=6 ;; esac
    printf "{\"images_per_s\":%s}\n" 1 $speed >"$run/metrics.jsonl"'
  expect test "$(KEEL=keel KEEL_ROUNDS=2 scripts/scaling.sh | tail -n 1)" = "2 ranks reach 90.0% of 2 independent runs"
  KEEL=$keel expect_failure 1 model.width scripts/scaling.sh model.width=33
}

"test_$1"
