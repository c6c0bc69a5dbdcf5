"""CLIP's tokeniser, read from a diffusers folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from examples.diffusion.files import read_json, reading

_log = logging.getLogger(__name__)

START, END = "<|startoftext|>", "<|endoftext|>"
WORD_END = "</w>"
_WORD = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


class ClipTokenizer:
    """Turns a caption into `length` tokens. Version 1 pads with the end token, and version 2 with "!"."""

    def __init__(self, folder: Path, length: int) -> None:
        self._length, pad = length, END
        for path in (folder / "tokenizer_config.json", folder / "special_tokens_map.json"):
            pad = (read_json(path).get("pad_token") if path.exists() else None) or pad
        specials = [START, END, pad["content"] if isinstance(pad, dict) else pad]
        with reading(folder):
            self._tokenizer = _read_pieces(folder)
            self._start, self._end, self._pad = map(self._tokenizer.get_vocab().__getitem__, specials)
        self._tokenizer.add_special_tokens(specials)

    def __call__(self, captions: Sequence[str], places: Sequence[str] = ()) -> np.ndarray:
        """Returns a row of tokens for each caption. `places` names each in a warning that some are cut."""
        rows = [each.ids for each in self._tokenizer.encode_batch(list(captions), add_special_tokens=False)]
        room = self._length - 2
        if cut := [
            place for place, ids in zip(places or map(repr, captions), rows, strict=True) if ids[room:]
        ]:
            _log.warning("%d caption(s) are cut to %d tokens, first %s", len(cut), room, cut[0])
        whole = ([self._start, *ids[:room], self._end] for ids in rows)
        return np.array([ids + [self._pad] * (self._length - len(ids)) for ids in whole], np.int32)


def _read_pieces(folder: Path) -> Tokenizer:
    if (whole := folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(whole))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    files = str(folder / "vocab.json"), str(folder / "merges.txt")
    tokenizer = Tokenizer(models.BPE.from_file(*files, unk_token=END, end_of_word_suffix=WORD_END))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    words = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    return tokenizer
