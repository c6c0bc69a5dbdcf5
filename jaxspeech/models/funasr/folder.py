"""Reads the config, tokens, feature statistics and weights in a FunASR model folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxspeech.core.errors import InputError, first_line, located
from jaxspeech.io.limits import LARGEST_SIZE
from jaxspeech.io.settings import parse_settings
from jaxspeech.io.text_files import read_text
from jaxspeech.io.weights.mapping import Links, Tensors, read_parameters
from jaxspeech.io.weights.tensors import read_tensors
from jaxspeech.models.encoder_decoder import EncoderDecoderConfig
from jaxspeech.models.family import Described, Imported
from jaxspeech.models.funasr.files import FunasrFiles
from jaxspeech.models.funasr.section import Section
from jaxspeech.models.funasr.tokens import read_dictionary, read_sentencepiece, read_tokens
from jaxspeech.models.size_limits import check_sizes
from jaxspeech.text.pieces import funasr_tokenizer
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

_Config = TypeVar("_Config")
_NESTINGS = ("state_dict", "model_state_dict", "model", "module")
_EMBEDDING, _HEAD = "decoder.embed.0.weight", "decoder.output_layer.weight"


class FunasrFolder:
    """Reads a FunASR model's config, tokens and weights, given its folder or a checkpoint in that folder."""

    def __init__(self, path: Path) -> None:
        self._files = FunasrFiles(path)
        self._config, self._config_path = self._files.config, self._files.config_path
        self.model = self._config.get("model")

    def section(self, name: str, *kinds: str | None) -> Section:
        """Returns the part of the config for one component, such as "encoder": its class name and arguments.

        If `kinds` are given, it raises unless the class name is one of them.
        """
        kind = self._config.get(name)
        if kinds and kind not in kinds:
            named = " or ".join(map(str, kinds))
            raise InputError(f"{self._config_path}: {name} is {kind!r}, and only {named} is supported")
        return Section(f"{self._config_path}: {name}_conf", kind, self._config.get(f"{name}_conf"))

    def parse(self, kind: type[_Config], settings: dict[str, Any]) -> _Config:
        try:
            config = parse_settings(kind, settings, "model.")
        except InputError as error:
            raise InputError(f"{self._config_path}: in jaxspeech's terms, {error}") from error
        check_sizes(f"{self._config_path}: in jaxspeech's terms", config)
        return config

    def described(
        self, config: EncoderDecoderConfig, mapping: Links, tied: Sequence[str] = (), idle: Sequence[str] = ()
    ) -> Described:
        """Reads the tokeniser and CMVN statistics now, and defers the weights to the result's `read`.

        `mapping` converts FunASR's tensors to parameters. The tensors named in `tied` are copied from the
        decoder's token embedding, and those in `idle` may be in the file without being used.
        """
        tokenizer, statistics = self._tokenizer(), self._statistics(config.fbank.bins * config.lfr.frames)
        if max(config.start_token or 0, config.end_token or 0) >= len(tokenizer):
            raise InputError(f"{self._config_path}: sos and eos must be among the {len(tokenizer)} tokens")
        if config.cmvn == "utterance":  # FunASR subtracts each utterance's mean last, cancelling any shift.
            statistics["mean"] = np.zeros_like(statistics["mean"])
        frontend = {f"frontend.{name}": array for name, array in statistics.items()}
        return Described(
            config,
            len(tokenizer),
            lambda: Imported(config, tokenizer, self._weights(mapping, tied, idle) | frontend),
        )

    def _weights(self, mapping: Links, tied: Sequence[str], idle: Sequence[str]) -> Tensors:
        path = self._files.weights()
        stored = _state_dict(read_tensors(path, _NESTINGS))
        try:
            if _EMBEDDING not in stored:  # with `share_embedding`, the output layer is the embedding too
                stored[_EMBEDDING] = stored[_HEAD].copy()
            stored |= {name: stored[_EMBEDDING].copy() for name in tied}
            parameters = read_parameters(mapping, stored)
        except KeyError as error:
            raise InputError(f"{path}: lacks {error.args[0]}, which the config asks for") from error
        except (ValueError, IndexError) as error:
            raise InputError(f"{path}: its shapes do not fit the config: {first_line(error)}") from error
        if unused := [
            name for name in stored if name not in idle and not name.endswith("num_batches_tracked")
        ]:
            raise InputError(f"{path}: the config has no place for {unused[0]} ({len(unused)} such tensors)")
        return parameters

    def _tokenizer(self) -> Tokenizer:
        if self.section("tokenizer", "CharTokenizer", "SentencepiecesTokenizer").kind != "CharTokenizer":
            self.section("model").require(blank_id=0)
            return read_sentencepiece(self._vocabulary_file("bpemodel", "bpe.model"))
        path = self._vocabulary_file("token_list", "tokens.json", "tokens.txt")
        words = self._files.find(["seg_dict"], "tokenizer_conf", "seg_dict", "seg_dict_file")
        tokens, blank = read_tokens(path), self.section("model").take("blank_id", 0)
        dictionary = read_dictionary(words, tokens) if words else ""
        with located(path):
            return funasr_tokenizer(tokens, blank, dictionary)

    def _vocabulary_file(self, key: str, *usual: str) -> Path:
        if (path := self._files.find(usual, "tokenizer_conf", key)) is None:
            raise InputError(
                f"{self._files.folder}: has no {' or '.join(usual)}, so the model has no vocabulary"
            )
        return path

    def _statistics(self, width: int) -> Tensors:
        if width > LARGEST_SIZE:
            raise InputError(f"{self._config_path}: n_mels times lfr_m is over the limit of {LARGEST_SIZE:,}")
        if path := self._files.find(["am.mvn"], "frontend_conf", "cmvn_file"):
            return read_statistics(path, width)
        _log.warning("%s has no am.mvn, so the features are not normalised", self._files.folder)
        return {"mean": np.zeros(width, np.float32), "deviation": np.ones(width, np.float32)}


def _state_dict(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for prefix in (f"{nesting}." for nesting in _NESTINGS):
        if nested := [name for name in tensors if name.startswith(prefix)]:
            tensors = {name.removeprefix(prefix): tensors[name] for name in nested}
    return tensors


def read_statistics(path: Path, width: int) -> Tensors:
    """Reads the CMVN mean and deviation of `width` features from an am.mvn file (Kaldi's nnet text form)."""
    text = read_text(path)
    shift, scale = (_vector(text, path, name, width) for name in ("AddShift", "Rescale"))
    if abs(scale).min() < np.finfo(np.float32).tiny:
        raise InputError(f"{path}: <Rescale> holds a zero")
    return {"mean": -shift, "deviation": 1 / scale}


def _vector(text: str, path: Path, name: str, width: int) -> np.ndarray:
    numbers, closed, _ = text.partition(f"<{name}>")[2].partition("[")[2].partition("]")
    if not closed:
        raise InputError(f"{path}: has no <{name}> with [ numbers ] after it")
    try:
        with np.errstate(over="ignore"):
            values = np.array(numbers.split(), np.float32)
    except ValueError as error:
        advice = "; write decimal points, and part numbers with spaces" if "," in numbers else ""
        raise InputError(f"{path}: <{name}>: {first_line(error)[:80]}{advice}") from error
    finite = np.isfinite(values)
    if len(values) < width or not finite.all():
        raise InputError(f"{path}: <{name}> needs {width} finite numbers, and has {finite.sum()}")
    return values[:width]
