"""Live speech, from standard input and over a WebSocket."""

import io
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr

from jaxspeech import Recognizer, read_audio
from jaxspeech.core.policy import Precision
from jaxspeech.data.endpoints import Endpointer
from jaxspeech.inference.live import Listener, live_results
from tests.inference.test_whisper import scripted
from tests.models.chunked import chunked_bundle
from tests.server.serving import serving, until
from tests.training.runs import finish, run, start

connect = pytest.importorskip("websockets.sync.client").connect

END = json.dumps({"type": "end"})


@pytest.fixture(scope="module")
def talks(speech):
    """Four speakers each say two digits, with a second of faint hiss around each."""
    generator, talks = np.random.default_rng(0), []
    for speaker in sorted((speech / "fsdd/audio").iterdir())[:4]:
        first, second = (read_audio(path, 16000) for path in sorted(speaker.iterdir())[::200][:2])
        samples = np.concatenate([quiet := np.zeros(16000, np.float32), first, quiet, second, quiet])
        samples += 2e-4 * generator.standard_normal(len(samples), np.float32)
        talks.append(
            SimpleNamespace(
                samples=samples, ends=np.cumsum([16000 + len(first), 16000 + len(second)]) / 16000
            )
        )
    return talks


@pytest.fixture(scope="module")
def streaming():
    return Recognizer(chunked_bundle("conformer"), Precision())


def pcm(samples):
    return (32767 * samples).astype("<i2").tobytes()


def alone(recognizer, data, rate=16000):
    return [
        json.loads(json.dumps(each.as_json())) for each in live_results(recognizer, Listener(rate), [data])
    ]


def finals(events):
    return [(each["text"], each["start"], each["end"]) for each in events if each["type"] == "final"]


def converse(port, messages, query="", **more):
    with connect(f"ws://127.0.0.1:{port}/v1/audio/live{query}", proxy=None, max_queue=None, **more) as socket:
        events = [json.loads(socket.recv())]
        for message in messages if events[0]["type"] == "ready" else ():
            socket.send(message)
        while events[-1]["type"] not in ("done", "error"):
            events.append(json.loads(socket.recv()))
    return events


def utterances(samples, size):
    endpointer, found = Endpointer(), {}
    for at in range(0, len(samples), size):
        for stretch in endpointer.feed(samples[at : at + size], at + size >= len(samples)):
            found[stretch.began] = found.get(stretch.began, 0) + len(stretch.samples)
    return [(began, began + length / 16000) for began, length in found.items()]


def test_utterances_hold_the_words_and_end_soon_after_them_however_the_audio_is_cut(talks):
    for talk in talks:
        found = utterances(talk.samples, 10**6)
        assert found == utterances(talk.samples, 777) and len(found) == 2
        assert found[0][0] < 1 and found[1][0] < talk.ends[0] + 1
        assert all(0 < end - spoken < 0.75 for (_, end), spoken in zip(found, talk.ends, strict=True))


def test_a_word_that_starts_at_the_first_sample_is_heard(speech):
    clips = sorted(speech.glob("fsdd/audio/*/*.flac"))[::25]
    assert [path.name for path in clips if not utterances(read_audio(path, 16000), 4000)] == []


def test_steady_noise_does_not_hold_an_utterance_open_and_endless_speech_is_cut(talks):
    hiss = 0.1 * np.random.default_rng(0).standard_normal(16000 * 8, np.float32)
    assert all(end < 1.1 for _, end in utterances(hiss, 4000))
    assert all(end < 5 for _, end in utterances(np.pad(hiss, (16000, 0)), 4000))
    word = talks[0].samples[16000 : round(16000 * talks[0].ends[0])]
    found = utterances(np.resize(word, 16000 * 40), 4000)
    assert len(found) > 1 and max(end - began for began, end in found) <= 30.1


