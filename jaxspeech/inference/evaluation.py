"""Scores a recogniser on transcribed utterances."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jaxspeech.core.errors import InputError, OutOfReach, located
from jaxspeech.data.utterance import Utterance
from jaxspeech.inference.recognizer import Recognizer, languages_for
from jaxspeech.inference.transcript import Transcript
from jaxspeech.text.casing import DOTLESS_I, Case, without_greek_accents
from jaxspeech.text.normalizer import Punctuation
from jaxspeech.text.scoring import Score, score
from jaxspeech.text.vocabulary import Tokenizer


@dataclass(frozen=True)
class Evaluation:
    """The normalised reference and hypothesis of each scored utterance, and why the rest were not scored."""

    references: list[str]
    hypotheses: list[str]
    problems: list[str]
    utterances: Sequence[Utterance] = ()

    @cached_property
    def score(self) -> Score:
        return score(self.references, self.hypotheses)

    def rows(self) -> Iterator[tuple[Utterance, str, str]]:
        return zip(self.utterances, self.references, self.hypotheses, strict=True)


def transcribed(recognizer: Recognizer, utterances: Sequence[Utterance]) -> Iterator[Transcript | InputError]:
    """Yields each row's transcript or fault, and raises if the storage is out of reach."""
    languages = languages_for(recognizer, (utterance.language for utterance in utterances))
    for result in recognizer.transcribe_each(
        (utterance.clip for utterance in utterances), language=languages
    ):
        if isinstance(result, OutOfReach):
            raise result
        yield result


def evaluate(
    recognizer: Recognizer, utterances: Sequence[Utterance], normalizer: Callable[[str], str]
) -> Evaluation:
    """Transcribes and normalises the utterances."""
    references, hypotheses, problems, scored = [], [], [], []
    for utterance, result in zip(utterances, transcribed(recognizer, utterances), strict=True):
        if isinstance(result, InputError):
            problems.append(f"{utterance.where}: {result}")
        else:
            with located(utterance.where):
                hypotheses.append(normalizer(result.text))
                references.append(_reference(utterance.text, hypotheses[-1], normalizer))
            scored.append(utterance)
    return Evaluation(references, hypotheses, problems, scored)


def _reference(text: str, hypothesis: str, normalizer: Callable[[str], str]) -> str:
    """Normalises the reference transcript `text` for scoring against `hypothesis`.

    Upper-casing loses information: "STRASSE" may stand for "straße", and Greek capitals have no accents. So
    if `normalizer` ignores case, an all-capitals reference word is replaced by a word of the hypothesis that
    has the same capitals, if there is one. That avoids counting a false error.
    """
    reference, heard = normalizer(text), dict.fromkeys(hypothesis.split())
    if hypothesis.isascii() or normalizer("A") != normalizer("a"):
        return reference
    others = " ".join(word for word in text.split() if not word.isupper())
    certain = {*normalizer(others).split(), *heard}
    blurred = {without_greek_accents(word).casefold().replace(DOTLESS_I, "I"): word for word in heard}
    by_capitals = {normalizer(letters): word for letters, word in blurred.items()}
    words = (word if word in certain else by_capitals.get(word, word) for word in reference.split())
    return " ".join(words)


def scoring_tokenizers(
    tokenizer: Tokenizer, case: Case | None, punctuation: Punctuation | None
) -> tuple[Tokenizer, Tokenizer]:
    """Returns two copies of `tokenizer` that apply the given case and punctuation rules (None keeps its own).

    The first normalises texts for scoring. The second finds out-of-vocabulary characters in the references.
    If `case` is "lower" or "upper", the second converts text to the vocabulary's case instead, so that it
    reports no letter merely for being in the other case.
    """
    saved = tokenizer.normalizer
    rules = replace(saved, case=case or saved.case, punctuation=punctuation or saved.punctuation)
    scoring, spelling_case = tokenizer.with_normalizer(rules), saved.case
    if case not in (None, "keep"):
        spelling_case = "upper" if saved.letters.case == "upper" else "lower"
    return scoring, scoring.with_normalizer(replace(scoring.normalizer, case=spelling_case))


def describe_score(result: Score, unscored: int) -> str:
    left_out = f"; {unscored} bad rows were not scored" if unscored else ""
    return (
        f"WER {result.wer:.2f}%, CER {result.cer:.2f}% "
        f"on {result.utterances} utterances, {result.words} words{left_out}"
    )
