"""Exports a model as another toolkit's folder, and checks the folder by importing it again."""

import logging
from functools import partial
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.core.parameters import part_of
from jaxspeech.export import parakeet
from jaxspeech.export.agreement import Agreement, float32_scores
from jaxspeech.export.whisper import write_folder as write_whisper
from jaxspeech.models import paraformer, transducer, wav2vec2, whisper
from jaxspeech.models.paraformer.weights import export_funasr
from jaxspeech.models.peft import export_adapter
from jaxspeech.models.wav2vec2.weights import export_transformers
from jaxspeech.models.zoo import Bundle, open_unmerged

_log = logging.getLogger(__name__)


def write_transformers(bundle: Bundle, folder: Path) -> None:
    if (family := bundle.family) not in (wav2vec2.FAMILY, transducer.FAMILY, whisper.FAMILY):
        raise InputError(
            f"is a {family.name} model; transformers takes only wav2vec2, transducer and Whisper models"
        )
    bundle = bundle.merged()
    if family is transducer.FAMILY:
        parakeet.write_folder(bundle, folder)
    elif family is whisper.FAMILY:
        write_whisper(bundle, folder)
    else:
        export_transformers(folder, bundle.config, bundle.tokenizer, bundle.parameters)
    check_round_trip(bundle, folder)


def write_funasr(bundle: Bundle, folder: Path) -> None:
    if bundle.family is not paraformer.FAMILY:
        raise InputError(f"is a {bundle.family.name} model; a FunASR folder is written for Paraformer only")
    bundle = bundle.merged()
    export_funasr(folder, bundle.config, bundle.tokenizer, bundle.parameters)
    check_round_trip(bundle, folder)


def write_peft(bundle: Bundle, folder: Path) -> None:
    if bundle.adapter is None:
        raise InputError("is a whole model; peft takes only an adapter")
    export_adapter(folder, bundle.family, bundle.adapter, bundle.parameters, bundle.tokenizer, bundle.config)
    check_round_trip(bundle.merged(), folder)


def check_round_trip(source: Bundle, folder: Path) -> None:
    """Loads the export in `folder`, and raises unless its tokens and scores match those of `source`."""
    copy = open_unmerged(str(folder)).merged()
    if _spellings(copy) != _spellings(source):
        raise InputError("its export would spell the tokens differently, so none was written")
    Agreement(source).check(partial(float32_scores, copy))
    left = {part_of(name) for name in source.parameters.keys() - copy.parameters.keys()}
    if left := left | ({"n-gram"} if source.lm else set()):
        _log.warning("the format has no place for the model's %s", " or ".join(sorted(left)))


def _spellings(bundle: Bundle) -> tuple[int, list[str]]:
    return bundle.tokenizer.blank, list(map(bundle.tokenizer.spelling, range(len(bundle.tokenizer))))
