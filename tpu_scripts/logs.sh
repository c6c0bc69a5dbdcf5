#!/usr/bin/env bash
# Usage: logs.sh [--dry-run] [--worker INDEX] [--lines COUNT] [--no-follow]
# Prints the end of each worker's log and follows it until the run ends. Ctrl-C leaves the run alone.
#   --worker INDEX   one worker, from 0 (default: all)
#   --lines COUNT    how far back to start (default: 50)
#   --no-follow      print and return
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
worker=all lines=50 no_follow=''
parse_options 'worker= lines= no-follow' "$@"
need_no_arguments
need_number --lines "$lines"
[[ $worker == all ]] || need_number --worker "$worker"
load_tpu

if [[ $no_follow ]]; then
    on_worker "$worker" log "$lines"
else
    on_worker "$worker" log "$lines" follow
fi
