#!/usr/bin/env bash
# Usage: stop.sh [--dry-run] [--grace SECONDS]
# Has the run save and stop on every worker. The TPU stays, and is still billed.
#   --grace SECONDS   kill what is left after this long (default: 300)
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
grace=300
parse_options 'grace=' "$@"
need_no_arguments
need_number --grace "$grace"
load_tpu

on_worker all stop "$grace"
