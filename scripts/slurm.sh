#!/usr/bin/env bash
# sbatch --nodes=2 --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-task=8 --time=12:00:00 scripts/slurm.sh CONFIG ...
#
# Runs `keel train` with those arguments, as one task per GPU. Five minutes before the time limit SLURM sends SIGUSR1:
# the run saves, and the job goes back into the queue to resume it. KEEL names the program, if it is neither
# build/bin/keel nor on PATH.
#SBATCH --job-name=keel
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ -z ${SLURM_JOB_ID:-} ]]; then
  printf 'error: this script runs inside a SLURM job.\n       Submit it with sbatch, as its first lines show.\n' >&2
  exit 2
fi
keel=keel
[[ ! -x build/bin/keel ]] || keel=$PWD/build/bin/keel
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # some releases of srun do not take it from sbatch

status=0
# The ranks end each other after a failure. --wait is for one that cannot end itself.
srun --wait=60 "${KEEL:-$keel}" train "$@" || status=$?
if ((status == 128 + $(kill -l USR1))); then exec scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
