"""Summarises an evaluation's error rates, as a dictionary for JSON and as lines of text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from jaxspeech.inference.evaluation import Evaluation, describe_score
from jaxspeech.text.phonemes import PHONEME_ERROR_RATE
from jaxspeech.text.quoting import visible
from jaxspeech.text.reference_style import count_digit_mismatches
from jaxspeech.text.scoring import (
    WORD_ERROR_RATE,
    bootstrap_interval,
    commonest,
    count_edits,
    metric_name,
    score,
    wrong_pairs,
)
from jaxspeech.text.style_errors import StyleErrors, count_style_errors
from jaxspeech.text.vocabulary import Tokenizer

_MOST_SPEAKERS, _MOST_CONFUSIONS = 20, 20


def figures(evaluation: Evaluation, tokenizer: Tokenizer, ignored: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the dict that `evaluate --json` prints.

    It holds the WER and CER with their confidence intervals, the totals for each speaker, and the commonest
    word confusions. `ignored` names the text rules that `fit_to_references` changed.
    """
    references, hypotheses = evaluation.references, evaluation.hypotheses
    each = [score([said], [heard]) for said, heard in zip(references, hypotheses, strict=True)]
    confusions = commonest(wrong_pairs(references, hypotheses), _MOST_CONFUSIONS)
    metric = metric_name(references, tokenizer)
    # Case and punctuation tell phonemes apart.
    style = (
        StyleErrors(0, 0, 0) if metric == PHONEME_ERROR_RATE else count_style_errors(references, hypotheses)
    )
    return _totals(references, hypotheses) | {
        **style._asdict(),
        "problems": evaluation.problems,
        "wer_interval": bootstrap_interval((one.word_errors, one.words) for one in each),
        "cer_interval": bootstrap_interval((one.character_errors, one.characters) for one in each),
        "metric": metric,
        "normalizer": _rule(tokenizer),
        "ignored": list(ignored),
        "digit_mismatches": count_digit_mismatches(references, hypotheses),
        "speakers": _by_speaker(evaluation),
        "confusions": [
            {"reference": pair.said, "hypothesis": pair.heard, "count": count} for pair, count in confusions
        ],
    }


def summary_lines(evaluation: Evaluation, found: dict[str, Any]) -> Iterator[str]:
    """Yields the lines of an evaluation's text summary: error rates, edit counts and a table of speakers.

    `found` holds these statistics, as the dict that `evaluate --json` prints.
    """
    yield describe_score(evaluation.score, len(evaluation.problems))
    if found["metric"] != WORD_ERROR_RATE:
        unit = "phoneme" if found["metric"] == PHONEME_ERROR_RATE else "Chinese or Japanese character"
        yield f"WER here is the {found['metric']}: each {unit} counts as a word"
    yield "Substitutions {substitutions}, deletions {deletions}, insertions {insertions}".format_map(found)
    if any(style := [found[kind] for kind in StyleErrors._fields]):
        yield (
            f"Case or punctuation alone: {sum(style)} of {evaluation.score.word_errors} word errors "
            f"(case {style[0]}, punctuation {style[1]}, both {style[2]})"
        )
    if found["wer_interval"]:
        wer, cer = ("{:.2f}% to {:.2f}%".format(*found[key]) for key in ("wer_interval", "cer_interval"))
        yield f"95% interval: WER {wer}, CER {cer}"
    own, published = "form {form}, case {case}, punctuation {punctuation}", "Whisper's {published} rules"
    yield f"Text: {published if 'published' in found['normalizer'] else own}".format_map(found["normalizer"])
    if speakers := found["speakers"]:
        header = ("Speaker", "Utterances", "Words", "Sub", "Del", "Ins", "WER", "CER")
        yield ""
        yield from columns([header, *map(_speaker_row, speakers[:_MOST_SPEAKERS])])
        if len(speakers) > _MOST_SPEAKERS:
            yield f"These are the worst {_MOST_SPEAKERS} of {len(speakers)} speakers; --json has them all"


def style_notes(found: dict[str, Any]) -> Iterator[str]:
    """Yields a line on what scoring ignored by default, and one on numbers that were written in digits.

    `found` is the dict that `evaluate --json` prints.
    """
    if ignored := found["ignored"]:
        flags = " ".join(f"--{rule} keep" for rule in ignored)
        yield (
            f"scored without {' and '.join(ignored)}, which most references or the model lack; "
            f"to score as written, give {flags}"
        )
    if found["digit_mismatches"]:
        yield (
            "{digit_mismatches} of {utterances} rows have digits in the hypothesis and none in the "
            'reference; numbers are not normalised, so "21" for "twenty one" counts as errors'
        ).format_map(found)


def _totals(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, Any]:
    found, edits = score(references, hypotheses), count_edits(wrong_pairs(references, hypotheses).elements())
    rates = {"wer": found.wer, "cer": found.cer, "utterances": found.utterances, "words": found.words}
    return rates | edits._asdict()


def _rule(tokenizer: Tokenizer) -> dict[str, str]:
    """Returns how text is normalised for scoring: its Unicode form, case and punctuation settings.

    The case is "lower" for a tokeniser that lower-cases scored text whatever its setting, as FunASR's do.
    """
    rule = tokenizer.normalizer
    case = "lower" if tokenizer.scored_form("A") == "a" else rule.case
    return {"form": rule.form, "case": case, "punctuation": rule.punctuation}


def _by_speaker(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Returns each speaker's totals, worst WER first. It is empty if no utterance names a speaker."""
    texts: dict[str | None, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for utterance, said, heard in evaluation.rows():
        references, hypotheses = texts[utterance.speaker]
        references.append(said)
        hypotheses.append(heard)
    if set(texts) == {None}:
        return []
    rows: list[dict[str, Any]] = [{"speaker": name} | _totals(*pair) for name, pair in texts.items()]
    return sorted(rows, key=lambda row: (-row["wer"], row["speaker"] or ""))


def _speaker_row(row: dict[str, Any]) -> list[str]:
    counts = (str(row[key]) for key in ("utterances", "words", "substitutions", "deletions", "insertions"))
    name = "(none)" if row["speaker"] is None else visible(row["speaker"])
    return [name, *counts, f"{row['wer']:.2f}%", f"{row['cer']:.2f}%"]


def columns(rows: Sequence[Sequence[str]], gap: str = "  ") -> Iterator[str]:
    """Yields each row as a line of text, padded so that the columns line up in a terminal.

    Widths are display widths: a Chinese character counts as two, and a combining accent as zero.
    """
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        yield gap.join(cells).rstrip()
