# shellcheck shell=bash
# Sourced by each script: options, settings, and running commands on the workers.
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dry_run=''
arguments=()

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$1" && exit "${2:-1}"; }
bad_usage() { die "$1" 2; }

# parse_options 'switch valued=' "$@": sets $switch and $valued, and leaves the rest in $arguments.
# Options count anywhere before `--`, so that a trailing --dry-run never starts anything.
parse_options() {
    local known=" dry-run $1 " name
    shift
    while (($#)); do
        name=${1#--} && name=${name%%=*}
        case $1 in
            -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
            --) arguments+=("${@:2}") && return ;;
            -*)
                if [[ $1 == "--$name" && $known == *" $name "* ]]; then
                    printf -v "${name//-/_}" 1
                elif [[ $known != *" $name= "* ]]; then
                    bad_usage "unknown option $1; see --help"
                elif [[ $1 == *=* ]]; then
                    printf -v "${name//-/_}" %s "${1#*=}"
                else
                    (($# > 1)) || bad_usage "$1 needs a value"
                    printf -v "${name//-/_}" %s "$2" && shift
                fi
                ;;
            *) arguments+=("$1") ;;
        esac
        shift
    done
}

need_no_arguments() { ((${#arguments[@]} == 0)) || bad_usage "unexpected ${arguments[0]}; see --help"; }
need_number() { [[ $2 =~ ^(0|[1-9][0-9]*)$ ]] || bad_usage "$1 must be a whole number, not '$2'"; }

need_config() {
    [[ ${arguments[0]:-} && ${arguments[0]} != *=* ]] || bad_usage "give CONFIG, then any key=value"
}

output_is_in_a_bucket() {
    local argument output=''
    for argument in "${arguments[@]}"; do
        [[ $argument != output=* ]] || output=${argument#output=}
    done
    [[ $output == gs://?* ]]
}

# Checks the TPU_* variables and loads the provider for the TPU's generation. A provider defines
# request_tpu, delete_tpu, tpu_state (absent, waiting, ready, lost or failed), run_on, copy_to_workers
# and $distributed.
load_tpu() {
    local name
    for name in TPU_PROJECT TPU_ZONE TPU_NAME TPU_TYPE; do
        [[ ${!name:-} ]] || bad_usage "set $name; see tpu_scripts/README.md"
    done
    [[ $TPU_NAME =~ ^[a-z]([-a-z0-9]*[a-z0-9])?$ ]] ||
        bad_usage "TPU_NAME '$TPU_NAME' must be lower-case letters, digits and hyphens, like speech-1"
    [[ $TPU_ZONE =~ ^[a-z]+-[a-z]+[0-9]+-[a-z0-9]+$ ]] ||
        bad_usage "TPU_ZONE '$TPU_ZONE' is not a zone, like us-east5-a"
    [[ ${TPU_SPOT:-0} == [01] ]] || bad_usage "TPU_SPOT must be 0 or 1, not '$TPU_SPOT'"
    need_number TPU_POLL_SECONDS "${TPU_POLL_SECONDS:=30}"
    if [[ $TPU_TYPE =~ ^(v4|v5litepod|v5p|v6e)-[1-9][0-9]*$ ]]; then
        # shellcheck source=lib/queued_resource.sh
        source "$scripts/lib/queued_resource.sh"
    elif [[ $TPU_TYPE =~ ^tpu7x(-[1-9][0-9]*)(x[1-9][0-9]*){2}$ ]]; then
        # shellcheck source=lib/instance_group.sh
        source "$scripts/lib/instance_group.sh"
    else
        bad_usage "TPU_TYPE '$TPU_TYPE' is not like v4-8, v5litepod-8 (v5e), v5p-8, v6e-8 or tpu7x-2x2x1"
    fi
    [[ $dry_run ]] || command -v gcloud >/dev/null || die "gcloud not found; install the Google Cloud CLI"
}

# Its arguments as one line that a POSIX shell splits back into the same words, expanding nothing.
quoted() {
    local word line='' quote="'" escaped="'\"'\"'"
    for word; do
        [[ $word =~ ^[-a-zA-Z0-9_./:=,@]+$ ]] || word=$quote${word//$quote/$escaped}$quote
        line+=${line:+ }$word
    done
    printf '%s\n' "$line"
}

run() { if [[ $dry_run ]]; then quoted "$@"; else "$@"; fi; }
cloud() { run gcloud compute "$@" --project="$TPU_PROJECT" --quiet </dev/null; }

# Without the timeouts, a host that vanishes would hang its connection.
cloud_ssh() { cloud "$@" --ssh-flag=-oConnectTimeout=30 --ssh-flag=-oServerAliveInterval=30; }

# Adds the user's own flags to a command that describes the machines.
cloud_create() {
    local flags
    read -ra flags <<<"${TPU_CREATE_FLAGS:-}"
    cloud "$@" ${flags[@]+"${flags[@]}"}
}

# on_worker all|INDEX COMMAND...: runs a command of worker.sh.
on_worker() { run_on "$1" "$(quoted bash jaxspeech-worker.sh "${@:2}")"; }

# One line a worker, "HOST STATE [LAUNCH]", as worker.sh describes. Fails unless every worker answers.
worker_states() {
    local file=jaxspeech-worker.sh
    local ask="if [ -f $file ]; then bash $file status; else echo \$(uname -n) bare; fi"
    if [[ $dry_run ]]; then run_on all "$ask" && return; fi
    # A login shell may print lines of its own.
    run_on all "$ask" | grep -E '^[^ ]+ (bare|idle|(running|died|exit-[0-9]+) [-0-9]+)$'
}

# any_worker PATTERN STATES, every_worker PATTERN STATES
any_worker() { grep -Eq "^[^ ]+ ($1)( |\$)" <<<"$2"; }
every_worker() { ! grep -Evq "^[^ ]+ ($1)( |\$)" <<<"$2"; }

# Names a training command, so that a run under way can be told from another.
command_digest() { printf '%s\0' "${arguments[@]}" | cksum | cut -d ' ' -f 1; }

# pack_checkout FILE: the working tree as it is now, less what git ignores.
pack_checkout() (
    cd "$scripts/.."
    git rev-parse --git-dir >/dev/null 2>&1 || die "$PWD is not a git clone, so there is no list of files"
    git ls-files -z --cached --others --exclude-standard |
        while IFS= read -rd '' file; do
            [[ ! -e $file ]] || printf './%s\0' "$file"
        done | tar -czf "$1" --null -T -
)
