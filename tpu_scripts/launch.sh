#!/usr/bin/env bash
# Usage: launch.sh [--dry-run] [--doctor] CONFIG [key=value ...] [-- other arguments of jaxspeech train]
# Starts `jaxspeech train` on every worker and returns; the run goes on without this machine.
# Relative paths start from the workers' copy of the checkout. Several workers need output=gs://...
#   --doctor   run `jaxspeech doctor` first, and train only if it passes
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
doctor=''
parse_options doctor "$@"
need_config
load_tpu

# All are asked first, because a run that starts on only some workers waits for the rest.
if [[ -z $dry_run ]]; then
    states=$(worker_states) || die "not every worker of $TPU_NAME answers"
    ! any_worker bare "$states" || die "$TPU_NAME is not set up; run setup.sh"
    ! any_worker running "$states" || die "a run is already under way on $TPU_NAME; see logs.sh or stop.sh"
    if [[ $states == *$'\n'* ]] && ! output_is_in_a_bucket; then
        say "warning: no output=gs://... given; all workers must see the same output folder"
    fi
fi

on_worker all start "$(command_digest)-$(date +%s)-$$" ${doctor:+--doctor} \
    ${distributed:+"$distributed"} "${arguments[@]}"
