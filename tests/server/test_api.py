"""The HTTP routes, through OpenAI's own client where it can send the request."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from jaxspeech.inference.subtitles import subtitles
from jaxspeech.inference.subtitles.cues import Style
from tests.inference import tones
from tests.inference.test_whisper import playing, scripted
from tests.server.serving import serving, until, wav

openai = pytest.importorskip("openai")
httpx = pytest.importorskip("httpx2")  # It comes with openai.

TRANSCRIPTIONS = "/v1/audio/transcriptions"


def clip(*words, pause=0.1):
    return wav(tones.say(words, [pause] * len(words))[0], tones.RATE)


def client(running, key="none"):
    own = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{running.url}/v1", api_key=key, max_retries=0, http_client=own)


def post(running, file=None, route=TRANSCRIPTIONS, **more):
    files = {"files": {"file": ("a.wav", file)}} if file is not None else {}
    return httpx.post(running.url + route, **files, **more, trust_env=False, timeout=None)


def raw_request(running, file, sent=None):
    """Opens a connection, and sends a request or only its first `sent` bytes."""
    request = httpx.Request("POST", running.url + TRANSCRIPTIONS, files={"file": ("a.wav", file)})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection(("127.0.0.1", running.port))
    connection.sendall(f"POST {TRANSCRIPTIONS} HTTP/1.1\r\n{head}\r\n".encode() + request.read()[:sent])
    return connection


@pytest.fixture(scope="module")
def running():
    with serving(tones.recognizer(), megabytes=4, seconds=400, requests=8) as running:
        yield running


@contextmanager
def held(running):
    """Stops the model at its next batch until the gate is set, and lists each batch's lengths in seconds."""
    pipeline, gate, batches = running.service.recognizer._pipeline, threading.Event(), []
    hear = pipeline.hear

    def waiting(parameters, tasks):
        batches.append([len(task.piece.samples) / tones.RATE for task in tasks])
        gate.wait()
        return hear(parameters, tasks)

    pipeline.hear = waiting
    try:
        yield gate, batches
    finally:
        gate.set()
        del pipeline.hear


def test_openais_client_gets_each_format(running):
    audio = clip("abc", "fed", pause=1.2)
    expected, ours = running.service.recognizer.transcribe([audio])[0], client(running)

    def ask(kind, **more):
        return ours.audio.transcriptions.create(
            model="whisper-1", file=("a.wav", audio), response_format=kind, **more
        )

    assert ask("json").text == ask("text").strip() == expected.text == "abc fed"
    assert [ask(kind) for kind in ("srt", "vtt")] == [
        subtitles(expected.words, kind, Style()) for kind in ("srt", "vtt")
    ]
    verbose = ask("verbose_json", timestamp_granularities=["word", "segment"])
    type(verbose).model_validate(verbose.to_dict())
    times = [(word.word, word.start, word.end) for word in expected.words]
    assert [(word.word, word.start, word.end) for word in verbose.words] == times
    assert [(segment.text, segment.start, segment.end) for segment in verbose.segments] == times
    assert verbose.duration == pytest.approx(3.0) and ask("verbose_json").words is None
    assert [event.type for event in ask("json", stream=True)] == [
        "transcript.text.delta",
        "transcript.text.done",
    ]
    assert [model.id for model in ours.models.list()] == ["mine"]


