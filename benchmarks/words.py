"""Measures of LF-MMI and the searches for words, beyond `python -m benchmarks`. AN4 is that data's folder."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.__main__ import Worker, write_mmi_folder
from benchmarks.workload import MODEL, SIZES, Workload

_WORDS, _SENTENCES = 20_000, 70_000
_WORD_LIST = "sentence-transformers/all-MiniLM-L6-v2"
_CLIPPINGS = {
    "none": ["optimizer.clip_norm=null"],
    "by value, 5": ["optimizer.clip_norm=null", "optimizer.clip_value=5"],
    "by norm, 5": [],
}
_PYCTCDECODE = """
import pickle, sys, time, numpy, pyctcdecode
tokens, rows = pickle.load(open(sys.argv[1], "rb"))
rows, decoder = [numpy.array(row) for row in rows], pyctcdecode.build_ctcdecoder(tokens, sys.argv[2])
began = time.perf_counter()
texts = [decoder.decode(row, beam_width=32) for row in rows]
print(time.perf_counter() - began, *texts, sep="\\n")
"""


def units(folder: Path, options: argparse.Namespace) -> None:
    for task in ("forward", "train"):
        work = Workload("tdnn_lstm", str(folder / "model"), task, "f32", *SIZES["tdnn_lstm"], units=1252)
        write_mmi_folder(work)
        (worker := Worker(sys.executable, "jaxspeech", work)).run()
        worker.take_turn()
        result = worker.finish()
        print(f"{task}, 1,252 units: {result['seconds']:.2f} s, {result['peak_bytes'] / 1e9:.2f} GB")


def _write_trigram(path: Path, known: list[list[str]]) -> None:
    """From the training sentences, 20 times over, and random ones of other English words by Zipf's law."""
    from huggingface_hub import hf_hub_download

    from jaxspeech.text.arpa import format_arpa
    from jaxspeech.text.kneser_ney import estimate

    listed = Path(hf_hub_download(_WORD_LIST, "vocab.txt")).read_text().upper().split()
    english = (word for word in listed if word.isascii() and word.isalpha())
    words = list(dict.fromkeys([*(word for row in known for word in row), *english]))[:_WORDS]
    ranks = (_WORDS ** np.random.default_rng(0).random((_SENTENCES, 10))).astype(int) - 1
    model = estimate([*known * 20, words, *([words[rank] for rank in row] for row in ranks.tolist())], 3)
    path.write_bytes(format_arpa(model, gzipped=False))
    print(f"{len(words)} words, {sum(len(table.keys) for table in model.tables)} n-grams")


def decoding(folder: Path, options: argparse.Namespace) -> None:
    import jax

    import jaxspeech
    from jaxspeech.data.audio import read_audio
    from jaxspeech.data.manifest import read_manifest
    from jaxspeech.inference.search.options import SearchChooser, WordOptions
    from jaxspeech.models.zoo import open_model
    from jaxspeech.text.scoring import score

    train, test = (read_manifest(options.an4 / f"{name}.jsonl").utterances for name in ("train", "test"))
    _write_trigram(arpa := folder / "lm.arpa", [row.text.split() for row in train])
    recognizer, rows = jaxspeech.load(MODEL, "f32"), []
    forward = jax.jit(recognizer.apply)
    for clip in (read_audio(row.audio, 16000) for row in test):
        logits = forward(
            recognizer.parameters, jaxspeech.Padded.from_rows([clip], -(-len(clip) // 32000) * 32000)
        )
        rows.append(np.asarray(logits.values)[0, : logits.lengths[0]])

    def report(name: str, seconds: float, texts: list[str]) -> None:
        speed, wer = sum(row.seconds for row in test) / seconds, score([row.text for row in test], texts).wer
        print(f"{name}: {speed:.0f} times real time, WER {wer:.2f}%")

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    (folder / "logits").write_bytes(pickle.dumps((list(recognizer.tokens), [row.tolist() for row in rows])))
    bundle = open_model(MODEL)
    choosers = {
        method: SearchChooser(bundle, method, words=WordOptions(arpa)) for method in ("open", "lexicon")
    }
    for method, chooser in choosers.items():
        began, _ = time.perf_counter(), chooser()
        print(f"loading for the {method} search: {time.perf_counter() - began:.1f} s")
    for method in ("open", "open", "open", "lexicon"):  # Each turn starts with empty caches.
        search, began = choosers[method](), time.perf_counter()
        texts = [" ".join(span.word for span in search(row)[0].spans) for row in rows]
        report(f"the {method} search", time.perf_counter() - began, texts)
        if options.peer_python and method == "open":
            command = [options.peer_python, "-c", _PYCTCDECODE, folder / "logits", arpa]
            seconds, *texts = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split(
                "\n"
            )[:-1]
            report("pyctcdecode", float(seconds), texts)


def clipping(folder: Path, options: argparse.Namespace) -> None:
    from matplotlib import pyplot

    data = [f"data.train={options.an4 / 'train.jsonl'}", f"data.lexicon={options.an4 / 'lexicon.txt'}"]
    recipe = [
        "data.buckets=2",
        "data.batch_seconds=16",
        "data.valid_share=0",
        "train.steps=300",
        "lm.order=0",
    ]
    recipe += [
        "optimizer.schedule=constant",
        "optimizer.warmup_steps=0",
        f"optimizer.learning_rate={options.rate}",
    ]
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for number, (name, settings) in enumerate(_CLIPPINGS.items()):
        command = [sys.executable, "-m", "jaxspeech", "train", "tdnn_lstm_mmi", *data, *recipe, *settings]
        subprocess.run([*command, f"output={folder / str(number)}"], check=True, stdout=subprocess.DEVNULL)
        lines = list(map(json.loads, (folder / str(number) / "metrics.jsonl").read_text().splitlines()))
        losses, norms = (np.array([line[key] for line in lines], float) for key in ("loss", "grad_norm"))
        for plot, values, title in zip(axes, (losses, norms), ("loss a token", "gradient norm"), strict=True):
            plot.semilogy(values, linewidth=0.7, label=name)
            plot.set(xlabel="step", title=title)
        print(
            f"{name}: loss peaks at {np.nanmax(losses):.3g}, ends at {np.median(losses[-50:]):.3g}; "
            f"norm peaks at {np.nanmax(norms):.3g}; {sum(line['skipped'] for line in lines)} skipped; "
            f"widest gap {max(line['forward_backward_gap'] for line in lines):.2g}"
        )
    axes[0].legend(title="clipping")
    figure.savefig("docs/clipping.png", dpi=90)


def main() -> None:
    measures = {"units": units, "decoding": decoding, "clipping": clipping}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.words", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("an4", metavar="AN4", type=Path, nargs="?")
    parser.add_argument("--peer-python", help="for decoding: a Python that has pyctcdecode and kenlm")
    parser.add_argument("--rate", type=float, default=0.3, help="for clipping: the learning rate")
    if (options := parser.parse_args()).measure != "units" and options.an4 is None:
        parser.error(f"{options.measure} needs AN4")
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](Path(folder), options)


if __name__ == "__main__":
    main()
