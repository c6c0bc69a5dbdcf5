#!/usr/bin/env bash
# Usage: multi_gpu.sh [--dry-run] [--gpus 0,1] [--hosts A,B --index I [--port P]] CONFIG [key=value ...]
# Trains on this machine's GPUs in one process. Needs `pip install '.[cuda]'`.
#   --gpus LIST    use only these GPUs
#   --hosts LIST   for several machines: run this on each, with the same list and a shared output folder
#   --index I      this machine's place in that list, from 0
#   --port P       where the first machine listens (default: 8476)
# Add train.sharding=fsdp if the model is too big for one GPU, and train.accumulate=auto if the batch is.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
gpus='' hosts='' index='' port=8476
parse_options 'gpus= hosts= index= port=' "$@"
need_config

# With CUDA named, a plugin that is missing or broken is an error instead of a slow run on the CPU.
invocation=(env "JAX_PLATFORMS=cuda,cpu")
[[ -z $gpus ]] || invocation+=("CUDA_VISIBLE_DEVICES=$gpus")
invocation+=(jaxspeech train)

if [[ $hosts$index ]]; then
    [[ $hosts =~ ^[^,]+(,[^,]+)*$ ]] || bad_usage "--hosts must list every machine, like first,second"
    need_number --index "$index"
    need_number --port "$port"
    IFS=, read -ra machines <<<"$hosts"
    ((index < ${#machines[@]})) || bad_usage "--index must be below ${#machines[@]}, the number of hosts"
    invocation+=(--coordinator "${machines[0]}:$port" --processes "${#machines[@]}" --process-id "$index")
fi

if [[ $dry_run ]]; then quoted "${invocation[@]}" "${arguments[@]}" && exit; fi
command -v jaxspeech >/dev/null || die "jaxspeech not found; activate the environment that has it"
exec "${invocation[@]}" "${arguments[@]}"
