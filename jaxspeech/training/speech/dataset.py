"""Reads a run's training and validation sets, and leaves out the rows that cannot be used."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from jaxspeech.core.errors import InputError
from jaxspeech.data.corpus import describe_unknown, fingerprint
from jaxspeech.data.decoders.libsndfile import guessed_seconds
from jaxspeech.data.examples import Examples, Objection, encode_examples, overlong
from jaxspeech.data.layouts.listing import ReadOptions
from jaxspeech.data.layouts.splits import Use
from jaxspeech.data.manifest import Durations, Manifest, check_columns_exist, read_manifest
from jaxspeech.data.splitting import NEWEST_RULE, Split, hold_out, name_speakers
from jaxspeech.data.synthetic import synthesize_digits, synthetic_manifests
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import user_path
from jaxspeech.io.remote import is_remote
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.training.speech.config import SYNTHETIC_DIGITS, DataConfig
from jaxspeech.training.speech.unusable_rows import BadRows

_log = logging.getLogger(__name__)


class OutsideVocabulary(InputError):
    """Too many training rows have text that the vocabulary cannot spell. `fault` says which, and what."""

    def __init__(self, fault: str) -> None:
        self.fault = fault
        super().__init__(f"{fault}; mend those rows, or raise data.max_bad_share to leave them out")


@dataclass(frozen=True)
class TrainingSet:
    """One of the data sets listed in `data.train`, split into training and held-out rows.

    The limit on the share of unusable rows applies to each set, so that a large clean set cannot hide a small
    broken one.
    """

    name: str
    split: Split
    bad_rows: BadRows
    durations: Durations

    def encode(self, tokenizer: Tokenizer, max_seconds: float, objection: Objection | None) -> Examples:
        train = self.split.train
        examples, problems = encode_examples(train, tokenizer, max_seconds, objection)
        with_unknown_text = (row.where for row in train if tokenizer.unknown(row.text))
        if not self.bad_rows.tolerates(problems) and not self.bad_rows.tolerates(with_unknown_text):
            raise OutsideVocabulary(str(describe_unknown(train, tokenizer)))
        self.bad_rows.add(problems)
        if not examples:
            raise InputError(f"{self.name}: no usable training row is left")
        return examples


@dataclass(frozen=True)
class Dataset:
    """A run's training sets and validation utterances.

    `bad_rows` collects the unusable rows of all the training sets. `split_rule` is the version of the
    train/validation split, and `first_rules` says that manifests were read as older releases read them. Both
    let an old run resume on the same rows.
    """

    sets: list[TrainingSet]
    valid: list[Utterance]
    bad_rows: BadRows
    split_rule: int
    bad_valid_rows: int = 0
    first_rules: bool = False

    @cached_property
    def train(self) -> list[Utterance]:
        return [row for each in self.sets for row in each.split.train]

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return {"train": fingerprint(self.train), "valid": fingerprint(self.valid)}

    @property
    def durations(self) -> Durations:
        return "manifest" if any(each.durations == "manifest" for each in self.sets) else "audio"

    @property
    def record(self) -> dict[str, Any]:
        """The entries for run.json that let `read_dataset` read and split the same rows on resuming."""
        durations = [each.durations for each in self.sets]
        return {"split_rule": self.split_rule, "durations": durations, "first_rules": self.first_rules}

    def refuse_overlong(self, max_seconds: float) -> None:
        """Counts training clips longer than `max_seconds` as unusable, and raises if there are too many.

        Call it before building the vocabulary and the model, so that such a run fails early.
        """
        for each in self.sets:
            each.bad_rows.add(overlong(each.split.train, max_seconds))

    def encode(
        self, tokenizer: Tokenizer, max_seconds: float, objection: Objection | None = None
    ) -> tuple[Examples, list[int]]:
        """Tokenises the training sets, and returns all their examples, set after set, and each set's size."""
        parts = [each.encode(tokenizer, max_seconds, objection) for each in self.sets]
        utterances = [utterance for part in parts for utterance in part.utterances]
        packed = [labels for part in parts for labels in part.packed]
        return Examples(utterances, packed, parts[0].dtype), list(map(len, parts))

    def announce_held_out(self) -> None:
        for each in self.sets:
            name = f"{each.name}: " if len(self.sets) > 1 else ""
            _log.info("no data.valid: %s%s", name, each.split.describe())
        held = {speaker for each in self.sets for speaker in each.split.speakers}
        if shared := sorted(held.intersection(row.speaker for row in self.train)):
            _log.warning(
                "%s: held out of one set but trained on in another, which flatters the score if the "
                "voices are the same; to avoid that, give data.valid",
                name_speakers(shared),
            )


