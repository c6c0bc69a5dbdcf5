"""Lets toolkits take turns at the same work, each in a process of its own."""

import json
import resource
import statistics
import subprocess
import sys
import time

import soundfile

RATE = 16000


def read_rows(manifest):
    """Reads waveforms and texts without jaxspeech, whose imports would add to a peer's memory."""
    rows = list(map(json.loads, manifest.read_text().splitlines()))
    clips = [soundfile.read(manifest.parent / row["audio"], dtype="float32")[0] for row in rows]
    return clips, [row["text"] for row in rows]


def serve(transcribe, clips, warm_up):
    """Transcribes `warm_up` for the first line of standard input, and `clips` for each later one."""
    for turn, _ in enumerate(sys.stdin):
        began, texts = time.perf_counter(), transcribe(clips if turn else warm_up)
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps({"seconds": seconds, "gigabytes": peak * 1024 / 1e9, "texts": texts}), flush=True)


def take_turns(module, sides, count, audio_seconds):
    """Runs `module --serve SIDE` for each side. Yields a line on its speed and memory, and its texts."""
    command, pipe = [sys.executable, "-m", module, *sys.argv[1:], "--serve"], subprocess.PIPE
    workers, turns = {}, {side: [] for side in sides}
    for side in sides * (1 + count):
        if side not in workers:
            workers[side] = subprocess.Popen([*command, side], stdin=pipe, stdout=pipe, text=True)
        print(file=workers[side].stdin, flush=True)
        turns[side].append(json.loads(workers[side].stdout.readline()))
    for side, (first, *timed) in turns.items():
        workers[side].communicate()
        seconds, last = statistics.median(turn["seconds"] for turn in timed), timed[-1]
        speed = f"{seconds:.2f} s, {seconds / audio_seconds:.3f} of real time"
        yield f"{side}: {speed}, warm-up {first['seconds']:.1f} s, {last['gigabytes']:.2f} GB", last["texts"]
