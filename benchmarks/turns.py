"""Lets toolkits take turns at the same work, each in a process of its own."""

import json
import resource
import select
import signal
import statistics
import subprocess
import sys
import time

import soundfile

RATE = 16000
# A shared machine's speed drifts by a third within a minute, so the sides alternate far more often than that.
_SLICE_SECONDS = 0.5


def read_rows(manifest):
    """Reads waveforms and texts without jaxspeech, whose imports would add to a peer's memory."""
    rows = list(map(json.loads, manifest.read_text().splitlines()))
    clips = [soundfile.read(manifest.parent / row["audio"], dtype="float32")[0] for row in rows]
    return clips, [row["text"] for row in rows]


def serve(transcribe, clips, warm_up):
    """Transcribes `warm_up` for the first line of standard input, and `clips` for each later one."""
    for turn, _ in enumerate(sys.stdin):
        texts, peak = (
            transcribe(clips if turn else warm_up),
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        print(json.dumps({"gigabytes": peak * 1024 / 1e9, "texts": texts}), flush=True)


def take_turns(module, sides, count, audio_seconds):
    """Runs `module --serve SIDE` for each side. Yields a line on its speed and memory, and its texts."""
    command, pipe = [sys.executable, "-m", module, *sys.argv[1:], "--serve"], subprocess.PIPE
    workers = {side: subprocess.Popen([*command, side], stdin=pipe, stdout=pipe, text=True) for side in sides}
    try:
        first, *timed = (_turn(workers) for _ in range(1 + count))
    finally:
        for worker in workers.values():
            worker.kill()
    for side in sides:
        seconds, last = statistics.median(turn[side]["seconds"] for turn in timed), timed[-1][side]
        speed = f"{seconds:.2f} s, {seconds / audio_seconds:.3f} of real time"
        yield (
            f"{side}: {speed}, start-up {first[side]['seconds']:.1f} s, {last['gigabytes']:.2f} GB",
            last["texts"],
        )


def _turn(workers):
    """Has every worker do its work once. Only one runs at a time, and its slices of time are added up."""
    seconds, results = dict.fromkeys(workers, 0.0), {}
    for worker in workers.values():
        worker.send_signal(signal.SIGSTOP)
        print(file=worker.stdin, flush=True)
    while waiting := [side for side in workers if side not in results]:
        for side in waiting:
            worker, began = workers[side], time.perf_counter()
            worker.send_signal(signal.SIGCONT)
            is_done, *_ = select.select([worker.stdout], [], [], _SLICE_SECONDS)
            seconds[side] += time.perf_counter() - began
            if is_done:  # The line may be only partly written, so it is read before the worker is stopped.
                results[side] = json.loads(worker.stdout.readline()) | {"seconds": seconds[side]}
            worker.send_signal(signal.SIGSTOP)
    return results
