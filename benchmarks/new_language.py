"""Writes the synthetic Russian corpus of docs/new_language.md: `python -m benchmarks.new_language FOLDER`.

espeak-ng speaks it. One row is in English and one has digits, as happens in real corpora.
"""

import argparse
import csv
import random
from pathlib import Path

from benchmarks.espeak import VOICES, speak
from benchmarks.russian_sentences import sentences

_ODD_ROWS = {100: "The quick test of that data.", 200: "Иван купил 25 книг."}


def write_corpus(folder: Path, rows: int, seed: int) -> Path:
    generator = random.Random(seed)
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    with (path := folder / "russian.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text", "speaker"])
        for number, sentence in enumerate(sentences(rows, generator)):
            text, voice = _ODD_ROWS.get(number, sentence), VOICES[number % len(VOICES)]
            speed, pitch = generator.randint(115, 155), generator.randint(35, 65)
            audio = f"audio/{number:05}.wav"
            speak(text, folder / audio, f"ru+{voice}", speed, pitch)
            table.writerow([audio, text, voice])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        path = write_corpus(options.folder, options.rows, options.seed)
    except FileNotFoundError:
        parser.error("espeak-ng is not installed")
    print(f"Wrote {options.rows} rows of synthetic speech to {path}")


if __name__ == "__main__":
    main()