@pytest.mark.slow
def test_streams_side_by_side_get_what_each_gets_alone(talks, streaming):
    sounds = [(pcm(talk.samples), 16000) for talk in talks[:3]]
    sounds.append((pcm(soxr.resample(talks[3].samples, 16000, 8000)), 8000))

    def stream(sound):
        pieces = [sound[0][at : at + 3001] for at in range(0, len(sound[0]), 3001)]
        return converse(running.port, [*pieces, END], f"?sample_rate={sound[1]}")

    with serving(streaming) as running, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(stream, sounds))
        batches = running.service.metrics.registry.get_sample_value
        assert batches("jaxspeech_batch_size_sum") > batches("jaxspeech_batch_size_count")
    for events, sound in zip(together, sounds, strict=True):
        assert finals(events) == finals(alone(streaming, *sound)) and len(finals(events)) == 2
        assert {each["type"] for each in events} == {"ready", "partial", "final", "done"}


def test_a_model_that_cannot_stream_gives_whole_utterances_and_the_last_survives_shutdown(talks):
    talk = talks[0].samples[: round(16000 * talks[0].ends[1])].copy()
    for part in np.split(talk, [round(16000 * talks[0].ends[0])]):
        part *= 0.1 / abs(part).max()  # The peak picks the model's script.
    with serving(recognizer := scripted(), key="sesame", streams=1) as running:
        assert converse(running.port, [])[0]["error"]["code"] == "invalid_api_key"
        key = {"subprotocols": ["jaxspeech", "key.sesame"]}
        for query, messages in {
            "?sample_rate=3": [],
            "?rate=8000": [],
            "?language=xx": [],
            "": ["hello"],
        }.items():
            assert (
                converse(running.port, messages, query, **key)[-1]["error"]["type"] == "invalid_request_error"
            )
        until(lambda: not running.service.open["streams"])
        with connect(f"ws://127.0.0.1:{running.port}/v1/audio/live", proxy=None, **key) as socket:
            assert json.loads(socket.recv()) == {"type": "ready", "partials": False, "ignored": []}
            assert converse(running.port, [], **key)[0]["error"]["code"] == "overloaded"
            socket.send(pcm(talk))
            events = [json.loads(socket.recv())]
            running.server.should_exit = True
            events += map(json.loads, socket)
    assert events == [*alone(recognizer, pcm(talk)), {"type": "done", "seconds": round(len(talk) / 16000, 3)}]
    assert [text for text, _, _ in finals(events)] == ["a b", "a b"]


def test_the_command_reads_wav_or_raw_pcm(talks, streaming, monkeypatch):
    def live(data, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        return run("transcribe", "--live", "-", *flags)

    monkeypatch.setattr("jaxspeech.cli.live.open_recognizer", lambda _: streaming)
    expected = finals(alone(streaming, data := pcm(talks[0].samples)))
    soundfile.write(
        stereo := io.BytesIO(), np.frombuffer(data, "<i2")[:, None].repeat(2, 1), 16000, format="WAV"
    )
    assert live(data, "--sample-rate", 16000).out.splitlines() == [text for text, _, _ in expected]
    assert finals(map(json.loads, live(stereo.getvalue(), "--format", "jsonl").out.splitlines())) == expected
    for result, message in [
        (live(data), "give --sample-rate"),
        (live(b"RIFF"), "not plain PCM WAV"),
        (live(data, "--format", "srt"), "text or jsonl"),
        (run("transcribe", "a.wav", "--end-pause", 1), "--end-pause needs --live"),
    ]:
        assert result.status == 1 and message in result.err


@pytest.mark.long
def test_the_serve_command_finishes_a_stream_on_sigterm(talks, streaming, tmp_path):
    chunked_bundle("conformer").save(tmp_path / "model")
    process = start("serve", "--model", tmp_path / "model", "--port", 0, "--max-streams", 1)
    address = next(line for line in process.stderr if "serving" in line).split("http://")[1].strip()
    data = pcm(talks[0].samples[: round(16000 * talks[0].ends[0])])
    with connect(f"ws://{address}/audio/live", proxy=None) as socket:
        socket.send(data)
        events = [json.loads(socket.recv()) for _ in range(2)]
        process.send_signal(signal.SIGTERM)
        events += map(json.loads, socket)
    assert finals(events) == finals(alone(streaming, data)) and finish(process).status == 0
    assert address.startswith("127.0.0.1:")
