"""Estimate a Kneser-Ney word n-gram language model from text, and write it as an ARPA file."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import get_args

from jaxspeech.cli.data_options import add_reading_options, read_data
from jaxspeech.core.errors import InputError
from jaxspeech.io.files import exists, make_folder, user_path, write_atomic
from jaxspeech.io.text_files import read_lines
from jaxspeech.text import HIGHEST_ORDER
from jaxspeech.text.casing import Case
from jaxspeech.text.normalizer import Normalizer, Punctuation

_DATA_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".scp")
_KALDI_FILES = ("wav.scp", "feats.scp", "segments", "utt2spk")
_LINES_FOR_LANGUAGE = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    add, orders = parser.add_argument, range(1, HIGHEST_ORDER + 1)
    add("text", metavar="TEXT", nargs="+", help="text files with a sentence a line, or data sets")
    add("--output", "-o", metavar="ARPA", required=True, help="the file to write; gzipped if it ends in .gz")
    add("--order", type=int, choices=orders, default=3, help="the length of the longest n-grams (default: 3)")
    add("--case", choices=get_args(Case), default="keep", help="keep or convert letter case (default: keep)")
    text = "keep or remove punctuation, or keep only the marks in words (default: keep)"
    add("--punctuation", choices=get_args(Punctuation), default="keep", help=text)
    add_reading_options(parser)


def run(options: Namespace) -> int:
    from jaxspeech.text.arpa import format_arpa
    from jaxspeech.text.kneser_ney import estimate, sentence_words

    output = user_path(options.output)
    normalizer = Normalizer(case=options.case, punctuation=options.punctuation)
    if exists(output) and not output.name.lower().removesuffix(".gz").endswith((".arpa", ".lm")):
        raise InputError(f"{output}: exists, and is replaced only if its name ends in .arpa or .arpa.gz")
    lines = _lines(list(map(user_path, options.text)), options)
    normalizer = normalizer.for_language_of(first := list(islice(lines, _LINES_FOR_LANGUAGE)))
    sentences = (sentence_words(line, normalizer) for line in chain(first, lines))
    model = estimate(filter(None, sentences), options.order)
    make_folder(output.parent)
    write_atomic(output, format_arpa(model, gzipped=output.suffix.lower() == ".gz"))
    counts = (f"{len(table.keys)} {n}-grams" for n, table in enumerate(model.tables, 1))
    print(f"{output}: {', '.join(counts)}")
    return 0


def _has_ids(path: Path) -> bool:
    """Whether this is a Kaldi, LibriSpeech or AISHELL-1 transcript, whose lines start with an id."""
    if path.name in ("text", "text.txt") and not path.is_dir():
        return any(exists(path.with_name(name)) for name in _KALDI_FILES)
    return path.match("*.trans.txt") or path.match("aishell_transcript*.txt")


def _is_data_set(path: Path) -> bool:
    named_so = path.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES)
    return not _has_ids(path) and (named_so or path.is_dir())


def _lines(paths: Sequence[Path], options: Namespace) -> Iterator[str]:
    # Tables are often named .txt, and --column shows that the files are tables if no name does.
    data = list(filter(_is_data_set, paths)) or (paths if options.column else [])
    manifests = dict(zip(data, read_data(data, options, "train", text_only=True), strict=True))
    for path in paths:
        if manifest := manifests.get(path):
            if problems := manifest.problems:
                raise InputError(f"{problems[0]} ({len(problems)} bad rows; jaxspeech inspect lists them)")
            yield from (utterance.text for utterance in manifest.utterances)
        elif _has_ids(path):
            yield from ("".join(line.split(maxsplit=1)[1:]) for line in read_lines(path))
        else:
            yield from (line.removeprefix("\ufeff") for line in read_lines(path))
