#!/usr/bin/env bash
# Usage: relaunch.sh [--dry-run] [options] CONFIG output=gs://BUCKET/RUN [key=value ...]
# Creates, sets up and launches, again after each preemption, until the run finishes or fails for good.
# Then it deletes the TPU. Ctrl-C leaves the run and the TPU alone, and the same command takes over again.
#   --doctor                  run `jaxspeech doctor` before each launch, and give up if it fails
#   --keep                    do not delete the TPU at the end
#   --max-failures COUNT      retries after trouble other than preemption (default: 5)
#   --max-preemptions COUNT   retries after preemption (default: 100)
#   --pause SECONDS           wait before a retry, for the output folder's lease to lapse (default: 90)
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE; README.md has the other settings.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
doctor='' keep='' max_failures=5 max_preemptions=100 pause=90
parse_options 'doctor keep max-failures= max-preemptions= pause=' "$@"
need_config
need_number --max-failures "$max_failures"
need_number --max-preemptions "$max_preemptions"
need_number --pause "$pause"
output_is_in_a_bucket || bad_usage "give output=gs://BUCKET/RUN: a preempted TPU loses its disks"
load_tpu

if [[ $dry_run ]]; then
    "$scripts/create.sh" --dry-run
    "$scripts/setup.sh" --dry-run
    "$scripts/launch.sh" --dry-run ${doctor:+--doctor} -- "${arguments[@]}"
    worker_states
    [[ $keep ]] || "$scripts/delete.sh" --dry-run
    exit
fi

# finish STATUS MESSAGE
finish() {
    if [[ $keep ]]; then
        say "$TPU_NAME is kept, and billed until delete.sh"
    else
        "$scripts/delete.sh" || { sleep "$pause" && "$scripts/delete.sh"; } ||
            die "$2, but $TPU_NAME could not be deleted; run delete.sh"
    fi
    die "$2" "$1"
}

# An outage on this side says nothing about the TPU, so it is waited out.
known_state() { until tpu_state; do sleep "$TPU_POLL_SECONDS"; done; }

# Starts the run, or finds it under way.
start() {
    local states
    "$scripts/create.sh" && states=$(worker_states) || return
    if any_worker running "$states"; then
        any_worker "running $(command_digest)-.*" "$states" && return
        die "$TPU_NAME is busy with another command, and was left alone"
    fi
    "$scripts/setup.sh" --archive "$staging/checkout.tar.gz" &&
        "$scripts/launch.sh" ${doctor:+--doctor} -- "${arguments[@]}"
}

# Returns when the run has ended unfinished: with 0 if the TPU still answers, else with 1.
watch() {
    local state states silent=0
    while ((silent < 10)); do
        state=$(known_state)
        [[ $state == ready || $state == waiting ]] || return 1
        if [[ $state == ready ]] && states=$(worker_states 2>/dev/null); then
            silent=0
            ! every_worker exit-0 "$states" || finish 0 "the run finished"
            if ! every_worker 'running|exit-0' "$states"; then judge "$states" && return; fi
        else
            silent=$((silent + 1))
        fi
        sleep "$TPU_POLL_SECONDS"
    done
    say "$TPU_NAME has stopped answering"
    return 1
}

# Sets $incurable. The first worker to end may not be the one at fault, so all must end first.
judge() {
    local states
    "$scripts/stop.sh" || true
    states=$(worker_states 2>/dev/null) || states=$1
    "$scripts/logs.sh" --no-follow --lines 30 >&2 || true
    every_worker 'bare|idle|running|died|exit-(0|75|134|137|143)' "$states" ||
        incurable=$(cut -d ' ' -f 1,2 <<<"$states" | sort | paste -sd , -)
}

# Every TPU gets the checkout as it is now, whatever is edited later.
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
trap 'die "interrupted; $TPU_NAME and its run go on, until delete.sh" 130' INT TERM
pack_checkout "$staging/checkout.tar.gz"

failures=0 preemptions=0
state=$(tpu_state)
[[ $state != lost && $state != failed ]] || "$scripts/delete.sh"
while true; do
    replace='' incurable=''
    if start; then
        say "the run is under way; logs.sh follows it"
        watch || replace=1
    elif ((failures + preemptions == 0)) && [[ $(known_state) == absent ]]; then
        finish 1 "the request for $TPU_NAME was refused"
    fi

    # The pause also lets a preemption show in the API: a host that is going down can fail in any way.
    sleep "$pause"
    state=$(known_state)
    if [[ $state == lost ]]; then
        ((++preemptions <= max_preemptions)) || finish 1 "gave up after $preemptions preemptions"
        say "$TPU_NAME was preempted; retry $preemptions of $max_preemptions"
    elif [[ $incurable ]]; then
        finish 1 "a relaunch would not help: $incurable"
    else
        ((++failures <= max_failures)) || finish 1 "gave up after $failures failures"
        say "the attempt failed; retry $failures of $max_failures"
    fi
    if [[ $replace || $state != ready ]]; then "$scripts/delete.sh" || true; fi
done
