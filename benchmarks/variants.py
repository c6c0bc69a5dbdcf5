"""Measures what each Paraformer variant is for, on trained weights. docs/results.md has the commands."""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

import jaxspeech
from jaxspeech.data.audio import read_audio
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.utterance import Utterance

_RATE = 16000
_JOINED = {"train": 1500, "valid": 100, "test": 100}
_PIECE_SECONDS = (0.01, 0.137, 0.6, 5.0)


def join(options: argparse.Namespace) -> None:
    """3 to 7 of one speaker's clips, end to end. A word's times are those of its clip."""
    train, test = (read_manifest(options.clips / f"{name}.jsonl").utterances for name in ("train", "test"))
    splits = {
        "train": [clip for index, clip in enumerate(train) if index % 10],
        "valid": train[::10],
        "test": test,
    }
    splits["train"] = [
        clip for index, clip in enumerate(splits["train"]) if clip.text not in options.thin or index % 41 == 0
    ]
    generator = np.random.default_rng(0)
    options.output.mkdir(parents=True, exist_ok=True)
    for split, clips in splits.items():
        by_speaker = defaultdict(list)
        for clip in clips:
            by_speaker[clip.speaker].append((clip.text, read_audio(clip.audio, _RATE)))
        with (options.output / f"{split}.jsonl").open("w") as file:
            for number in range(_JOINED[split]):
                own = list(by_speaker.values())[number % len(by_speaker)]
                words, parts = zip(
                    *(own[index] for index in generator.choice(len(own), generator.integers(3, 8))),
                    strict=True,
                )
                soundfile.write(
                    options.output / (name := f"{split}-{number}.flac"), np.concatenate(parts), _RATE
                )
                edges = (np.cumsum([0, *map(len, parts)]) / _RATE).tolist()
                print(json.dumps({"audio": name, "text": " ".join(words), "edges": edges}), file=file)


def _matches(utterance: Utterance, transcript: jaxspeech.Transcript) -> Iterator[tuple[int, jaxspeech.Word]]:
    """The words that were recognised, with their places in the reference."""
    for block in Levenshtein.editops(
        utterance.text.split(), [word.word for word in transcript.words]
    ).as_matching_blocks():
        yield from enumerate(transcript.words[block.b : block.b + block.size], block.a)


def times(options: argparse.Namespace) -> None:
    utterances = read_manifest(options.data).utterances
    edges = [json.loads(line)["edges"] for line in options.data.read_text().splitlines()]
    transcripts = jaxspeech.load(options.model).transcribe([utterance.audio for utterance in utterances])
    errors = 1000 * np.array(
        [
            (word.start - own[place], word.end - own[place + 1])
            for utterance, own, transcript in zip(utterances, edges, transcripts, strict=True)
            for place, word in _matches(utterance, transcript)
        ]
    )
    starts, ends = abs(errors).mean(axis=0)
    print(f"{len(errors)} of {sum(len(own) - 1 for own in edges)} words were recognised")
    print(f"mean error {abs(errors).mean():.0f} ms: starts {starts:.0f} ms, ends {ends:.0f} ms")
    print(f"the median start is {np.median(errors[:, 0]):.0f} ms late")


def streaming(options: argparse.Namespace) -> None:
    recognizer = jaxspeech.load(options.model)
    clips = [read_audio(row.audio, _RATE) for row in read_manifest(options.data).utterances]
    offline, steps = recognizer.transcribe(clips, _RATE), []
    for seconds in _PIECE_SECONDS:
        same, size = 0, round(seconds * _RATE)
        for clip, expected in zip(clips, offline, strict=True):
            stream = recognizer.stream(_RATE)
            for start in range(0, len(clip), size):
                stream.feed(clip[start : start + size])
            same += stream.finish().text == expected.text
            steps.append(stream.step_seconds)
        print(f"pieces of {seconds} s: {same} of {len(clips)} texts equal the offline ones")
    print(
        f"latency: {stream.latency_seconds:.3f} s, "
        f"then {1000 * statistics.median(steps):.1f} ms to compute a step"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.variants", description=__doc__)
    commands = parser.add_subparsers(required=True)
    scored = ("model", "data")
    for run, names in {
        join: ("clips", "output"),
        times: scored,
        streaming: scored,
    }.items():
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        for name in names:
            command.add_argument(name, type=Path)
    commands.choices["join"].add_argument(
        "--thin", nargs="+", default=[], help="words to keep few training clips of"
    )
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
