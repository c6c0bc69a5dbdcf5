"""Measures `jaxspeech serve` against the same model in Python. docs/results.md has the commands."""

import argparse
import asyncio
import io
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import numpy as np
import openai
import psutil
import soundfile
import websockets

import jaxspeech
from jaxspeech.data.manifest import read_manifest

_RATE, _CALLERS, _STREAMS, _PIECE_SECONDS = 16000, 16, 8, 0.1


@contextmanager
def _served(model: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "jaxspeech", "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("serving"))
            yield int(ready.rpartition(":")[2].partition("/")[0]), psutil.Process(server.pid)
        finally:
            server.terminate()
            print(f"the server ended with: {server.communicate()[1].strip()}; status {server.returncode}")


def _client(port: int) -> openai.AsyncOpenAI:
    own = openai.DefaultAsyncHttpxClient(trust_env=False)
    return openai.AsyncOpenAI(
        base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0, http_client=own
    )


async def _ask(client: openai.AsyncOpenAI, file: bytes) -> str:
    return (await client.audio.transcriptions.create(model="-", file=("clip", file))).text


async def _shared_out(function, items: list) -> list:
    """Has each of the callers take the next item as soon as it has finished its last."""
    queue, results = iter(enumerate(items)), {}

    async def caller() -> None:
        for index, item in queue:
            results[index] = await function(item)

    await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return [results[index] for index in range(len(items))]


def _wav(samples: np.ndarray) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, _RATE, format="WAV")
    return file.getvalue()


async def speed(recognizer: jaxspeech.Recognizer, files: list[bytes], port: int, _: psutil.Process) -> None:
    """The sides take turns, and the first turn of each compiles."""
    client, turns = _client(port), []
    for _ in range(4):
        began, expected = time.perf_counter(), [each.text for each in recognizer.transcribe(files)]
        between, found = time.perf_counter(), await _shared_out(lambda file: _ask(client, file), files)
        turns.append((between - began, time.perf_counter() - between))
        same = sum(one == other for one, other in zip(found, expected, strict=True))
        print(
            f"offline {turns[-1][0]:.1f} s, served {turns[-1][1]:.1f} s, {same} of {len(files)} texts equal"
        )
    print(
        f"throughput: {statistics.median(offline / served for offline, served in turns[1:]):.0%} of offline"
    )

    samples = np.concatenate([jaxspeech.read_audio(file, _RATE) for file in files])
    lone, pairs = _wav(samples[: 5 * _RATE]), []
    for _ in range(21):
        began, _ = time.perf_counter(), recognizer.transcribe([lone])
        between, _ = time.perf_counter(), await _ask(client, lone)
        pairs.append((between - began, time.perf_counter() - between))
    direct, more = 1000 * np.median([(one, other - one) for one, other in pairs[1:]], axis=0)
    print(f"a lone 5 s request: {direct:.0f} ms in Python, and {more:.0f} ms more when served")


async def beside(_: jaxspeech.Recognizer, files: list[bytes], port: int, __: psutil.Process) -> None:
    """Sends short requests one after another while a long one runs. The first round compiles."""
    client, samples = _client(port), np.concatenate([jaxspeech.read_audio(file, _RATE) for file in files])
    for part in (samples[: 90 * _RATE], samples):
        long, began, waits = asyncio.create_task(_ask(client, _wav(part))), time.perf_counter(), []
        while not long.done():
            await asyncio.sleep(1)
            asked, _ = time.perf_counter(), await _ask(client, files[0])
            waits.append(time.perf_counter() - asked)
    took = time.perf_counter() - began
    print(
        f"{len(samples) / _RATE:.0f} s of audio took {took:.0f} s, and a short one at most {max(waits):.1f} s"
    )


