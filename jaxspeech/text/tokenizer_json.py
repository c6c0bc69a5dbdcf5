"""A pretrained model's subword tokens, as a `tokenizer.json` of the `tokenizers` library defines them."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.text.alphabet import Alphabet
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.vocabulary import Tokenizer

if TYPE_CHECKING:
    import tokenizers

DEFINITION_FILE = "tokenizer.json"
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_BYTE = re.compile("<0x([0-9A-F]{2})>")
# The word start would come back as a space, and half a surrogate pair is not valid UTF-8.
_NEVER_TEXT = re.compile(f"[{WORD_START}\ud800-\udfff]")
_METASPACE = {"type": "Metaspace", "replacement": WORD_START, "prepend_scheme": "always", "split": True}


@dataclass(frozen=True)
class Subwords:
    """A BPE or unigram model in the style of SentencePiece, where a block character starts each word.

    BPE has `merges`, in order of priority, and a unigram model has `scores`, a log-probability by token.
    `control` tokens, among them the blank and `unknown`, stand for no text. `symbols` are matched whole,
    before the model splits the rest. `rules` is the `normalizer` section of a `tokenizer.json`.
    """

    tokens: Sequence[str]
    control: frozenset[str]
    unknown: str | None = None
    merges: Sequence[Sequence[str]] = ()
    scores: dict[str, float] | None = None
    symbols: frozenset[str] = frozenset()
    rules: dict[str, Any] | None = None

    @classmethod
    def parse(cls, definition: str) -> Self:
        """Reads the text of a `tokenizer.json`."""
        try:  # The library checks the file, and writes older layouts back in today's.
            library = _loaded(definition)
        except Exception as error:  # It raises nothing more specific.
            raise InputError(f"not a tokeniser: {first_line(error)}") from error
        content = json.loads(library.to_str())
        model, added = content["model"], content["added_tokens"]
        if model["type"] not in ("BPE", "Unigram") or WORD_START not in str(content["decoder"]):
            raise InputError("only BPE and unigram tokenisers in the style of SentencePiece are supported")
        ids = library.get_vocab()
        if sorted(ids.values()) != list(range(len(ids))):
            raise InputError("its ids have a gap or a repeat")
        tokens = sorted(ids, key=ids.__getitem__)
        scores = dict(model["vocab"]) if model["type"] == "Unigram" else None
        unknown = model.get("unk_token") if model.get("unk_id") is None else tokens[model["unk_id"]]
        control = frozenset({each["content"] for each in added if each["special"]} | {unknown}) & {*tokens}
        symbols = frozenset(each["content"] for each in added) - control
        return cls(tokens, control, unknown, model.get("merges", ()), scores, symbols, content["normalizer"])

    @property
    def has_bytes(self) -> bool:
        """Whether a character without a token can be spelt by its UTF-8 bytes."""
        return sum(map(bool, map(_BYTE.fullmatch, self.tokens))) == 256

    def definition(self) -> str:
        """Returns the text of a `tokenizer.json`."""
        # The library loses the space before an added token, and one character needs no matching as a whole.
        whole = self.control | {symbol for symbol in self.symbols if len(symbol) > 1}
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": number, "content": token, **flags, "special": token in self.control}
            for number, token in enumerate(self.tokens)
            if token in whole
        ]
        with_bytes = {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, _METASPACE]}
        content = {
            "version": "1.0",
            "added_tokens": added,
            "normalizer": self.rules,
            "pre_tokenizer": _METASPACE,
            "decoder": with_bytes if self.has_bytes else _METASPACE,
            "model": self._model() | {"byte_fallback": self.has_bytes},
        }
        return json.dumps(content, ensure_ascii=False)

    def renamed(self, names: dict[str, str]) -> Self:
        """Returns a copy in which control tokens have new names, given by their old ones."""
        return replace(
            self,
            tokens=[names.get(token, token) for token in self.tokens],
            control=frozenset(names.get(token, token) for token in self.control),
            unknown=self.unknown and names.get(self.unknown, self.unknown),
        )

    def _model(self) -> dict[str, Any]:
        ids = {token: number for number, token in enumerate(self.tokens)}
        if self.scores is not None:
            scored = [(token, self.scores.get(token, 0.0)) for token in self.tokens]
            return {"type": "Unigram", "unk_id": ids.get(self.unknown or ""), "vocab": scored}
        text = ids.keys() - self.control
        merges = [pair for pair in self.merges if text.issuperset((*pair, "".join(pair)))]
        return {"type": "BPE", "unk_token": self.unknown, "fuse_unk": True, "vocab": ids, "merges": merges}


@dataclass(frozen=True)
class JsonTokenizer(Tokenizer):
    """Encodes text as SentencePiece would, with the model in `definition`, the text of a `tokenizer.json`."""

    kind: ClassVar[str] = "subwords"
    follows_references: ClassVar[bool] = True

    definition: str = field(repr=False)

    @classmethod
    def build(cls, subwords: Subwords, blank: int, normalizer: Normalizer | None = None) -> Self:
        """Without a `normalizer`, text is put in the case of the tokens, if they all have the same."""
        pieces = set(subwords.tokens) - subwords.control - subwords.symbols
        case = Alphabet("".join(piece for piece in pieces if not _BYTE.fullmatch(piece))).case
        return cls(tuple(subwords.tokens), blank, normalizer or Normalizer(case=case), subwords.definition())

    @cached_property
    def subwords(self) -> Subwords:
        return Subwords.parse(self.definition)

    def spelling(self, token_id: int) -> str:
        return self._bytes[token_id].decode(errors="replace")

    def written_characters(self) -> set[str]:
        return super().written_characters() - {"\N{REPLACEMENT CHARACTER}"}

    def parts(self, normalized: str) -> Iterator[str]:
        """Cuts a text into the stretches that no token spans: symbols, and words that begin with a block."""
        if rules := self._library.normalizer:
            normalized = rules.normalize_str(normalized)
        for word in normalized.replace(WORD_START, " ").split():
            yield from filter(None, self._symbol.split(WORD_START + word))

    def split(self, part: str) -> list[int]:
        """Returns the ids of one of a text's `parts`, or of a token's name."""
        if part in self.subwords.symbols:
            return [self.tokens.index(part)]
        return [token.id for token in self._library.model.tokenize(part)]

    def missing(self, normalized: str) -> list[str]:
        """Lists each occurrence of a character that has no token, but could have one."""
        parts = self.parts(_NEVER_TEXT.sub(" ", normalized))
        characters = "".join(part for part in parts if part not in self.subwords.symbols)
        return [character for character in characters if character not in self._alphabet]

    def _encode(self, normalized: str) -> list[int]:
        return [token for part in self.parts(normalized) for token in self.split(part)]

    def _unknown(self, normalized: str) -> list[str]:
        return _NEVER_TEXT.findall(normalized) + ([] if self._has_bytes else self.missing(normalized))

    def _spellings(self, ids: Iterable[int]) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return (decoder.decode(self._bytes[token]) for token in ids)

    def _files(self) -> dict[str, str | bytes]:
        return {DEFINITION_FILE: self.definition}

    @cached_property
    def _library(self) -> "tokenizers.Tokenizer":
        # Normalised text has no line break, so with one in its name a control token is never matched.
        hidden = self.subwords.renamed({token: f"\n{token}" for token in self.subwords.control})
        return _loaded(hidden.definition())

    @cached_property
    def _bytes(self) -> list[bytes]:
        def spelt(token: str) -> bytes:
            if byte := _BYTE.fullmatch(token):
                return bytes.fromhex(byte[1])
            return b"" if token in self.subwords.control else token.replace(WORD_START, " ").encode()

        return list(map(spelt, self.tokens))

    @cached_property
    def _has_bytes(self) -> bool:
        return self.subwords.has_bytes

    @cached_property
    def _alphabet(self) -> frozenset[str]:
        return frozenset(token for token in self.tokens if len(token) == 1) - self.subwords.control

    @cached_property
    def _symbol(self) -> re.Pattern[str]:
        longest_first = sorted(self.subwords.symbols, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _loaded(definition: str) -> "tokenizers.Tokenizer":
    import tokenizers  # Other vocabularies do without it, and so start sooner.

    return tokenizers.Tokenizer.from_str(definition)
