"""A run's training and validation data, read and screened."""

import logging
from dataclasses import dataclass
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import user_path
from jaxspeech.data.corpus import describe_unknown, hold_out
from jaxspeech.data.examples import Examples, encode_examples
from jaxspeech.data.manifest import Durations, Manifest, Utterance, read_manifest
from jaxspeech.data.synthetic import synthesize_digits, synthetic_manifests
from jaxspeech.recipe.config import SYNTHETIC_DIGITS, DataConfig
from jaxspeech.recipe.screening import BadRows
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """`bad_rows` follows the training manifest; `bad_valid_rows` counts what validation cannot score."""

    train: list[Utterance]
    valid: list[Utterance]
    bad_rows: BadRows
    durations: Durations
    bad_valid_rows: int = 0

    def encode(self, tokenizer: Tokenizer, max_seconds: float) -> Examples:
        examples, problems = encode_examples(self.train, tokenizer, max_seconds)
        too_many = not self.bad_rows.tolerates(problems)
        if too_many and not self.bad_rows.tolerates(
            row.where for row in self.train if tokenizer.unknown(row.text)
        ):
            raise InputError(
                f"{describe_unknown(self.train, tokenizer)}; mend the text, or set "
                "tokenizer.punctuation=remove, or tokenizer.kind for a new vocabulary"
            )
        self.bad_rows.add(problems)
        if not examples:
            raise InputError(f"{self.train[0].manifest}: no usable training row is left")
        return examples


def write_synthetic(data: DataConfig, output: Path) -> None:
    if data.train == SYNTHETIC_DIGITS:
        _log.info("training on synthetic speech: spoken digits from a formant synthesiser, not recordings")
        synthesize_digits(output / SYNTHETIC_DIGITS)


def read_dataset(data: DataConfig, output: Path, labelled: bool = True) -> Dataset:
    train_path, valid_path = user_path(str(data.train)), None if data.valid is None else user_path(data.valid)
    if data.train == SYNTHETIC_DIGITS:
        train_path, held_out = synthetic_manifests(output / SYNTHETIC_DIGITS)
        valid_path = valid_path or held_out
    train = read_manifest(train_path, data.durations, labelled)
    bad_rows = _screen(train, data)
    if valid_path is None:
        return Dataset(*hold_out(train.utterances, data.valid_share), bad_rows, train.durations)
    valid = read_manifest(valid_path, "auto", labelled)
    return Dataset(train.utterances, valid.utterances, bad_rows, train.durations, len(_screen(valid, data)))


def _screen(manifest: Manifest, data: DataConfig) -> BadRows:
    for warning in manifest.warnings:
        _log.warning("%s", warning)
    bad_rows = BadRows(manifest, data.max_bad_share)
    bad_rows.add(manifest.problems)
    return bad_rows