def test_whisper_takes_a_language_a_prompt_and_a_task_for_each_request():
    recognizer, scripts = scripted(), ["plain", "loop", "silence", "plain", "doubt", "plain"]
    clips = [wav(playing(script, 1.5 if index else 70), 16000) for index, script in enumerate(scripts)]
    with serving(recognizer) as running, ThreadPoolExecutor(6) as pool:
        audio = client(running).audio

        def ask(route, file, **more):
            return route.create(model="any", file=("a.wav", file), response_format="verbose_json", **more)

        found = list(pool.map(lambda file: ask(audio.transcriptions, file).text, clips))
        assert found == [each.text for each in recognizer.transcribe(clips)] and len(set(found)) > 3
        assert ask(audio.transcriptions, clips[3]).language == "german"
        assert ask(audio.transcriptions, clips[3], language="zh", prompt="abc").language == "chinese"
        assert ask(audio.translations, clips[3]).task == "translate"
        answer = post(running, clips[1], data={"prompt": "a" * 200, "response_format": "text"})
        assert (answer.headers["x-ignored-fields"], answer.headers["x-failed-seconds"]) == (
            "the start of prompt",
            "0.0-1.5",
        )
        for field in ({"language": "xx"}, {"extra_body": {"hotwords": "a" * 99}}):
            with pytest.raises(openai.BadRequestError, match=r"none of Whisper's|has room for"):
                ask(audio.transcriptions, clips[3], **field)
        with pytest.raises(
            openai.InternalServerError, match=r'\\?"a.wav\\?": the model.+s output is not finite'
        ):
            ask(audio.transcriptions, wav(playing("overflow"), 16000))


def test_callers_share_batches_but_not_hotwords(running):
    requests = [
        ("abc", ""),
        ("bad", ""),
        ("fad", ""),
        ("abcdef fedcba", "abcdeffedcba"),
        ("cab", ""),
        ("dab", ""),
    ]
    with held(running) as (gate, batches), ThreadPoolExecutor(6) as pool:
        answers = []
        for word, hotwords in requests:
            answers.append(
                pool.submit(
                    post, running, clip(*word.split()), data={"hotwords": hotwords} if hotwords else {}
                )
            )
            until(lambda: batches and len(running.service.shared.lanes[0]) == len(answers) - 1)
        gate.set()
        assert [each.result().json()["text"] for each in answers] == [
            "abc",
            "bad",
            "fad",
            "abcdeffedcba",
            "cab",
            "dab",
        ]
    assert list(map(len, batches)) == [1, 4, 1]
    assert (
        running.service.recognizer.transcribe([clip("abcdef", "fedcba")], hotwords=["abcdeffedcba"])[0].text
        == "abcdeffedcba"
    )


def test_a_short_recording_goes_before_the_waiting_pieces_of_a_long_one(running):
    long, lane = clip(*["abc", "fed"] * 100, pause=0.6), running.service.shared.lanes[0]
    with held(running) as (gate, batches), ThreadPoolExecutor(2) as pool:
        first = pool.submit(post, running, long)
        until(lambda: batches and len(batches[0]) + len(lane) == 4)
        second = pool.submit(post, running, clip("bad"))
        until(lambda: len(batches[0]) + len(lane) == 5)
        gate.set()
        assert first.result().json()["text"] == running.service.recognizer.transcribe([long])[0].text
    assert second.result().json()["text"] == "bad" and batches[1] == [0.4] and len(batches) > 6


def test_a_full_queue_refuses_at_once_and_a_caller_that_leaves_frees_its_place(running):
    with held(running) as (gate, batches):
        connections = [raw_request(running, clip("abc"))]
        until(lambda: batches)
        connections += [raw_request(running, clip("abc"), sent) for sent in [None] * 6 + [200]]
        until(lambda: running.service.open["requests"] == 8 and len(running.service.shared.lanes[0]) == 6)
        refused = post(running, clip("abc"))
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "overloaded")
        assert (
            refused.headers["retry-after"] and httpx.get(f"{running.url}/health", trust_env=False).is_success
        )
        for connection in connections:
            connection.close()
        until(lambda: not running.service.open["requests"])
        gate.set()
        assert post(running, clip("fed")).json()["text"] == "fed" and len(batches) == 2
    metrics = httpx.get(f"{running.url}/metrics", trust_env=False).text
    assert 'jaxspeech_requests_total{route="transcriptions",status="499"} 8.0' in metrics


