"""Measures invented text and word times: on sounds without speech, and on clips joined with silences."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxspeech
from benchmarks.recordings import RATE, join
from benchmarks.whisper.scoring import error_rates
from jaxspeech.data.manifest import read_manifest

_SLACK_SECONDS = 0.1


def sounds(recognizer, rows, path):
    """Transcribes a minute of each."""
    times = np.arange(60 * RATE) / RATE

    def tone(hertz):
        return 0.3 * np.sin(2 * np.pi * np.cumsum(hertz + 0 * times) / RATE)

    made = {
        "silence": 0 * times,
        "white noise": 0.1 * np.random.default_rng(1).standard_normal(len(times)),
        "hum": sum(tone(50 * harmonic) / harmonic for harmonic in range(1, 8)),
        "a tone": tone(440),
        "beeps": tone(880) * (times % 1.5 < 0.3),
        "a scale": tone(262 * 2 ** (times // 0.5 % 13 / 12)),
    }
    print({name: recognizer.transcribe([samples], RATE)[0].text for name, samples in made.items()})


def gaps(recognizer, rows, path):
    """Joins clips for twenty minutes with gaps of up to 40 s. A word is scored with its nearest clip."""
    placed = join(rows, path, np.random.default_rng(0).uniform(0, 40, 1000), 20 * 60)
    texts, references = _by_clip(recognizer, path, placed), [row.text for row, *_ in placed]
    alone = [each.text for each in recognizer.transcribe(row.clip for row, *_ in placed)]
    print(
        f"{len(placed)} clips joined: {error_rates(references, texts)}",
        f"alone: {error_rates(references, alone)}",
        sep="\n",
    )


def digits(recognizer, rows, path):
    """Joins shuffled one-word clips, with 0.1 to 1 s of silence after each."""
    generator = np.random.default_rng(0)
    chosen = [rows[index] for index in generator.permutation(len(rows))[:250]]
    placed = join(chosen, path, generator.uniform(0.1, 1, len(chosen)))
    print(error_rates([row.text for row in chosen], _by_clip(recognizer, path, placed)))
    aligned = recognizer.align(path, " ".join(row.text for row in chosen)).words
    own = sum(_is_inside(word, *times) for word, (_, *times) in zip(aligned, placed, strict=True))
    print(f"aligned: {own} of {len(aligned)} words lie in their own clip")


def _by_clip(recognizer, path, placed):
    """Prints how many words lie within one clip, and returns the text of the words nearest to each."""
    (transcript,), texts, inside = recognizer.transcribe([path]), [[] for _ in placed], 0
    for word in transcript.words:
        middle = (word.start + word.end) / 2
        nearest = np.argmin([max(start - middle, middle - end) for _, start, end in placed])
        texts[nearest].append(word.word)
        inside += _is_inside(word, *placed[nearest][1:])
    failed = sum(notice.kind == "failed" for notice in transcript.notices)
    print(
        f"transcribed: {inside} of {len(transcript.words)} words lie within a clip; {failed} windows failed"
    )
    return list(map(" ".join, texts))


def _is_inside(word, start, end):
    return start - _SLACK_SECONDS <= word.start and word.end <= end + _SLACK_SECONDS


def main():
    measures = {measure.__name__: measure for measure in (sounds, gaps, digits)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whisper.recordings", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument("--sequential", action="store_true")
    options = parser.parse_args()
    recognizer = jaxspeech.load(options.model, language="en", sequential=options.sequential)
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](recognizer, read_manifest(options.data).utterances, Path(folder) / "a.flac")


if __name__ == "__main__":
    main()
