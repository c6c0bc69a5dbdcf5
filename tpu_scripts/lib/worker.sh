#!/usr/bin/env bash
# Runs on each worker, as ~/jaxspeech-worker.sh. A run holds the lock for as long as any of it lives.
# shellcheck disable=SC2317,SC2329  # the last line calls the do_* functions by name
set -euo pipefail

state=$HOME/.jaxspeech
host=$(uname -n)
mkdir -p "$state"

die() { echo "$host: $1" >&2 && exit 1; }
is_running() { ! flock --nonblock --shared "$state/lock" true; }

# The older images have Python 3.10, so uv supplies the interpreter as well as the packages.
do_install() {
    local uv=$state/tools/bin/uv
    ! is_running || die "a run is under way; end it with stop.sh"
    rm -rf "$state/installed" "$state/source"
    if [[ ! -x $uv ]]; then
        if ! python3 -m pip --version >/dev/null 2>&1; then
            sudo apt-get -q update
            sudo apt-get -q -y -o DPkg::Lock::Timeout=300 install python3-pip
        fi
        python3 -m pip install --quiet --upgrade --target "$state/tools" 'uv>=0.8,<1'
    fi
    # A clean copy is installed. The one that runs work in is only added to, as it may hold their output.
    mkdir -p "$state/source" ~/jaxspeech
    tar -xzf ~/jaxspeech.tar.gz -C "$state/source"
    tar -xzf ~/jaxspeech.tar.gz -C ~/jaxspeech
    cd "$state/source"
    "$uv" venv --quiet --allow-existing --python 3.12 "$state/venv"
    "$uv" pip install --quiet --python "$state/venv" --reinstall-package jaxspeech '.[tpu]'
    touch "$state/installed"
    echo "$host: installed"
}

# start LAUNCH [--doctor] ARGUMENT...
# gcloud repeats a command whose connection broke, so a launch acts only once.
do_start() {
    [[ -f $state/installed ]] || die "not set up; run setup.sh"
    [[ $(cat "$state/launch" 2>/dev/null) != "$1" ]] || return 0
    exec 9>>"$state/lock"
    flock --wait 1 9 || die "a run is already under way"
    rm -f "$state/exit" "$state/group"
    echo "$1" >"$state/launch"
    setsid nohup bash "$0" supervise "${@:2}" </dev/null >>"$state/train.log" 2>&1 &
    for _ in {1..500}; do
        if [[ -s $state/group ]]; then echo "$host: started" && return; fi
        sleep 0.02
    done
    die "the run did not start; see logs.sh"
}

do_supervise() {
    local status=0 jaxspeech=$state/venv/bin/jaxspeech
    trap : TERM # Outlive the signal, to record how training ends.
    echo $$ >"$state/group"
    cd ~/jaxspeech
    echo "started $(date -u +%FT%TZ)"
    export PYTHONUNBUFFERED=1
    if [[ $1 == --doctor ]]; then
        shift
        if [[ $1 == --distributed ]]; then "$jaxspeech" doctor "$1"; else "$jaxspeech" doctor; fi || status=$?
    fi
    ((status)) || "$jaxspeech" train "$@" || status=$?
    echo "ended with status $status"
    echo "$status" >"$state/exit.new" && mv "$state/exit.new" "$state/exit"
}

# Prints "HOST STATE [LAUNCH]". STATE is bare (not set up), idle, running, exit-N or died (no status left).
do_status() {
    local now=died
    ! is_running || now=running
    [[ ! -f $state/exit ]] || now=exit-$(<"$state/exit")
    if [[ ! -f $state/installed ]]; then
        echo "$host bare"
    elif [[ ! -f $state/launch ]]; then
        echo "$host idle"
    else
        echo "$host $now $(<"$state/launch")"
    fi
}

# stop SECONDS
do_stop() {
    is_running || return 0
    kill -TERM -- "-$(<"$state/group")" || true
    flock --wait "$1" --shared "$state/lock" true && return
    echo "$host: still running after $1 s, so killed" >&2
    kill -KILL -- "-$(<"$state/group")" || true
    flock --wait 60 --shared "$state/lock" true || die "the run could not be killed"
}

# log LINES [follow]
do_log() {
    local follow=()
    [[ -f $state/train.log ]] || die "nothing has been launched"
    if [[ ${2:-} ]] && is_running; then
        flock --shared "$state/lock" true >/dev/null 2>&1 &
        follow=(--follow --sleep-interval=0.2 --pid=$!)
    fi
    tail --lines="$1" "${follow[@]}" "$state/train.log" | sed --unbuffered "s/^/$host: /"
}

# One command, read whole: setup.sh may overwrite this file during a run.
{ "do_$1" "${@:2}"; exit; }
