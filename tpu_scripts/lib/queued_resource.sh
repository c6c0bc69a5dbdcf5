# shellcheck shell=bash
# The provider for v4 to v6e: a queued resource of the Cloud TPU API, and its node, both named $TPU_NAME.
# shellcheck disable=SC2034,SC2154  # variables shared with library.sh

distributed=--distributed

default_runtime() {
    case $TPU_TYPE in
        v4-*) echo tpu-ubuntu2204-base ;;
        v5litepod-*) echo v2-alpha-tpuv5-lite ;;
        v5p-*) echo v2-alpha-tpuv5 ;;
        v6e-*) echo v2-alpha-tpuv6e ;;
    esac
}

request_tpu() {
    local flags=(--accelerator-type="$TPU_TYPE" --runtime-version="${TPU_RUNTIME:-$(default_runtime)}")
    [[ ${TPU_SPOT:-} != 1 ]] || flags+=(--spot)
    cloud_create tpus queued-resources create "$TPU_NAME" --node-id="$TPU_NAME" --zone="$TPU_ZONE" \
        "${flags[@]}"
}

delete_tpu() {
    local state=unknown
    [[ $dry_run ]] || state=$(listed_state queued-resources state.state) || return
    [[ -z $state ]] || cloud tpus queued-resources delete "$TPU_NAME" --zone="$TPU_ZONE" --force
}

# `list` tells a missing TPU from a failed call, which `describe` does not.
listed_state() {
    cloud tpus "$1" list --zone="$TPU_ZONE" --format="value(name.basename(),$2)" |
        awk -v name="$TPU_NAME" '$1 == name { print $2 }'
}

tpu_state() {
    local request node=''
    request=$(listed_state queued-resources state.state) || return
    [[ $request != ACTIVE ]] || node=$(listed_state tpu-vm state) || return
    case $request/$node in
        /) echo absent ;;
        ACTIVE/READY) echo ready ;;
        FAILED/) echo failed ;;
        SUSPEND* | DELETING/ | */PREEMPTED | */TERMINATED | */STOP* | */DELETING | */UNKNOWN) echo lost ;;
        *) echo waiting ;;
    esac
}

run_on() { cloud_ssh tpus tpu-vm ssh "$TPU_NAME" --zone="$TPU_ZONE" --worker="$1" --command="$2"; }
copy_to_workers() { cloud tpus tpu-vm scp "$@" "$TPU_NAME:" --zone="$TPU_ZONE" --worker=all; }
