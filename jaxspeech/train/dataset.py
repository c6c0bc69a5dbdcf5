"""A run's training and validation data, read and screened."""

import logging
from dataclasses import dataclass
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import user_path
from jaxspeech.data.corpus import describe_unknown, encode_examples, hold_out
from jaxspeech.data.loader import Example
from jaxspeech.data.manifest import Utterance, read_manifest
from jaxspeech.data.synthetic import synthesize_digits
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.train.config import SYNTHETIC_DIGITS, DataConfig
from jaxspeech.train.screening import BadRows

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """`bad_rows` follows the training manifest; `bad_valid_rows` counts what validation cannot score."""

    train: list[Utterance]
    valid: list[Utterance]
    bad_rows: BadRows
    bad_valid_rows: int = 0

    def encode(self, tokenizer: Tokenizer, max_seconds: float) -> list[Example]:
        examples, problems = encode_examples(self.train, tokenizer, max_seconds)
        foreign = [row.where for row in self.train if tokenizer.unknown(row.text)] if problems else []
        if foreign and not self.bad_rows.tolerates(foreign):
            raise InputError(
                f"{describe_unknown(self.train, tokenizer)}; mend the text, or set "
                "tokenizer.punctuation=remove, or tokenizer.kind for a new vocabulary"
            )
        self.bad_rows.add(problems)
        if not examples:
            raise InputError(f"{self.train[0].manifest}: no usable training row is left")
        return examples


def read_dataset(data: DataConfig, output: Path) -> Dataset:
    train_path, valid_path = user_path(str(data.train)), None if data.valid is None else user_path(data.valid)
    if data.train == SYNTHETIC_DIGITS:
        _log.info("training on synthetic speech: spoken digits from a formant synthesiser, not recordings")
        train_path, held_out = synthesize_digits(output / SYNTHETIC_DIGITS)
        valid_path = valid_path or held_out
    train, bad_rows = _read_screened(train_path, data)
    if valid_path is not None:
        valid, bad_valid_rows = _read_screened(valid_path, data)
        return Dataset(train, valid, bad_rows, len(bad_valid_rows))
    return Dataset(*hold_out(train, data.valid_share), bad_rows)


def _read_screened(path: Path, data: DataConfig) -> tuple[list[Utterance], BadRows]:
    manifest = read_manifest(path)
    for warning in manifest.warnings:
        _log.warning("%s", warning)
    bad_rows = BadRows(manifest, data.max_bad_share)
    bad_rows.add(manifest.problems)
    return manifest.utterances, bad_rows
