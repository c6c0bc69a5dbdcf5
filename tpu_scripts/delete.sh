#!/usr/bin/env bash
# Usage: delete.sh [--dry-run]
# Deletes the TPU, its disks and its request, without asking. Does nothing if they are already gone.
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
parse_options '' "$@"
need_no_arguments
load_tpu

delete_tpu || die "could not delete $TPU_NAME, which may still be billed"
[[ $dry_run ]] || say "no TPU that create.sh named $TPU_NAME is left in $TPU_ZONE"
