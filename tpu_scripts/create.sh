#!/usr/bin/env bash
# Usage: create.sh [--dry-run]
# Requests the TPU unless it exists, and waits until every worker answers.
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE; README.md has the other settings.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
parse_options '' "$@"
need_no_arguments
load_tpu

if [[ $dry_run ]]; then request_tpu && exit; fi

state=$(tpu_state)
if [[ $state == absent ]]; then
    request_tpu
    say "waiting for $TPU_NAME; the request outlives Ctrl-C, until delete.sh"
    state=$(tpu_state) || state=waiting
fi
while [[ $state == waiting ]]; do
    sleep "$TPU_POLL_SECONDS"
    state=$(tpu_state) || state=waiting
done
[[ $state == ready ]] || die "$TPU_NAME is $state; run delete.sh, then try again"

# One worker goes first, so that parallel connections do not each make an ssh key.
for _ in {1..10}; do
    if run_on 0 true && run_on all true; then say "$TPU_NAME is ready" && exit; fi
    sleep "$TPU_POLL_SECONDS"
done
die "$TPU_NAME is up, and billed, but does not answer ssh; check the firewall, or run delete.sh"
