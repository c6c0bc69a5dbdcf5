"""Loads a speech run's checkpoint, with a sample of its data to measure the loss on."""

import logging

from jaxspeech.core.errors import InputError
from jaxspeech.core.policy import Precision
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.examples import encode_examples
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import user_path
from jaxspeech.io.loading import spaced
from jaxspeech.training.loss_meter import SavedModel
from jaxspeech.training.mesh import Placement
from jaxspeech.training.speech.batching import evaluation_batches
from jaxspeech.training.speech.dataset import read_as_configured
from jaxspeech.training.speech.folder import SpeechFolder
from jaxspeech.training.speech.windows import window_objection

_log = logging.getLogger(__name__)


def load_saved_model(
    folder: SpeechFolder, data: str | None, base: str | None, step: int, samples: int, placement: Placement
) -> SavedModel:
    """Returns the model of a run's checkpoint at `step`, and batches of data on which to measure its loss.

    The batches hold `samples` utterances in all, from the data set `data`, or from the run's training set if
    that is None. For a LoRA run, `base` overrides the base model's path.
    """
    config, utterances = folder.config, _utterances(folder, data)
    chosen = [utterances[number] for number in spaced(len(utterances), samples)]
    bundle = folder.saved_bundle(step, base)
    structure = bundle.structure(Precision.parse(config.precision))
    objection = window_objection(structure.model, speeds=(1.0,))
    examples, problems = encode_examples(chosen, bundle.tokenizer, config.data.max_seconds, objection)
    _warn_left_out(problems)
    if not examples:
        raise InputError(f"{data or config.data.names}: none of the sampled rows can be used")
    loaded = list(evaluation_batches(config, examples, structure.model, bundle.tokenizer, placement)(1))
    _warn_left_out([problem for each in loaded for problem in each.unreadable])
    trained = set(folder.trained_shapes(bundle))
    return SavedModel(structure, bundle.parameters, trained, [each.batch for each in loaded])


def _utterances(folder: SpeechFolder, data: str | None) -> list[Utterance]:
    config = folder.config
    if data is not None:
        manifest = read_as_configured(user_path(data), config.data, not config.pretrains, "train")
        _warn_left_out(manifest.problems)
        return manifest.utterances
    try:
        train = folder.dataset(config).train
    except InputError as error:
        raise InputError(f"{error}; if the run's data have moved, give --data") from error
    if fingerprint(train) != folder.record.get("data"):
        _log.warning("%s has changed since the run was trained on it", config.data.names)
    return train


def _warn_left_out(problems: list[str]) -> None:
    for problem in problems:
        _log.warning("%s; left out", problem)