@pytest.mark.parametrize(
    ("request_parts", "status", "message"),
    [
        ({"file": b"no audio"}, 400, 'audio "a.wav" cannot be read'),
        ({"file": b""}, 400, "the file is empty"),
        ({"file": b"#EXTM3U\n#EXTINF:1,\nother.wav\n"}, 400, "unknown format"),
        ({"file": wav(np.float32([np.nan] * 99), 8000)}, 400, "NaN"),
        ({"file": bytes(4_100_000)}, 413, "limit of 4 MB"),
        ({"file": wav(np.zeros(401_000, np.float32), 1000)}, 413, "limit of 400 s"),
        ({"files": {"file": (None, __file__)}}, 400, "not a path or a URL"),
        ({"json": {"file": __file__}}, 400, "multipart/form-data"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": b"xyz", "headers": {"content-type": "multipart/form-data; boundary=a"}}, 400, ""),
        ({"file": b"x", "data": {"response_format": "diarized_json"}}, 400, "is none of json, text"),
        ({"file": b"x", "data": {"timestamp_granularities[]": "letter"}}, 400, "word or segment"),
        ({"file": b"x", "data": {"hotwords": "a," * 1001}}, 400, "1000 hotwords"),
        ({"file": b"x", "route": "/v1/audio/translations"}, 400, "cannot translate"),
        ({"route": "/v1/audio/speech"}, 404, "Not Found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_openais_error_shape(running, request_parts, status, message):
    response = post(running, **request_parts)
    error = response.json()["error"]
    assert response.status_code == status and message in error["message"] and "/tmp" not in error["message"]
    assert error.keys() == {"message", "type", "param", "code"}


def test_a_body_of_unstated_size_is_cut_off_at_the_limit(running):
    head = b'--a\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=a"}
    assert post(running, content=iter([head, *[bytes(100_000)] * 41]), headers=headers).status_code == 413


def test_hotwords_never_name_a_file_and_fields_that_do_nothing_are_named(running, tmp_path):
    (tmp_path / "words.txt").write_text("fed")
    fields = {"hotwords": str(tmp_path / "words.txt"), "language": "en", "temperature": "0.0", "größe": "1"}
    response = post(running, clip("fad"), data=fields)
    assert response.json()["text"] == "fad" and response.headers["x-ignored-fields"] == "language, gr__e"


def test_a_failing_batch_fails_only_its_own_callers(running, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(running.service.recognizer._pipeline, "hear", lambda *_: 1 / 0)
        response = post(running, clip("abc"))
    assert response.status_code == 500 and "division" not in response.text
    assert post(running, clip("abc")).json()["text"] == "abc"


def test_the_key_a_stalled_upload_and_shutting_down(running):
    with serving(running.service.recognizer, key="sesame", idle_seconds=0.5) as own:
        with pytest.raises(openai.AuthenticationError):
            client(own, "wrong").audio.transcriptions.create(model="a", file=("a.wav", clip("abc")))
        statuses = [
            httpx.get(own.url + route, trust_env=False).status_code for route in ("/health", "/metrics")
        ]
        assert statuses == [200, 401]
        own.service.key = None
        with raw_request(own, clip("abc"), 200) as stalled:
            assert stalled.recv(12) == b"HTTP/1.1 408"
        with held(own) as (gate, batches), ThreadPoolExecutor(1) as pool:
            answer = pool.submit(post, own, clip("abc"))
            until(lambda: batches)
            own.server.should_exit = True
            until(own.service.closing.is_set)
            gate.set()
            assert answer.result().json()["text"] == "abc"


def test_callers_are_dealt_to_the_devices():
    words = ["abc", "fed", "bad", "cab"] * 2
    with (
        serving(tones.recognizer(devices=2)) as running,
        ThreadPoolExecutor(8) as pool,
        held(running) as (gate, batches),
    ):
        answers = [pool.submit(post, running, clip(word)) for word in words]
        until(lambda: len(batches) == 2 and [lane.callers for lane in running.service.shared.lanes] == [4, 4])
        gate.set()
        assert [each.result().json()["text"] for each in answers] == words
