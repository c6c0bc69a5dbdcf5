"""Counts the clips whose greedy tokens equal those of transformers, which takes each alone in float32."""

import argparse
from pathlib import Path

import jax
import torch
import transformers

from benchmarks.turns import RATE, read_rows
from benchmarks.whisper.scoring import error_rates
from jaxspeech import Padded
from jaxspeech.core.policy import Precision
from jaxspeech.inference.windows.options import WindowOptions, window_search
from jaxspeech.io.hub import resolve_model
from jaxspeech.models.zoo import Bundle, open_model


def _theirs(name, clips):
    folder = resolve_model(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    settings = {"language": "en"} if model.generation_config.is_multilingual else {}
    for clip in clips:
        features = extractor(clip, sampling_rate=RATE, return_tensors="pt").input_features
        yield model.generate(features, **settings)[0].tolist()


def _ours(bundle, precision, rows, clips):
    config = window_search(bundle, None, None, [], WindowOptions(language="en")).config
    structure = Bundle(bundle.family, config, bundle.tokenizer, {}).structure(Precision.parse(precision))
    decode = jax.jit(lambda parameters, audio: structure.bind(parameters).decode(audio).tokens)
    for first in range(0, len(clips), rows):
        tokens = decode(bundle.parameters, Padded.from_rows(clips[first : first + rows], 30 * RATE))
        yield from (
            row[:size] for row, size in zip(tokens.values.tolist(), tokens.lengths.tolist(), strict=True)
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whisper.agreement", description=__doc__)
    parser.add_argument("data", type=Path, help="a JSONL manifest of 16 kHz English audio")
    parser.add_argument("--model", default="whisper-tiny")
    parser.add_argument("--every", type=int, default=1, help="take only every so many clips")
    parser.add_argument(
        "--runs", nargs="+", default=["f32:5", "f32:1", "bf16:5", "f16:5"], help="PRECISION:ROWS"
    )
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    clips, references = (each[:: options.every] for each in read_rows(options.data))
    expected, bundle = list(_theirs(options.model, clips)), open_model(options.model)
    for run in options.runs:
        precision, rows = run.split(":")
        found = list(_ours(bundle, precision, int(rows), clips))
        same, texts = sum(map(list.__eq__, found, expected)), map(bundle.tokenizer.decode, found)
        print(f"{run}: {same} of {len(clips)} equal; {error_rates(references, list(texts))}", flush=True)


if __name__ == "__main__":
    main()
