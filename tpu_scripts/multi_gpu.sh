#!/usr/bin/env bash
# Usage: multi_gpu.sh [--dry-run] [options] CONFIG [key=value ...]
# Trains on this machine's GPUs in one process. Needs `pip install '.[cuda]'`.
#   --doctor       run `jaxspeech doctor` first, and train only if it passes
#   --gpus LIST    use only these GPUs
#   --hosts LIST   for several machines: run this on each, with the same list and a shared output folder
#   --index I      this machine's place in that list, from 0
#   --port P       where the first machine listens (default: 8476)
# Add train.sharding=fsdp if the model is too big for one GPU, and train.accumulate=auto if the batch is.

# shellcheck source=lib/library.sh
source "$(dirname "$0")/lib/library.sh"
doctor='' gpus='' hosts='' index='' port=8476
parse_options 'doctor gpus= hosts= index= port=' "$@"
need_config

# With CUDA named, a plugin that is missing or broken is an error instead of a slow run on the CPU.
invocation=(env "JAX_PLATFORMS=cuda,cpu")
[[ -z $gpus ]] || invocation+=("CUDA_VISIBLE_DEVICES=$gpus")
invocation+=(jaxspeech)
cluster=()

if [[ $hosts$index ]]; then
    [[ $hosts =~ ^[^,]+(,[^,]+)*$ ]] || bad_usage "--hosts must list every machine, like first,second"
    need_number --index "$index"
    need_number --port "$port"
    IFS=, read -ra machines <<<"$hosts"
    ((index < ${#machines[@]})) || bad_usage "--index must be below ${#machines[@]}, the number of hosts"
    cluster=(--coordinator "${machines[0]}:$port" --processes "${#machines[@]}" --process-id "$index")
fi

[[ $dry_run ]] || command -v jaxspeech >/dev/null || die "jaxspeech not found; activate its environment"
[[ -z $doctor ]] || run "${invocation[@]}" doctor ${cluster[@]+"${cluster[@]}"}
invocation+=(train ${cluster[@]+"${cluster[@]}"} "${arguments[@]}")
if [[ $dry_run ]]; then quoted "${invocation[@]}" && exit; fi
exec "${invocation[@]}"