async def endurance(
    recognizer: jaxspeech.Recognizer, files: list[bytes], port: int, server: psutil.Process
) -> None:
    client, generator = _client(port), random.Random(0)
    expected = dict(zip(files, (each.text for each in recognizer.transcribe(files)), strict=True))

    async def request(kind: str) -> str:
        file = generator.choice(files)
        if kind == "good":
            return "good" if await _ask(client, file) == expected[file] else "WRONG TEXT"
        if kind == "bad":
            with suppress(openai.BadRequestError):
                await _ask(client, generator.choice([b"", generator.randbytes(9999), file[: len(file) // 2]]))
                return "BAD BUT ACCEPTED"
            return "bad and refused"
        whole = httpx2.Request(
            "POST", f"{client.base_url}audio/transcriptions", files={"file": ("clip", file)}
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in whole.headers.items())
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        body = whole.read()[: generator.choice([len(file) // 2, None])]
        writer.write(f"POST {whole.url.path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        await asyncio.sleep(0.05 * generator.random())
        writer.close()
        return "dropped"

    outcomes = Counter[str]()
    for _ in range(10):
        outcomes.update(
            await _shared_out(request, generator.choices(["good", "bad", "dropped"], [8, 1, 1], k=500))
        )
        held = f"{server.memory_info().rss / 1e6:.0f} MB, {server.num_fds()} open files"
        metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        shapes = re.search(r"^jaxspeech_batch_shapes (\d+)", metrics, re.MULTILINE)[1]
        print(f"after {outcomes.total()} requests: {held}, {shapes} shapes compiled", flush=True)
    print(dict(outcomes))


async def _speak(port: int, data: bytes, pace: float) -> list[tuple[str, float]]:
    """Sends each piece when its last sample would have been recorded. Returns the final texts, timed."""
    size, finals = 2 * round(_PIECE_SECONDS * _RATE), []
    async with websockets.connect(f"ws://127.0.0.1:{port}/v1/audio/live", proxy=None) as socket:
        await socket.recv()
        began = time.perf_counter()

        async def send() -> None:
            for number, at in enumerate(range(0, len(data), size), 1):
                await asyncio.sleep(began + number * _PIECE_SECONDS * pace - time.perf_counter())
                await socket.send(data[at : at + size])
            await socket.send(json.dumps({"type": "end"}))

        sending = asyncio.create_task(send())
        async for message in socket:
            if (event := json.loads(message))["type"] == "final":
                finals.append((event["text"], time.perf_counter() - began))
        await sending
    return finals


async def live(_: jaxspeech.Recognizer, files: list[bytes], port: int, __: psutil.Process) -> None:
    """Each stream is 12 clips, with 1.5 s of faint hiss around each. A clip's end counts as its speech's."""
    generator, talks, ends = np.random.default_rng(0), [], []
    for _ in range(_STREAMS):
        clips = [jaxspeech.read_audio(files[index], _RATE) for index in generator.choice(len(files), 12)]
        parts = [np.pad(clip, (3 * _RATE // 2, 0)) for clip in clips]
        samples = np.pad(np.concatenate(parts), (0, 3 * _RATE // 2))
        talks.append(
            (32767 * samples + generator.normal(0, 6, len(samples)))
            .clip(-32767, 32767)
            .astype("<i2")
            .tobytes()
        )
        ends.append(np.cumsum(list(map(len, parts))) / _RATE)
    alone = [await _speak(port, talk, 0) for talk in talks]
    together = await asyncio.gather(*(_speak(port, talk, 1) for talk in talks))
    same = sum(
        [text for text, _ in one] == [text for text, _ in other]
        for one, other in zip(alone, together, strict=True)
    )
    delays = [
        when - own[max(own.searchsorted(when) - 1, 0)]
        for own, finals in zip(ends, together, strict=True)
        for _, when in finals
    ]
    print(f"{same} of {_STREAMS} streams get the texts that they get alone, such as {alone[0][0][0]!r}")
    count = len(list(itertools.chain(*ends)))
    print(
        f"{len(delays)} finals for {count} clips, {np.median(delays):.2f} s late, at most {max(delays):.2f}"
    )


def main() -> None:
    measures = {each.__name__: each for each in (speed, beside, endurance, live)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a manifest of whole files")
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--clips", type=int, help="use only the first so many")
    options = parser.parse_args()
    files = [row.audio.read_bytes() for row in read_manifest(options.data).utterances[: options.clips]]
    with _served(options.model) as (port, server):
        recognizer = jaxspeech.load(options.model)
        for name in options.measures:
            asyncio.run(measures[name](recognizer, files, port, server))


if __name__ == "__main__":
    main()
