"""Builds a run's vocabulary and encodes its transcripts, ignoring those too long for their audio."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jaxspeech.core.errors import InputError
from jaxspeech.data.examples import Examples, without_wordy
from jaxspeech.data.utterance import Utterance
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.text.vocabulary import VOCABULARY_FILE
from jaxspeech.training.speech.batching import never_fitting
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.dataset import Dataset, OutsideVocabulary, TrainingSet
from jaxspeech.training.speech.remedies import with_remedy
from jaxspeech.training.speech.start import Start, check_fits
from jaxspeech.training.speech.text_rules import builds_vocabulary, with_spoken_text
from jaxspeech.training.speech.vocabulary import choose_tokenizer, without_shouting
from jaxspeech.training.speech.vocabulary_report import report_vocabulary
from jaxspeech.training.speech.windows import window_objection

_log = logging.getLogger(__name__)


def without_wordy_rows(dataset: Dataset, only_valid: bool) -> Dataset:
    """Logs and removes the rows whose transcript is too long for anyone to say in the clip's duration.

    With `only_valid`, only validation rows are removed. Removed rows do not count towards the limit on
    unusable rows, `data.max_bad_share`.
    """
    valid, problems = without_wordy(dataset.valid)
    for problem in problems:
        _log.warning("%s; not scored", problem)
    dataset = replace(dataset, valid=valid, bad_valid_rows=dataset.bad_valid_rows + len(problems))
    return dataset if only_valid else _narrowed(dataset, _sayable)


@dataclass(frozen=True)
class Labelling:
    """A run's tokenised training examples, with the model (`bundle`, no weights yet) and its tokeniser.

    `unfit` indexes the `examples` whose labels are too long for their audio. The vocabulary is built without
    such transcripts, so it may lack some of their characters. A row that cannot be tokenised for that reason
    is dropped, and `unspelt` holds its index in the original training rows.
    """

    bundle: Bundle
    dataset: Dataset
    examples: Examples
    set_sizes: list[int]
    unfit: list[int]
    unspelt: Sequence[int]

    @cached_property
    def fitting(self) -> list[Utterance]:
        """The training rows whose audio has enough frames for their labels."""
        ignored = {self.examples.utterances[number] for number in self.unfit}
        return [row for row in self.dataset.train if row not in ignored] if ignored else self.dataset.train


def label_new_run(config: Config, start: Start, dataset: Dataset) -> Labelling:
    """Chooses a new run's vocabulary, encodes the training rows with it, and shows what is new in it."""
    texts, is_new = [row.text for row in dataset.train], builds_vocabulary(config, start)
    if is_new:
        settings = with_spoken_text(config.tokenizer, texts)
    else:
        settings = without_shouting(config.tokenizer, start, texts)
    labelling = _label_by_fitting_rows(replace(config, tokenizer=settings), start, dataset)
    if is_new or settings.add_tokens:
        old = start.pretrained.tokenizer if start.pretrained and not is_new else None
        file = f"{config.output.rstrip('/')}/tokenizer/{VOCABULARY_FILE}"
        report_vocabulary(labelling.bundle.tokenizer, labelling.examples, file, old)
    return labelling


def _label_by_fitting_rows(config: Config, start: Start, dataset: Dataset) -> Labelling:
    """If some transcripts prove too long for their audio, the vocabulary is built again without them."""

    def vocabulary(rows: list[Utterance]) -> Tokenizer:
        return choose_tokenizer(config.tokenizer, start, [row.text for row in rows], config.data.lexicon)

    tokenizer = vocabulary(dataset.train)
    try:
        first = label(config, start, dataset, tokenizer)
    except OutsideVocabulary as error:
        raise with_remedy(error, config, start, dataset, tokenizer) from None
    if not first.unfit or not any(row.text.strip() for row in first.fitting):
        return first
    if (tokenizer := vocabulary(first.fitting)) == first.bundle.tokenizer:
        return first
    unfit = (first.examples.utterances[number] for number in first.unfit)
    unspelt = {row for row in unfit if tokenizer.unknown(row.text)}
    numbers = [number for number, row in enumerate(dataset.train) if row in unspelt]
    return label(config, start, dataset, tokenizer, numbers)


def label(
    config: Config, start: Start, dataset: Dataset, tokenizer: Tokenizer, unspelt: Sequence[int] = ()
) -> Labelling:
    if removed := dict.fromkeys(dataset.train[number] for number in unspelt):
        for row in removed:
            short = f"utterance {quote(row.id)} ({row.seconds:.2f} s) is too short for its labels"
            _log.warning("%s: %s; it counts for nothing", row.where, short)
        dataset = _narrowed(dataset, lambda rows: [row for row in rows if row not in removed])
    check_fits(start.family, start.model_config, len(tokenizer), config)
    bundle = Bundle(start.family, start.model_config, tokenizer, {})
    model = bundle.structure().model
    objection = window_objection(model, config.data.speeds)
    examples, set_sizes = dataset.encode(tokenizer, config.data.max_seconds, objection)
    unfit = never_fitting(config.data, examples, model)
    return Labelling(bundle, dataset, examples, set_sizes, unfit, unspelt)


def _sayable(rows: list[Utterance]) -> list[Utterance]:
    kept, problems = without_wordy(rows)
    if problems and not kept:
        raise InputError(f"{problems[0]}; no usable training row is left")
    for problem in problems:
        _log.warning("%s; it counts for nothing", problem)
    return kept


def _narrowed(dataset: Dataset, keep: Callable[[list[Utterance]], list[Utterance]]) -> Dataset:
    def narrowed(whole: TrainingSet) -> TrainingSet:
        return replace(whole, split=replace(whole.split, train=keep(whole.split.train)))

    return replace(dataset, sets=list(map(narrowed, dataset.sets)))
