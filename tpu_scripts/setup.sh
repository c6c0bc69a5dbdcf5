#!/usr/bin/env bash
# Usage: setup.sh [--dry-run] [--archive FILE]
# Copies this checkout, uncommitted files included, to every worker and installs it with the tpu extra.
#   --archive FILE   send this .tar.gz of a checkout instead
# Needs TPU_PROJECT, TPU_ZONE, TPU_NAME and TPU_TYPE.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
archive=''
parse_options 'archive=' "$@"
need_no_arguments
load_tpu
[[ -z $archive || -f $archive ]] || bad_usage "--archive $archive not found"

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
cp "$scripts/lib/worker.sh" "$staging/jaxspeech-worker.sh"
if [[ $archive ]]; then
    cp "$archive" "$staging/jaxspeech.tar.gz"
elif [[ -z $dry_run ]]; then
    pack_checkout "$staging/jaxspeech.tar.gz"
fi

copy_to_workers "$staging/jaxspeech.tar.gz" "$staging/jaxspeech-worker.sh"
on_worker all install
