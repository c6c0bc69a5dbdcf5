#!/usr/bin/env bash
# Usage: sbatch [sbatch options] slurm.sh [--dry-run] [--doctor] CONFIG [key=value ...]
# Trains with one process a GPU, saves before the time limit, and requeues itself until the run finishes.
#   --doctor   run `jaxspeech doctor` on the nodes first, and train only if it passes
# Submit it from a shared folder, with the environment that has `pip install '.[cuda]'` active.
# Keep --ntasks-per-node equal to --gpus-per-node: JAX gives each task the GPU of its local rank.

#SBATCH --job-name=jaxspeech
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this file from its own spool, so it cannot use lib/.
set -euo pipefail
max_failures=3
max_restarts=100

die() { echo "slurm.sh: $1" >&2 && exit "$2"; }

dry_run='' doctor='' arguments=()
for argument; do
    case $argument in
        -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
        --dry-run) dry_run=1 ;;
        --doctor) doctor=1 ;;
        *) arguments+=("$argument") ;;
    esac
done
((${#arguments[@]})) || die "give CONFIG, then any key=value" 2

# The first task to exit must not kill those still saving, nor wait for ever on one that hangs.
on_all_tasks() {
    local step=(srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=180 jaxspeech "$@")
    if [[ $dry_run ]]; then printf '%q ' "${step[@]}" && echo; else JAX_PLATFORMS=cuda,cpu "${step[@]}"; fi
}
[[ $dry_run || ${SLURM_JOB_ID:-} ]] || die "submit this with sbatch" 2

# --signal reaches the tasks but not this shell. scancel reaches both, so a cancelled job ends here.
status=0
[[ -z $doctor ]] || on_all_tasks doctor --distributed --scratch . || status=$?
((status)) || on_all_tasks train --distributed "${arguments[@]}" || status=$?
[[ -z $dry_run ]] || exit 0

# srun reports the highest status. The tasks agree on 1 for an error that a retry cannot cure, but a crash
# that repeats looks like a lost process: hence the count.
failures=slurm-$SLURM_JOB_ID.failures
case $status in
    143) rm -f "$failures" ;;
    75 | 134 | 137)
        echo "$status" >>"$failures"
        (($(wc -l <"$failures") <= max_failures)) || die "failed too often in a row; not requeued" "$status"
        ;;
    *) rm -f "$failures" && exit "$status" ;;
esac
((${SLURM_RESTART_COUNT:-0} < max_restarts)) || die "restarted $max_restarts times; not requeued" "$status"
scontrol requeue "$SLURM_JOB_ID"
