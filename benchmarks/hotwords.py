"""Measures how much a list of hotwords helps a model. docs/results.md has the commands."""

import argparse
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import jaxspeech
from benchmarks.espeak import VOICES, speak
from jaxspeech.data.manifest import read_manifest
from jaxspeech.text.hotwords import read_hotwords
from jaxspeech.text.scoring import score as error_rates
from jaxspeech.text.scripts import join_words, split_words

_CHARACTERS = 600
_NAMES = 100
_HELD_OUT_VOICES = {"valid": VOICES[-8:-4], "test": VOICES[-4:]}


def _vocabulary() -> tuple[dict[str, float], list[str]]:
    """Returns jieba's words with their sampling weights, and its names, in the commonest characters."""
    entries = [line.split() for line in (files("jieba") / "dict.txt").read_text("utf-8").splitlines()]
    uses = Counter[str]()
    for word, count, _ in entries:
        uses.update(dict.fromkeys(word, int(count)))
    common = {character for character, _ in uses.most_common(_CHARACTERS)}
    entries = [entry for entry in entries if common.issuperset(entry[0]) and len(entry[0]) <= 4]
    words = {word: int(count) ** 0.75 for word, count, part in entries if part != "nr"}
    return words, [word for word, _, part in entries if part == "nr" and len(word) == 3]


def corpus(options: argparse.Namespace) -> None:
    """Writes synthetic Mandarin: random words, and in two held-out rows of three a name new to training.

    Each held-out split has its own voices, and its own list of names in `SPLIT.txt`.
    """
    generator, (words, names) = random.Random(0), _vocabulary()
    drawn = iter(generator.choices(list(words), list(words.values()), k=7 * (options.rows + 6 * _NAMES)))

    def sentence(name: str = "") -> str:
        parts = [next(drawn) for _ in range(generator.randint(3, 7))]
        parts.insert(generator.randint(0, len(parts)), name)
        return "".join(parts)

    texts = {"train": [sentence() for _ in range(options.rows)]}
    heard = " ".join(texts["train"])
    new = generator.sample([name for name in names if name not in heard], 2 * _NAMES)
    (options.folder / "audio").mkdir(parents=True, exist_ok=True)
    for split, listed in {"valid": new[:_NAMES], "test": new[_NAMES:]}.items():
        texts[split] = [sentence(name) for name in [*listed, *listed, *[""] * _NAMES]]
        (options.folder / f"{split}.txt").write_text("\n".join(listed) + "\n", "utf-8")

    with ThreadPoolExecutor() as pool:
        spoken = []
        for split, lines in texts.items():
            with (options.folder / f"{split}.jsonl").open("w", encoding="utf-8") as manifest:
                for number, text in enumerate(lines):
                    voice = generator.choice(_HELD_OUT_VOICES.get(split, VOICES[:-8]))
                    row = {"audio": f"audio/{split}-{number}.wav", "text": text, "speaker": voice}
                    print(json.dumps(row, ensure_ascii=False), file=manifest)
                    style = f"cmn-latn-pinyin+{voice}", generator.randint(220, 280), generator.randint(35, 65)
                    spoken.append(pool.submit(speak, text, options.folder / row["audio"], *style))
        for each in spoken:
            each.result()


def _occurrences(hotwords: list[str], text: str) -> Counter[str]:
    words, phrases = split_words(text), {tuple(split_words(hotword)) for hotword in hotwords}
    spans = (
        tuple(words[at : at + size]) for size in set(map(len, phrases)) for at in range(len(words) - size + 1)
    )
    return Counter(join_words(span) for span in spans if span in phrases)


def score(options: argparse.Namespace) -> None:
    """Transcribes without a list, and then with one list for all utterances, spoken in them or not."""
    hotwords, rows = read_hotwords(options.hotwords), read_manifest(options.data).utterances
    spoken = [_occurrences(hotwords, row.text) for row in rows]
    for listed in ([], hotwords):
        transcripts = jaxspeech.load(options.model, hotwords=listed).transcribe([row.audio for row in rows])
        texts = [transcript.text for transcript in transcripts]
        written = [_occurrences(hotwords, text) for text in texts]
        found = sum((said & wrote).total() for said, wrote in zip(spoken, written, strict=True))
        print(
            f"{len(listed)} hotwords: {found} of {sum(map(Counter.total, spoken))} found, "
            f"{sum(map(Counter.total, written)) - found} false ones, "
            f"WER {error_rates([row.text for row in rows], texts).wer:.2f}%"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hotwords", description=__doc__)
    commands = parser.add_subparsers(required=True)
    writing, scoring = commands.add_parser("corpus"), commands.add_parser("score")
    writing.set_defaults(run=corpus)
    writing.add_argument("folder", type=Path)
    writing.add_argument("--rows", type=int, default=12000, help="training utterances")
    scoring.set_defaults(run=score)
    scoring.add_argument("model")
    scoring.add_argument("data", type=Path)
    scoring.add_argument("hotwords", help="a file or a list, as for --hotwords")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
