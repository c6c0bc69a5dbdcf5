"""Scores models on a data set, clean and with noise from a folder at a fixed signal-to-noise ratio."""

import argparse
from pathlib import Path

import numpy as np

import jaxspeech
from jaxspeech.data.manifest import read_manifest

_RATE = 16000


def noisy(clean: np.ndarray, noise: np.ndarray, snr_db: float, random: np.random.Generator) -> np.ndarray:
    """Mixes by the definition, and not with the training code, whose mistakes would otherwise cancel."""
    stretch = np.take(noise, random.integers(len(noise)) + np.arange(len(clean)), mode="wrap")
    return clean + stretch * (clean.std() / stretch.std() * 10 ** (-snr_db / 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("noise", type=Path, help="a folder of recordings, each mixed with every utterance")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--snr-db", type=float, default=10)
    options = parser.parse_args()
    rows, random = read_manifest(options.data, use="test").utterances, np.random.default_rng(0)
    conditions = {"clean": (clean := [jaxspeech.read_audio(row.clip, _RATE) for row in rows])}
    for path in sorted(options.noise.iterdir()):
        noise = jaxspeech.read_audio(path, _RATE)
        conditions[path.stem] = [noisy(clip, noise, options.snr_db, random) for clip in clean]
    for model in options.models:
        recognizer, rates = jaxspeech.load(model), {}
        for name, clips in conditions.items():
            mixed = [
                {"audio": clip, "sample_rate": _RATE, "text": row.text}
                for clip, row in zip(clips, rows, strict=True)
            ]
            rates[name] = jaxspeech.evaluate(recognizer, mixed).wer
        rates["all noises"] = np.mean([rate for name, rate in rates.items() if name != "clean"])
        print(f"{model}: WER", ", ".join(f"{name} {rate:.2f}%" for name, rate in rates.items()))


if __name__ == "__main__":
    main()
