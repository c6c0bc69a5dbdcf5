"""Times Parakeet from waveforms to text against transformers, each side in a process of its own.

The clips are a data set's utterances joined end to end, and cut to lengths spread evenly from 3 to 15 s.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.turns import RATE, read_rows, serve, take_turns

SIDES = ("jaxspeech:f32", "jaxspeech:bf16", "transformers:f32", "transformers:bf16")


def _clips(manifest, count):
    speech = np.concatenate(read_rows(manifest)[0])
    sizes = np.random.default_rng(0).permutation(RATE * (3 + 12 * (np.arange(count) + 0.5) / count))
    return np.split(speech, sizes.astype(int).cumsum())[:count]


def _jaxspeech(options, precision):
    import jaxspeech

    recognizer = jaxspeech.load(options.model, precision)
    return lambda clips: [each.text for each in recognizer.transcribe(clips, RATE)]


def _transformers(options, precision):
    import torch
    import transformers

    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[precision]
    (architecture,) = transformers.AutoConfig.from_pretrained(options.model).architectures
    model = getattr(transformers, architecture).from_pretrained(options.model, dtype=dtype).eval()
    processor = transformers.AutoProcessor.from_pretrained(options.model)

    @torch.inference_mode()
    def transcribe(clips):
        order, texts = sorted(range(len(clips)), key=lambda index: len(clips[index])), {}
        for first in range(0, len(order), options.peer_rows):
            chosen = order[first : first + options.peer_rows]
            inputs = processor([clips[index] for index in chosen], sampling_rate=RATE, return_tensors="pt")
            # transformers' TDT search can repeat a label on one frame, so it gets two steps a frame.
            limit = {} if "CTC" in architecture else {"max_new_tokens": inputs.input_features.shape[1] // 4}
            output = model.generate(**inputs.to(dtype=dtype), **limit)
            decoded = processor.batch_decode(getattr(output, "sequences", output), skip_special_tokens=True)
            texts.update(zip(chosen, decoded, strict=True))
        return [texts[index] for index in range(len(clips))]

    return transcribe


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parakeet", description=__doc__)
    parser.add_argument("data", type=Path, help="a JSONL manifest of 16 kHz audio")
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--peer-rows", type=int, default=1, help="transformers' batch size, after sorting")
    parser.add_argument("--turns", type=int, default=3, help="timed turns, after one to warm up")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    clips = _clips(options.data, options.clips)
    if options.serve:
        toolkit, precision = options.serve.split(":")
        transcribe = {"jaxspeech": _jaxspeech, "transformers": _transformers}[toolkit](options, precision)
        return serve(transcribe, clips, clips)
    results = list(
        take_turns("benchmarks.parakeet", options.sides, options.turns, sum(map(len, clips)) / RATE)
    )
    for line, texts in results:
        print(f"{line}, {sum(map(str.__eq__, texts, results[0][1]))} of {options.clips} texts as the first's")


if __name__ == "__main__":
    main()
