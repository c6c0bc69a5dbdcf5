# shellcheck shell=bash
# The provider for TPU7x, which the Cloud TPU API does not serve: a Compute Engine managed instance group,
# its template and, for several hosts, a workload policy, all named $TPU_NAME.
# shellcheck disable=SC2034,SC2154  # variables shared with library.sh

topology=${TPU_TYPE#*-}
region=${TPU_ZONE%-*}
chips=$((${topology//x/*}))
((chips % 4 == 0)) || bad_usage "TPU_TYPE '$TPU_TYPE' is not whole hosts of four chips, like tpu7x-2x2x1"
hosts=$((chips / 4))
distributed=''
((hosts == 1)) || distributed=--distributed

request_tpu() {
    local machine=(--machine-type=tpu7x-standard-4t --maintenance-policy=TERMINATE)
    local group=(--size="$hosts" --default-action-on-vm-failure=do-nothing)
    [[ ${TPU_SPOT:-} != 1 ]] || machine+=(--provisioning-model=SPOT --instance-termination-action=STOP)
    # A request that was refused half-way leaves its template and policy behind.
    [[ $dry_run ]] || delete_tpu
    # The default scopes could read a bucket but not write to it.
    cloud_create instance-templates create "$TPU_NAME" "${machine[@]}" \
        --image-project=ubuntu-os-accelerator-images \
        --image-family="${TPU_RUNTIME:-ubuntu-accel-2404-amd64-tpu-tpu7x}" \
        --boot-disk-size=100GB --scopes=cloud-platform
    if ((hosts > 1)); then
        cloud resource-policies create workload-policy "$TPU_NAME" --region="$region" \
            --type=high-throughput --accelerator-topology="$topology"
        group+=(--target-size-policy-mode=bulk)
        group+=(--workload-policy="projects/$TPU_PROJECT/regions/$region/resourcePolicies/$TPU_NAME")
    fi
    cloud instance-groups managed create "$TPU_NAME" --zone="$TPU_ZONE" --template="$TPU_NAME" "${group[@]}"
}

# listed PATH KIND...: prints the address of our resource of that kind, if there is one.
listed() {
    if [[ $dry_run ]]; then echo assumed && return; fi
    cloud "${@:2}" list --format="value(selfLink)" | awk -v path="/$1/$TPU_NAME\$" '$0 ~ path'
}

listed_group() { listed "$TPU_ZONE/instanceGroupManagers" instance-groups managed; }

delete_tpu() {
    local group template policy=''
    group=$(listed_group) && template=$(listed global/instanceTemplates instance-templates) || return
    ((hosts == 1)) || policy=$(listed "$region/resourcePolicies" resource-policies) || return
    [[ -z $group ]] || cloud instance-groups managed delete "$TPU_NAME" --zone="$TPU_ZONE" || return
    [[ -z $template ]] || cloud instance-templates delete "$TPU_NAME" || return
    [[ -z $policy ]] || cloud resource-policies delete "$TPU_NAME" --region="$region"
}

instances() {
    cloud instance-groups managed list-instances "$TPU_NAME" --zone="$TPU_ZONE" --format="value($1)"
}

tpu_state() {
    local group states
    group=$(listed_group) || return
    if [[ -z $group ]]; then echo absent && return; fi
    states=$(instances instanceStatus) || return
    if [[ $states =~ STOP|SUSPEND|TERMINATED ]]; then
        echo lost
    elif (($(grep -c RUNNING <<<"$states") >= hosts)); then
        echo ready
    else
        echo waiting
    fi
}

# in_parallel all|INDEX FUNCTION ARGUMENT...: calls FUNCTION HOST ARGUMENT... for each chosen host.
in_parallel() {
    local names name pid pids=() status=0
    if [[ $dry_run ]]; then "$2" "$TPU_NAME-HOST" "${@:3}" && return; fi
    names=$(instances name | sort) || return
    [[ $1 == all ]] || names=$(sed -n "$(($1 + 1))p" <<<"$names")
    if [[ -z $names ]]; then say "$TPU_NAME has no such worker: $1" && return 1; fi
    for name in $names; do
        "$2" "$name" "${@:3}" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return "$status"
}

run_on_host() { cloud_ssh ssh "$1" --zone="$TPU_ZONE" --command="$2"; }
copy_to_host() { cloud scp "${@:2}" "$1:" --zone="$TPU_ZONE"; }
run_on() { in_parallel "$1" run_on_host "$2"; }
copy_to_workers() { in_parallel all copy_to_host "$@"; }