def write_synthetic(data: DataConfig, output: Path) -> None:
    if SYNTHETIC_DIGITS in data.sets:
        _log.info("training on synthetic speech: spoken digits from a formant synthesiser, not recordings")
        synthesize_digits(output / SYNTHETIC_DIGITS)


def read_dataset(
    data: DataConfig,
    output: Path,
    labelled: bool = True,
    record: Mapping[str, Any] | None = None,
    held: Mapping[str, Any] | None = None,
) -> Dataset:
    """Reads the training and validation sets of the run whose folder is `output`.

    `labelled` says whether rows need transcripts. When resuming, `record` is the contents of the run's
    run.json, which makes the rows be read and split as they were when the run began. `held` has the data sets
    that are in memory, by the names that `data` gives them.
    """
    held = held or {}
    digits, held_out_digits = synthetic_manifests(output / SYNTHETIC_DIGITS)
    valid_path = held_out_digits if data.train == SYNTHETIC_DIGITS else None
    valid_path = valid_path if data.valid is None else user_path(data.valid)
    rule = NEWEST_RULE if record is None else record.get("split_rule", 1)
    durations = (record or {}).get("durations", [])
    if len(durations) != len(data.sets):
        durations = [data.durations] * len(data.sets)
    first_rules = record is not None and bool(record.get("first_rules", True))
    paths = [digits if name == SYNTHETIC_DIGITS else user_path(name) for name in data.sets]
    trains = [
        read_as_configured(path, data, labelled, "train", lengths, first_rules, held.get(str(path)))
        for path, lengths in zip(paths, durations, strict=True)
    ]
    valid = None
    if valid_path:
        valid = read_as_configured(
            valid_path, data, labelled, "valid", "auto", first_rules, held.get(str(valid_path))
        )
    check_columns_exist(data.columns, [*trains, valid] if valid else trains)
    all_bad_rows, sets = BadRows(0, data.max_bad_share), []
    for name, train in zip(data.sets, trains, strict=True):
        bad_rows, rows = _screen(train, data, all_bad_rows), train.utterances
        if rule == 1 and train.durations == "audio":
            rows = list(map(_as_first_measured, rows))
        split = Split(rows, []) if valid else hold_out(rows, data.valid_share, rule)
        sets.append(TrainingSet(name, split, bad_rows, train.durations))
    held_out = valid.utterances if valid else [row for each in sets for row in each.split.valid]
    return Dataset(sets, held_out, all_bad_rows, rule, len(_screen(valid, data)) if valid else 0, first_rules)


def read_as_configured(
    path: Path,
    data: DataConfig,
    labelled: bool,
    use: Use,
    durations: Literal["auto", Durations] = "auto",
    first_rules: bool = False,
    rows: Any = None,
) -> Manifest:
    """Reads the data set at `path`, with the `columns`, `audio_root` and `allow_commands` of `data`.

    `labelled` says whether rows need transcripts. `first_rules` refuses the rows that older releases could
    not read, so that an old run resumes on the same data. `rows` is the data set, if it is in memory.
    """
    root = user_path(data.audio_root) if data.audio_root else None
    options = ReadOptions(data.columns, root, first_rules=first_rules)
    return read_manifest(
        path, durations, labelled, use=use, allow_commands=data.allow_commands, options=options, rows=rows
    )


def _as_first_measured(row: Utterance) -> Utterance:
    """Gives an MP3 utterance the estimated duration that older releases used, so old runs can resume.

    If the estimate is below the true duration, the true one is kept, and the old run is refused. That run
    trained on truncated audio, so its data really would change.
    """
    if row.part or not row.source.lower().endswith(".mp3") or is_remote(row.audio):
        return row
    return row._replace(seconds=max(row.seconds, guessed_seconds(row.audio)))


def _screen(manifest: Manifest, data: DataConfig, whole: BadRows | None = None) -> BadRows:
    for warning in manifest.warnings:
        _log.warning("%s", warning)
    bad_rows = BadRows(len(manifest.utterances) + len(manifest.problems), data.max_bad_share, whole)
    bad_rows.add(manifest.problems)
    return bad_rows
