"""Scores a recogniser on transcribed utterances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jaxspeech.core.errors import InputError, OutOfReach
from jaxspeech.data.manifest import Utterance
from jaxspeech.recognizer import Recognizer
from jaxspeech.text.scoring import Score, score


@dataclass(frozen=True)
class Evaluation:
    """Each utterance is either scored, with its normalised texts and audio at one index, or is a problem."""

    score: Score
    references: list[str]
    hypotheses: list[str]
    problems: list[str]
    audio: Sequence[str] = ()


def evaluate(
    recognizer: Recognizer, utterances: Sequence[Utterance], normalizer: Callable[[str], str]
) -> Evaluation:
    references, hypotheses, problems, audio = [], [], [], []
    results = recognizer.transcribe_each(utterance.audio for utterance in utterances)
    for utterance, result in zip(utterances, results, strict=True):
        if isinstance(result, OutOfReach):
            raise result
        if isinstance(result, InputError):
            problems.append(f"{utterance.where}: {result}")
        else:
            references.append(normalizer(utterance.text))
            hypotheses.append(normalizer(result.text))
            audio.append(str(path if (path := utterance.audio).is_absolute() else path.absolute()))
    return evaluation_of(references, hypotheses, problems, audio)


def evaluation_of(
    references: list[str], hypotheses: list[str], problems: list[str], audio: Sequence[str] = ()
) -> Evaluation:
    return Evaluation(score(references, hypotheses), references, hypotheses, problems, audio)


def describe_score(result: Score, unscored: int) -> str:
    left_out = f"; {unscored} bad rows were not scored" if unscored else ""
    return (
        f"WER {result.wer:.2f}%, CER {result.cer:.2f}% "
        f"on {result.utterances} utterances, {result.words} words{left_out}"
    )
